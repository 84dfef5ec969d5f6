package resources

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
)

// wellKnown has the types of the names that reeve itself acts on.
var wellKnown = map[string]mesos.Value_Type{
	"cpus": mesos.Value_SCALAR, "mem": mesos.Value_SCALAR, "disk": mesos.Value_SCALAR,
	"gpus": mesos.Value_SCALAR, "ports": mesos.Value_RANGES,
}

// Parse reads a --resources flag: text such as "cpus:4;mem(db):1024;ports:[1-9];zones:{a,b}",
// a JSON array of Resource messages, or "file://" and the path of a file with
// either. given has every name that was mentioned, even with a zero amount.
func Parse(flag string) (s Set, given map[string]bool, err error) {
	text, err := readFlag(flag)
	if err != nil {
		return Set{}, nil, err
	}
	return ParseValue(text)
}

// ParseValue is Parse for text from the network: it reads no file.
func ParseValue(text string) (s Set, given map[string]bool, err error) {
	parse := parseText
	if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		parse = parseJSON
	}
	list, err := parse(text)
	if err != nil {
		return Set{}, nil, err
	}
	if err := checkTypes(list); err != nil {
		return Set{}, nil, err
	}
	if s, err = FromProto(list); err != nil {
		return Set{}, nil, err
	}
	for _, r := range s.unpack() {
		if r.isDynamic() || r.kind == kindVolume {
			return Set{}, nil, fmt.Errorf("%s: dynamic reservations and volumes are made through the API, not declared", r)
		}
	}
	if _, err := s.rewrite(func(r resource) (resource, error) { r.reservations = nil; return r, nil }); err != nil {
		return Set{}, nil, err
	}
	given = map[string]bool{}
	for _, m := range list {
		given[m.GetName()] = true
	}
	return s, given, nil
}

// MustParse is Parse for text that is part of the program. It panics on an error.
func MustParse(text string) Set {
	s, _, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return s
}

// NewScalar returns an unreserved scalar of so many thousandths.
func NewScalar(name string, thousandths int64) Set {
	return pack(resource{name: name, kind: kindScalar, amount: min(thousandths, maxAmount)})
}

// ParseAttributes reads an --attributes flag, such as "rack:r1;level:2;slots:[1-4]", or "file://" and a path.
func ParseAttributes(flag string) ([]*mesos.Attribute, error) {
	text, err := readFlag(flag)
	if err != nil {
		return nil, err
	}
	var attributes []*mesos.Attribute
	err = eachPair(text, func(name, text string) error {
		value, err := parseValue(text)
		if err == nil {
			attributes = append(attributes, &mesos.Attribute{
				Name: &name, Type: value.Type, Scalar: value.Scalar, Ranges: value.Ranges, Set: value.Set, Text: value.Text,
			})
		}
		return err
	})
	return attributes, err
}

func readFlag(flag string) (string, error) {
	if path, isFile := strings.CutPrefix(strings.TrimSpace(flag), "file://"); isFile {
		content, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		flag = string(content)
	}
	text, _, err := transform.String(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), flag)
	return strings.TrimSpace(text), err
}

func checkTypes(list []*mesos.Resource) error {
	types := map[string]mesos.Value_Type{}
	for _, m := range list {
		name := m.GetName()
		if _, known := wellKnown[strings.ToLower(name)]; known && name != strings.ToLower(name) {
			return fmt.Errorf("resource %q: names are case-sensitive; write %q", name, strings.ToLower(name))
		}
		want, fixed := wellKnown[name]
		if !fixed {
			want, fixed = types[name]
		}
		if fixed && m.GetType() != want {
			return fmt.Errorf("resource %q must have the type %s, not %s", name, want, m.GetType())
		}
		types[name] = m.GetType()
	}
	return nil
}

func parseJSON(text string) ([]*mesos.Resource, error) {
	return codec.UnmarshalStrictList[*mesos.Resource]([]byte(text))
}

var nameAndRole = regexp.MustCompile(`^([^\s\pZ()\[\]{},"'#]+)\s*(?:\(\s*([^()]*?)\s*\))?$`)

func parseText(text string) ([]*mesos.Resource, error) {
	var list []*mesos.Resource
	err := eachPair(text, func(key, text string) error {
		parts := nameAndRole.FindStringSubmatch(key)
		if parts == nil {
			return errors.New("expected NAME or NAME(ROLE) before the colon")
		}
		value, err := parseValue(text)
		if err != nil {
			return err
		}
		if value.Text != nil {
			return errors.New("expected a number with no unit (mem and disk are in MB), [BEGIN-END,...] or {ITEM,...}; separate resources with ';'")
		}
		m := &mesos.Resource{Name: &parts[1], Type: value.Type, Scalar: value.Scalar, Ranges: value.Ranges, Set: value.Set}
		if strings.HasSuffix(key, ")") {
			m.Role = &parts[2]
		}
		list = append(list, m)
		return nil
	})
	return list, err
}

// eachPair splits NAME:VALUE pairs at semicolons and at line ends outside brackets.
func eachPair(text string, visit func(name, value string) error) error {
	depth := 0
	joined := strings.Map(func(r rune) rune {
		switch {
		case r == '[' || r == '{':
			depth++
		case r == ']' || r == '}':
			depth--
		case (r == '\n' || r == '\r') && depth == 0:
			return ';'
		}
		return r
	}, text)
	for pair := range strings.SplitSeq(joined, ";") {
		if pair = strings.TrimSpace(pair); pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" || value == "" {
			return fmt.Errorf("%q: expected NAME:VALUE", pair)
		}
		if err := visit(name, value); err != nil {
			return fmt.Errorf("%q: %w", pair, err)
		}
	}
	return nil
}

func parseValue(text string) (*mesos.Value, error) {
	inner := strings.Trim(text, "[]{}")
	elements := strings.FieldsFunc(inner, func(r rune) bool { return r == ',' || r == '\n' })
	switch {
	case strings.ContainsAny(inner, "[]{}"):
	case text == "["+inner+"]":
		ranges, err := parseRanges(elements)
		return &mesos.Value{Type: mesos.Value_RANGES.Enum(), Ranges: rangesToProto(ranges)}, err
	case text == "{"+inner+"}":
		set := &mesos.Value_Set{}
		for _, item := range elements {
			if item = strings.TrimSpace(item); item != "" {
				set.Item = append(set.Item, item)
			}
		}
		return &mesos.Value{Type: mesos.Value_SET.Enum(), Set: set}, nil
	case text == inner:
		number, err := strconv.ParseFloat(text, 64)
		if err == nil && number >= 0 && !math.IsInf(number, 0) && !strings.Contains(text, "_") {
			return &mesos.Value{Type: mesos.Value_SCALAR.Enum(), Scalar: &mesos.Value_Scalar{Value: &number}}, nil
		}
		// Mesos drops spaces from text, and constraints written for it expect that.
		text = strings.Join(strings.FieldsFunc(text, unicode.IsSpace), "")
		return &mesos.Value{Type: mesos.Value_TEXT.Enum(), Text: &mesos.Value_Text{Value: &text}}, nil
	}
	return nil, errors.New("the brackets do not match")
}

func parseRanges(elements []string) ([]Range, error) {
	var ranges []Range
	for _, element := range elements {
		if element = strings.TrimSpace(element); element == "" {
			continue
		}
		first, last, isSpan := strings.Cut(element, "-")
		if !isSpan {
			last = first
		}
		begin, errBegin := strconv.ParseUint(strings.TrimSpace(first), 10, 64)
		end, errEnd := strconv.ParseUint(strings.TrimSpace(last), 10, 64)
		if errBegin != nil || errEnd != nil || begin > end {
			return nil, fmt.Errorf("%q is not a range BEGIN-END of whole numbers with BEGIN at most END", element)
		}
		ranges = append(ranges, Range{begin, end})
	}
	return coalesce(ranges), nil
}
