package master

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/raftnode"
)

// Rebuilt is a work dir whose state has begun a new epoch.
type Rebuilt struct {
	raftnode.Rebuilt
	State *fsm.State
}

// Recover makes the stopped master of workDir the only member of its cluster, with all that it has stored.
func Recover(workDir string) (Rebuilt, error) {
	return rebuild(workDir, func(state raft.FSM, amend func() error) (raftnode.Rebuilt, error) {
		return raftnode.Recover(RaftDir(workDir), state, amend)
	})
}

// Restore makes workDir that of the only master of the backup's cluster.
func Restore(workDir, backupPath string) (Rebuilt, error) {
	return rebuild(workDir, func(state raft.FSM, amend func() error) (raftnode.Rebuilt, error) {
		return raftnode.Restore(RaftDir(workDir), backupPath, state, amend)
	})
}

func rebuild(workDir string, load func(state raft.FSM, amend func() error) (raftnode.Rebuilt, error)) (Rebuilt, error) {
	for _, dir := range []string{workDir, RaftDir(workDir)} {
		if info, err := os.Stat(dir); err == nil {
			if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
				return Rebuilt{}, fmt.Errorf("%s belongs to user %d, whose master could not read what this would write: run this as that user (sudo -u '#%d')", dir, owner, owner)
			}
		}
	}
	m := &Master{started: time.Now(), state: fsm.New()}
	m.running, m.stop = context.WithCancelCause(context.Background())
	defer m.stop(nil)
	rebuilt, err := load(replica{m}, func() error {
		if m.halted {
			return context.Cause(m.running)
		}
		// Agents may have seen epochs that this state has not, so only the clock can give a higher one.
		return m.state.BeginEpoch(uint64(time.Now().UnixMilli()))
	})
	return Rebuilt{Rebuilt: rebuilt, State: m.state}, err
}
