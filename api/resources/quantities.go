package resources

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/reeve/reeve/api/mesos"
)

// maxScalar keeps every thousandth exact in the API's doubles.
const maxScalar = 1e12

// Thousandths rounds one of the API's scalars to fixed point.
func Thousandths(value float64) (int64, error) {
	if !(value >= 0 && value <= maxScalar) {
		return 0, fmt.Errorf("%v is not between 0 and %v", value, maxScalar)
	}
	amount := int64(math.Round(value * 1000))
	if amount == 0 && value != 0 {
		return 0, fmt.Errorf("%v rounds to 0; the smallest amount is 0.001", value)
	}
	return amount, nil
}

// Float reverses Thousandths.
func Float(thousandths int64) float64 { return float64(thousandths) / 1000 }

// FormatScalar writes thousandths as a decimal number.
func FormatScalar(thousandths int64) string { return string(appendDecimal(nil, thousandths)) }

func appendDecimal(out []byte, thousandths int64) []byte {
	if thousandths%1000 == 0 {
		return strconv.AppendInt(out, thousandths/1000, 10)
	}
	return strconv.AppendFloat(out, Float(thousandths), 'f', -1, 64)
}

// Quantities is thousandths by name, with no regard to agent or reservation.
// Its JSON is an object of plain numbers, as in {"cpus":0.5}.
type Quantities map[string]int64

// Quantities returns the set's scalars in a new map.
func (s Set) Quantities() Quantities {
	q := Quantities{}
	q.Add(s)
	return q
}

// Add adds a set's scalars, in place.
func (q Quantities) Add(s Set) {
	for name, amount := range s.Scalars() {
		q[name] += amount
	}
}

// Sub takes away a set's scalars, in place. A name that reaches 0 is dropped.
func (q Quantities) Sub(s Set) {
	for name, amount := range s.Scalars() {
		if q[name] -= amount; q[name] <= 0 {
			delete(q, name)
		}
	}
}

// Contains reports whether q has at least as much of everything as other.
func (q Quantities) Contains(other Quantities) bool {
	for name, amount := range other {
		if q[name] < amount {
			return false
		}
	}
	return true
}

// Names returns the names in order.
func (q Quantities) Names() []string { return slices.Sorted(maps.Keys(q)) }

func (q Quantities) String() string {
	var parts []string
	for _, name := range q.Names() {
		parts = append(parts, name+":"+FormatScalar(q[name]))
	}
	return strings.Join(parts, ";")
}

// MarshalJSON implements json.Marshaler.
func (q Quantities) MarshalJSON() ([]byte, error) {
	plain := make(map[string]float64, len(q))
	for name, amount := range q {
		plain[name] = Float(amount)
	}
	return json.Marshal(plain)
}

// UnmarshalJSON implements json.Unmarshaler.
func (q *Quantities) UnmarshalJSON(data []byte) error {
	var plain map[string]float64
	if err := json.Unmarshal(data, &plain); err != nil {
		return err
	}
	*q = make(Quantities, len(plain))
	for name, value := range plain {
		(*q)[name] = int64(math.Round(value * 1000))
	}
	return nil
}

// QuantitiesFromProto validates the API's form of quantities. Zeros are kept.
func QuantitiesFromProto(scalars map[string]*mesos.Value_Scalar) (Quantities, error) {
	q := make(Quantities, len(scalars))
	for _, name := range slices.Sorted(maps.Keys(scalars)) {
		amount, err := Thousandths(scalars[name].GetValue())
		if err != nil {
			return nil, fmt.Errorf("invalid quantity of %.80q: %w", name, err)
		}
		q[name] = amount
	}
	return q, nil
}

// Proto reverses QuantitiesFromProto.
func (q Quantities) Proto() map[string]*mesos.Value_Scalar {
	scalars := make(map[string]*mesos.Value_Scalar, len(q))
	for name, amount := range q {
		scalars[name] = &mesos.Value_Scalar{Value: new(Float(amount))}
	}
	return scalars
}

// HasAtLeast reports whether the set has the quantities under any
// reservations. Ranges and sets count by their number of members.
func (s Set) HasAtLeast(q Quantities) bool {
	for name, amount := range q {
		have := s.Scalar(name)
		if have >= amount {
			continue
		}
		have += int64(len(s.Items(name))) * 1000
		for _, r := range s.Ranges(name) {
			have = addAmounts(have, int64(min(r.End-r.Begin, maxScalar)+1)*1000)
		}
		if have < amount {
			return false
		}
	}
	return true
}
