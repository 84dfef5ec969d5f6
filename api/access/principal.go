// Package access says who a caller is and what it may do.
package access

import (
	"context"
	"slices"
	"strings"
	"unicode"
)

// DefaultUser runs the tasks that name no user, on a cluster with a key.
const DefaultUser = "nobody"

// everything, among a principal's users or roles, stands for all of them.
const everything = "*"

// Principal is an authenticated caller. The zero value owns nothing.
type Principal struct {
	// Name is empty on a cluster without a key.
	Name string `json:"principal"`
	// Operator may act on every framework and on the cluster itself.
	Operator bool `json:"operator,omitempty"`
	// Users may run its tasks. "*" is every user but root.
	Users []string `json:"users,omitempty"`
	// Roles may be used by its frameworks, with their descendants. "*" is every role.
	Roles []string `json:"roles,omitempty"`
	// Unrestricted lifts the limits on users and roles. No file can grant it.
	Unrestricted bool `json:"unrestricted,omitempty"`
}

// Local is every caller of a cluster without a key: an unnamed operator who may do anything.
func Local() Principal { return Principal{Operator: true, Unrestricted: true} }

// MayRunAs reports whether p's tasks may run as user. The empty name is the agent's default user.
func (p Principal) MayRunAs(user string) bool {
	if p.Unrestricted || user == "" || user == DefaultUser || slices.Contains(p.Users, user) {
		return true
	}
	// A number could be root under another spelling.
	named := unicode.IsLetter(rune(user[0])) || user[0] == '_'
	return named && user != "root" && !strings.ContainsAny(user, ": \x00") &&
		(p.Operator || slices.Contains(p.Users, everything))
}

// MayUseRole reports whether p's frameworks may subscribe to role. The default role is open to all.
func (p Principal) MayUseRole(role string) bool {
	return p.Operator || role == "" || role == "*" || slices.ContainsFunc(p.Roles, func(allowed string) bool {
		return allowed == everything || role == allowed || strings.HasPrefix(role, allowed+"/")
	})
}

// Owns reports whether p may tear down, resubscribe as, and read the files of a
// framework whose FrameworkInfo has this principal.
func (p Principal) Owns(frameworkPrincipal string) bool {
	return p.Operator || (p.Name != "" && p.Name == frameworkPrincipal)
}

type contextKey struct{}

// With returns a context that carries p.
func With(ctx context.Context, p Principal) context.Context {
	return context.WithValue(ctx, contextKey{}, p)
}

// From returns the caller, or the zero Principal if ctx has none.
func From(ctx context.Context) Principal {
	p, _ := Lookup(ctx)
	return p
}

// Lookup is From that also reports whether ctx has a caller.
func Lookup(ctx context.Context) (Principal, bool) {
	p, ok := ctx.Value(contextKey{}).(Principal)
	return p, ok
}
