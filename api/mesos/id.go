package mesos

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const maxIDBytes = 255

// ValidateID checks an ID that a client chose. A valid one can name a directory.
func ValidateID(id string) error {
	switch {
	case id == "":
		return errors.New("ID must not be empty")
	case len(id) > maxIDBytes:
		return fmt.Errorf("ID must not be longer than %d bytes", maxIDBytes)
	case id == "." || id == "..":
		return fmt.Errorf("%q is disallowed as an ID", id)
	case strings.ContainsFunc(id, func(r rune) bool { return r == '/' || r == '\\' || unicode.IsControl(r) }):
		return fmt.Errorf("%q contains invalid characters: an ID has no slash, backslash or control character", id)
	}
	return nil
}
