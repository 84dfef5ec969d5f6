package resources

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/reeve/reeve/api/mesos"
)

// MarshalJSON writes the shape of the legacy endpoints, which leaves out
// reservations: {"cpus":1,"disk":0,"gpus":0,"mem":32,"ports":"[1-2, 5-5]"}.
func (s Set) MarshalJSON() ([]byte, error) {
	fields := map[string]json.RawMessage{"cpus": []byte("0"), "disk": []byte("0"), "gpus": []byte("0"), "mem": []byte("0")}
	for name, amount := range s.Quantities() {
		fields[name] = appendDecimal(nil, amount)
	}
	last := ""
	for e := range s.entries() {
		if e.isScalar() || e.name() == last {
			continue
		}
		if last = e.name(); e.kind() == kindRanges {
			fields[last] = quote(formatRanges(s.Ranges(last), ", "))
		} else {
			fields[last] = quote(formatItems(s.Items(last)))
		}
	}
	return json.Marshal(fields)
}

// LegacyAttributes returns attributes as the legacy endpoints have them:
// scalars as numbers, and the rest as text.
func LegacyAttributes(attributes []*mesos.Attribute) map[string]json.RawMessage {
	fields := make(map[string]json.RawMessage, len(attributes))
	for _, a := range attributes {
		fields[a.GetName()] = quote(AttributeText(a))
		if number, err := json.Marshal(a.GetScalar().GetValue()); err == nil && a.GetType() == mesos.Value_SCALAR {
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

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // every string has an encoding
	return quoted
}

func formatRanges(ranges []Range, separator string) string {
	parts := make([]string, len(ranges))
	for i, r := range ranges {
		parts[i] = fmt.Sprintf("%d-%d", r.Begin, r.End)
	}
	return "[" + strings.Join(parts, separator) + "]"
}

func formatItems(items []string) string { return "{" + strings.Join(items, ", ") + "}" }
