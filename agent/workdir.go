//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/netiso"
)

const (
	// lockPatience lets an agent that was just killed finish dying.
	lockPatience = 2 * time.Second
	// sweepPatience bounds the wait for processes that are stuck in the kernel.
	sweepPatience = time.Minute
)

func journalPath(workDir string) string { return filepath.Join(workDir, "journal.db") }

// retiredPath holds the work dir's last identity, until the journal has its next.
func retiredPath(workDir string) string { return filepath.Join(workDir, "retired-id") }

// resolve gives a work dir one name, however it was typed and whether or not it exists.
func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		resolved, err = resolve(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

func lockWorkDir(workDir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(workDir, "agent.lock"))
	// Each user has its own record of cgroups, so another would not find the tasks.
	var stat unix.Stat_t
	if unix.Stat(lock.Path(), &stat) == nil && int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("the work dir %s belongs to an agent of user %d: run this as that user, or give another --work-dir", workDir, stat.Uid)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	_, err := lock.TryLockContext(ctx, 20*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another agent is using the work dir %s: stop it, or give this one its own --work-dir", workDir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock the work dir: %w", err)
	}
	return lock, nil
}

// Cleanup stops a stopped agent's tasks and keeper, and removes its cgroups,
// network and journal. Sandboxes and persistent volumes stay. An agent that is
// then started there has a new identity, and retires the old one.
func Cleanup(workDir string, log hclog.Logger) error {
	workDir, err := resolve(workDir)
	if err != nil {
		return err
	}
	lock, err := lockWorkDir(workDir)
	if err == nil {
		defer lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// With the journal gone first, an agent finishes a cleanup that was cut short.
	if err := os.RemoveAll(journalPath(workDir)); err != nil {
		return err
	}
	_, err = retireIdentity(workDir, log)
	return err
}

// retireIdentity removes all that a work dir's earlier identity has on this host, and returns that identity if it is known.
func retireIdentity(workDir string, log hclog.Logger) (string, error) {
	tree, err := cgroups.Find(workDir)
	if err != nil {
		return "", err
	}
	if tree != nil && tree.Identity() != "" {
		// A full disk or a deleted work dir must not keep tasks alive. The masters then time the old identity out.
		if err := renameio.WriteFile(retiredPath(workDir), []byte(tree.Identity()), 0o600); err != nil {
			log.Debug("cannot note the retired identity", "error", err)
		}
	}
	if err := removeContainers(tree, workDir, log); err != nil {
		return "", err
	}
	// The next identity's keys begin again, so nothing may stay under the old ones.
	if sandbox.Used(workDir) {
		if err := errors.Join(os.RemoveAll(filepath.Join(workDir, keeper.Dir)), sandbox.ForgetOutput(workDir)); err != nil {
			return "", err
		}
	}
	id, err := os.ReadFile(retiredPath(workDir))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(id), err
}

// stopWiped stops the tasks of an agent whose work dir was wiped under it. It writes nothing there, since the wipe may still be going on.
func (a *Agent) stopWiped() error {
	if _, err := os.Stat(journalPath(a.config.WorkDir)); !errors.Is(err, fs.ErrNotExist) {
		return errors.New("another journal is in its place, so they are left to the agent that opens that one")
	}
	if err := removeContainers(a.cgroups, a.config.WorkDir, a.log); err != nil {
		return err
	}
	// The host remembers the ID, for the next agent here to retire.
	return a.cgroups.SetIdentity(a.core.AgentID())
}

// removeContainers removes a work dir's bridge network and, unless tree is nil, its keeper and cgroups.
func removeContainers(tree *cgroups.Tree, workDir string, log hclog.Logger) error {
	if tree != nil {
		if containers, _ := tree.List(); len(containers) > 0 {
			log.Warn("stopping the containers of this work dir's earlier identity", "id", tree.Identity(), "containers", len(containers))
		}
		ctx, cancel := context.WithTimeout(context.Background(), sweepPatience)
		defer cancel()
		if err := tree.Remove(ctx); err != nil {
			return fmt.Errorf("stopping the containers of %s: %w", workDir, err)
		}
	}
	bridge, err := netiso.New(netiso.Config{Owner: workDir})
	if err == nil {
		err = bridge.Restore(nil)
	}
	if err != nil {
		return fmt.Errorf("removing the bridge network: %w", err)
	}
	return nil
}

// recordIdentity keeps the agent's ID where a wipe of the work dir leaves it.
func (a *Agent) recordIdentity() {
	if err := errors.Join(a.cgroups.SetIdentity(a.core.AgentID()), os.RemoveAll(retiredPath(a.config.WorkDir))); err != nil {
		a.log.Warn("cannot record the agent's ID outside its work dir", "error", err)
	}
}
