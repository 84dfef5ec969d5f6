//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/keeper"
)

// userOf returns whom a unit runs as, and nil for the agent's own user.
func (a *Agent) userOf(spec *core.Spec) (*keeper.User, error) {
	name := cmp.Or(spec.Command().GetUser(), spec.Root.Command().GetUser(), spec.Framework.GetUser(), a.config.DefaultUser)
	if name == "" || name == "root" || os.Geteuid() != 0 {
		return nil, nil
	}
	return lookUpUser(name, a.config.Hostname)
}

func lookUpUser(name, hostname string) (*keeper.User, error) {
	account, err := user.Lookup(name)
	if errors.As(err, new(user.UnknownUserError)) {
		return nil, fmt.Errorf("user %q does not exist on agent %s: add it there (useradd), or name another in the command's or the "+
			"framework's 'user' (reeve run --user), or leave those empty to run as the agent's --default-user", name, hostname)
	}
	if err != nil {
		return nil, fmt.Errorf("looking up user %q: %w", name, err)
	}
	return identityOf(account)
}

func identityOf(account *user.User) (*keeper.User, error) {
	name := account.Username
	groups, err := account.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("looking up the groups of user %q: %w", name, err)
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("user %q has the ID %q, which is not a number", name, text)
		}
		ids = append(ids, uint32(id))
	}
	// The masters allow or forbid root by its name alone.
	if ids[0] == 0 && name != "root" {
		return nil, fmt.Errorf("user %q is root under another name: ask for root, which the principal must be allowed", name)
	}
	return &keeper.User{UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

func ownerIDs(account *keeper.User) (uid, gid int) {
	if account == nil {
		return os.Geteuid(), os.Getegid()
	}
	return int(account.UID), int(account.GID)
}
