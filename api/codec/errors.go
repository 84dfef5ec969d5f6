package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/go-faster/jx"
)

// fieldError is a fault in well-formed JSON.
type fieldError struct {
	path     string
	cause    error
	position int
}

func (e *fieldError) Error() string {
	if e.path == "" {
		return e.cause.Error()
	}
	return e.path + ": " + e.cause.Error()
}

func (e *fieldError) Unwrap() error { return e.cause }

// within puts a field name or an index before the path of an error.
func within(step string, err error) error {
	if err == nil {
		return nil
	}
	if fault, ok := errors.AsType[*fieldError](err); ok {
		if fault.path != "" && fault.path[0] != '[' {
			step += "."
		}
		fault.path = step + fault.path
	}
	return err
}

func (d *decoder) refuse(cause string) error {
	return &fieldError{cause: errors.New(cause), position: d.position}
}

var errSyntax = errors.New("malformed JSON")

var tokenNames = map[jx.Type]string{
	jx.String: "a string", jx.Number: "a number", jx.Null: "null", jx.Bool: "a boolean", jx.Array: "an array", jx.Object: "an object",
}

func (d *decoder) mismatch(wanted string) error {
	found, valid := tokenNames[d.tokens.Next()]
	if !valid || d.tokens.Skip() != nil {
		return errSyntax
	}
	return d.refuse("expected " + wanted + ", found " + found)
}

func (d *decoder) unknownField(p *plan, name string) error {
	names := make([]string, len(p.fields))
	for i, f := range p.fields {
		names[i] = f.name
	}
	return d.refuse("unknown field " + quote(name) + suggest(name, names))
}

func (d *decoder) unknownEnum(f *field, name string) error {
	names := make([]string, f.enum.Values().Len())
	for i := range names {
		names[i] = string(f.enum.Values().Get(i).Name())
	}
	return d.refuse("unknown value " + quote(name) + suggest(name, names))
}

// suggest names the choice that was probably meant, or else all of them.
func suggest(typed string, choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	best, least := "", 3
	for _, choice := range choices {
		if len(typed) > len(choice)+least {
			continue
		}
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(choice)); distance < least {
			best, least = choice, distance
		}
	}
	if best != "" {
		return "; did you mean " + quote(best) + "?"
	}
	return "; the choices are " + strings.Join(choices, ", ")
}

// quote shows a sender's text in an error, shortened and with nothing that a terminal would act on.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		return fmt.Sprintf("%+q...", text[:most])
	}
	return fmt.Sprintf("%+q", text)
}

// finish checks that the input has ended, and words the outcome for its author.
func (d *decoder) finish(err error) error {
	if fault, ok := errors.AsType[*fieldError](err); ok {
		if d.strict {
			line, _ := locate(d.data, fault.position)
			return fmt.Errorf("line %d: %w", line, fault)
		}
		return fault
	}
	if err == nil && d.tokens.Next() == jx.Invalid && errors.Is(d.tokens.Skip(), io.EOF) {
		return nil
	}
	if len(bytes.TrimSpace(d.data)) == 0 {
		return errors.New("expected JSON, found nothing")
	}
	// The standard library has the clearer words for bad syntax, and gives its place.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(d.data, &struct{}{})); ok {
		line, column := locate(d.data, int(syntax.Offset)-1)
		return fmt.Errorf("%w at line %d, column %d: %w", errSyntax, line, column, syntax)
	}
	return fmt.Errorf("%w: %w", errSyntax, err)
}

func locate(data []byte, offset int) (line, column int) {
	before := data[:max(offset, 0)]
	return bytes.Count(before, []byte("\n")) + 1, len(before) - bytes.LastIndexByte(before, '\n')
}
