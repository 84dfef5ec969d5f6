package resources

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
)

// alwaysListed are in the legacy shape even when they are 0.
var alwaysListed = []string{"cpus", "disk", "gpus", "mem"}

// AppendJSON adds the shape of the legacy endpoints, which leaves out
// reservations: {"cpus":1,"disk":0,"gpus":0,"mem":32,"ports":"[1-2, 5-5]"}.
func (s Set) AppendJSON(out []byte) []byte {
	var amounts [4]int64
	out = append(out, '{')
	for e, rest := cut(s.data); e.key != ""; {
		// The entries of one name are neighbours.
		first, name, amount := e, e.name(), int64(0)
		for ; e.key != "" && e.name() == name; e, rest = cut(rest) {
			if e.isScalar() {
				amount = addAmounts(amount, e.amount())
			}
		}
		if i := slices.Index(alwaysListed, name); i >= 0 {
			amounts[i] = amount
			continue
		}
		out = append(codec.AppendString(out, name), ':')
		switch first.kind() {
		case kindRanges:
			out = codec.AppendString(out, formatRanges(s.Ranges(name), ", "))
		case kindItems:
			out = codec.AppendString(out, formatItems(s.Items(name)))
		default:
			out = appendDecimal(out, amount)
		}
		out = append(out, ',')
	}
	for i, name := range alwaysListed {
		out = append(append(append(out, '"'), name...), '"', ':')
		out = append(appendDecimal(out, amounts[i]), ',')
	}
	out[len(out)-1] = '}'
	return out
}

// MarshalJSON is AppendJSON.
func (s Set) MarshalJSON() ([]byte, error) { return s.AppendJSON(nil), nil }

// LegacyAttributes returns attributes as the legacy endpoints have them:
// scalars as numbers, and the rest as text.
func LegacyAttributes(attributes []*mesos.Attribute) map[string]json.RawMessage {
	fields := make(map[string]json.RawMessage, len(attributes))
	for _, a := range attributes {
		fields[a.GetName()] = codec.AppendString(nil, AttributeText(a))
		if a.GetType() != mesos.Value_SCALAR {
			continue
		}
		if number, err := json.Marshal(a.GetScalar().GetValue()); err == nil {
			fields[a.GetName()] = number
		}
	}
	return fields
}

// AttributeText returns an attribute's value as text.
func AttributeText(a *mesos.Attribute) string {
	switch a.GetType() {
	case mesos.Value_SCALAR:
		return fmt.Sprint(a.GetScalar().GetValue())
	case mesos.Value_RANGES:
		var ranges []Range
		for _, r := range a.GetRanges().GetRange() {
			ranges = append(ranges, Range{r.GetBegin(), r.GetEnd()})
		}
		return formatRanges(ranges, ", ")
	case mesos.Value_SET:
		return formatItems(a.GetSet().GetItem())
	default:
		return a.GetText().GetValue()
	}
}

func formatRanges(ranges []Range, separator string) string {
	text := append(make([]byte, 0, 32), '[')
	for i, r := range ranges {
		if i > 0 {
			text = append(text, separator...)
		}
		text = strconv.AppendUint(append(strconv.AppendUint(text, r.Begin, 10), '-'), r.End, 10)
	}
	return string(append(text, ']'))
}

func formatItems(items []string) string { return "{" + strings.Join(items, ", ") + "}" }
