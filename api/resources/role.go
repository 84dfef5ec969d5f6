package resources

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// maxRoleBytes lets a role name a directory, as it does for its volumes.
const maxRoleBytes = 255

// ValidateRole checks a role's name: "*", or parts joined by slashes.
func ValidateRole(role string) error {
	switch {
	case role == "*":
		return nil
	case role == "":
		return errors.New("a role's name cannot be empty; the default role is \"*\"")
	case len(role) > maxRoleBytes:
		return fmt.Errorf("role %.40q... is longer than %d bytes", role, maxRoleBytes)
	case strings.ContainsFunc(role, func(r rune) bool { return r == '\\' || unicode.IsSpace(r) || unicode.IsControl(r) }):
		return fmt.Errorf("role %q cannot contain a space, backslash or control character", role)
	}
	for part := range strings.SplitSeq(role, "/") {
		switch {
		case part == "":
			return fmt.Errorf("role %q cannot start or end with a slash, or have two in a row", role)
		case part == "." || part == ".." || part == "*":
			return fmt.Errorf("role %q cannot have %q as a part", role, part)
		case part[0] == '-':
			return fmt.Errorf("role %q cannot have a part that starts with a dash", role)
		}
	}
	return nil
}

// RoleWithin reports whether role is ancestor or lies beneath it.
func RoleWithin(role, ancestor string) bool {
	rest, found := strings.CutPrefix(role, ancestor)
	return found && (rest == "" || rest[0] == '/')
}
