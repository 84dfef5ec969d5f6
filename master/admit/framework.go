// Package admit checks what schedulers send, and turns it into commands. It
// needs no state, so the work is done before the leader is involved.
package admit

import (
	"errors"
	"fmt"
	"math"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// The limits on what one call may bring.
const (
	MaxFrameworkInfoBytes = 64 << 10
	MaxTaskBytes          = 1 << 20
	MaxTasksPerAccept     = 50_000
	MaxGroupBytes         = 8 << 20
)

// ErrUnauthorized marks a refusal that is about the caller, not the call.
var ErrUnauthorized = errors.New("Not authorized")

// Framework checks a FrameworkInfo.
func Framework(info *mesos.FrameworkInfo, caller access.Principal) error {
	if size := info.SizeVT(); size > MaxFrameworkInfoBytes {
		return fmt.Errorf("'FrameworkInfo' has %d bytes, which is over the limit of %d", size, MaxFrameworkInfoBytes)
	}
	if id := info.GetId().GetValue(); id != "" {
		if err := mesos.ValidateID(id); err != nil {
			return fmt.Errorf("'FrameworkInfo.id' is invalid: %w", err)
		}
	}
	if timeout := info.GetFailoverTimeout(); math.IsNaN(timeout) || timeout < 0 {
		return fmt.Errorf("'FrameworkInfo.failover_timeout' is invalid: %v is not a number of seconds", timeout)
	}
	return frameworkRoles(info, caller)
}

func frameworkRoles(info *mesos.FrameworkInfo, caller access.Principal) error {
	multiRole := info.Has(mesos.FrameworkInfo_Capability_MULTI_ROLE)
	switch {
	case multiRole && info.GetRole() != "*":
		return errors.New("'FrameworkInfo.role' must not be set when the framework is MULTI_ROLE capable: use 'roles'")
	case !multiRole && len(info.Roles) > 0:
		return errors.New("'FrameworkInfo.roles' must not be set when the framework is not MULTI_ROLE capable")
	}
	seen := map[string]bool{}
	for _, role := range info.AllRoles() {
		if err := resources.ValidateRole(role); err != nil {
			return fmt.Errorf("'FrameworkInfo' has an invalid role: %w", err)
		}
		if seen[role] {
			return fmt.Errorf("'FrameworkInfo.roles' contains duplicate items: %s", role)
		}
		if !caller.MayUseRole(role) {
			return fmt.Errorf("%w: principal '%s' may not use role '%s'", ErrUnauthorized, caller.Name, role)
		}
		seen[role] = true
	}
	return nil
}
