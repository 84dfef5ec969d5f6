package codec

import (
	"bytes"
	"encoding/base64"
	"math"
	"strconv"

	"github.com/go-faster/jx"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// text returns a string's bytes, which are valid until the next token.
func (d *decoder) text(wanted string) ([]byte, error) {
	if d.tokens.Next() != jx.String {
		return nil, d.mismatch(wanted)
	}
	return d.tokens.StrBytes()
}

func (d *decoder) enum(f *field) (int32, error) {
	name, err := d.text("a name in quotes")
	if err != nil {
		return 0, err
	}
	if number, known := f.numbers[string(name)]; known {
		return number, nil
	}
	if !d.strict && f.desc.Cardinality() != protoreflect.Required {
		return 0, errDropped
	}
	d.reach(name)
	return 0, d.unknownEnum(f, string(name))
}

func (d *decoder) bytes() ([]byte, error) {
	text, err := d.text("a base64 string")
	if err != nil {
		return nil, err
	}
	data, err := base64.RawStdEncoding.AppendDecode([]byte{}, bytes.TrimRight(text, "="))
	if err != nil {
		return nil, d.refuse("expected base64, found " + quote(string(text)))
	}
	return data, nil
}

func (d *decoder) bool() (bool, error) {
	if d.tokens.Next() == jx.Bool {
		return d.tokens.Bool()
	}
	text, err := d.text("true or false")
	if err != nil {
		return false, err
	}
	word := string(bytes.TrimSpace(text))
	if word != "true" && word != "false" {
		return false, d.refuse("expected true or false, found " + quote(word))
	}
	return word == "true", nil
}

// number returns the text of a JSON number or of an infinity, from inside its quotes if it has any.
func (d *decoder) number() ([]byte, error) {
	if d.tokens.Next() == jx.Number {
		return d.tokens.Raw()
	}
	text, err := d.text("a number")
	if err != nil {
		return nil, err
	}
	text = bytes.TrimSpace(text)
	if string(text) != "Infinity" && string(text) != "-Infinity" && (jx.DecodeBytes(text).Next() != jx.Number || !jx.Valid(text)) {
		return nil, d.refuse("expected a number, found " + quote(string(text)))
	}
	return text, nil
}

func (d *decoder) double() (float64, error) {
	text, err := d.number()
	if err != nil {
		return 0, err
	}
	return parseFloat(text), nil
}

// parseFloat takes a valid number. One beyond a double's range becomes an infinity.
func parseFloat(text []byte) float64 {
	number, _ := strconv.ParseFloat(string(text), 64)
	return number
}

// integer also takes forms such as 8080.0 and 1e9, which is how languages
// without an integer type print them. Mesos would wrap a number that does not
// fit; here a count of nanoseconds saturates, and any other is refused.
func integer[T int32 | int64 | uint32 | uint64](d *decoder, f *field) (T, error) {
	text, err := d.number()
	if err != nil {
		return 0, err
	}
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	size, err := strconv.ParseUint(string(digits), 10, 64)
	fits := true
	if err != nil {
		rough := parseFloat(digits)
		if d.strict && rough != math.Trunc(rough) {
			return 0, d.refuse("expected a whole number, found " + quote(string(text)))
		}
		size, fits = uint64(rough), rough < 1<<64
	}
	number, back := T(size), uint64(T(size))
	if negative {
		number, back = -number, -uint64(-number)
	}
	if fits && back == size && (size == 0 || negative == (number < 0)) {
		return number, nil
	}
	if f.name != "nanoseconds" {
		return 0, d.refuse(quote(string(text)) + " is out of range for " + f.kind.String())
	}
	limit := int64(math.MaxInt64)
	if negative {
		limit = math.MinInt64
	}
	return T(limit), nil
}
