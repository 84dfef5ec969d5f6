package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// unknownAddress stands for a rebuilt master's address until it has started.
const unknownAddress = "unknown.invalid:1"

// Backup returns a file that holds everything committed before the call, in the
// form that Restore reads. Only the leader can make one. The caller closes it.
func (n *Node) Backup(ctx context.Context) (*os.File, error) {
	if err := n.barrier(ctx); err != nil {
		return nil, err
	}
	if err := n.await(ctx, func() raft.Future { return result{n.snapshot()} }); err != nil {
		return nil, err
	}
	return os.Open(n.snapshots.path)
}

// Rebuilt describes the new beginning of a data dir.
type Rebuilt struct {
	// Index is the last entry of the old history that the new one holds.
	Index uint64
	// Previous is the directory that keeps the replaced files, or "".
	Previous string
}

// Recover makes the stopped master of dir the only member of its cluster. It
// loads all that the master has into fsm, even entries that were never known to
// be committed, calls amend, which may change the state, and stores the result.
// Empty masters can then join it; the old ones refuse to run once they meet it.
func Recover(dir string, fsm raft.FSM, amend func() error) (Rebuilt, error) {
	nothing := fmt.Errorf("%s holds no state to recover: run this on a master that kept its work dir, or use `reeve restore` with a backup", dir)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return Rebuilt{}, nothing
	}
	data, err := lockDataDir(dir)
	if err != nil {
		return Rebuilt{}, err
	}
	defer data.unlock()
	old, err := data.readIdentity()
	if errors.Is(err, fs.ErrNotExist) || old.Creating {
		return Rebuilt{}, nothing
	}
	if err != nil {
		return Rebuilt{}, err
	}
	past, err := replay(data.serverDir(old.ID), fsm)
	if err != nil {
		return Rebuilt{}, err
	}
	if past.index == 0 {
		return Rebuilt{}, nothing
	}
	return data.beginAgain(old, past, fsm, amend)
}

// history is where a log ended, and who took part in it.
type history struct {
	index, term uint64
	members     []raft.Server
}

func replay(dir string, fsm raft.FSM) (past history, err error) {
	snapshots, err := loadSnapshotStore(dir, fsm)
	if err != nil {
		return past, err
	}
	snapshot := snapshots.latest()
	past = history{index: snapshot.Index, members: snapshot.Configuration.Servers}
	term, _, err := scanLog(dir, snapshot, func(entry *raft.Log) {
		past.index = entry.Index
		switch entry.Type {
		case raft.LogCommand:
			fsm.Apply(entry)
		case raft.LogConfiguration:
			past.members = slices.Concat(past.members, raft.DecodeConfiguration(entry.Data).Servers)
		}
	})
	past.term = term
	return past, err
}

// discard is a state machine for reading only who the members were.
type discard struct{ raft.FSM }

func (discard) Apply(*raft.Log) any         { return nil }
func (discard) Restore(io.ReadCloser) error { return nil }

// Restore is like Recover, but takes the state from a backup. dir may be new, or damaged.
func Restore(dir, backupPath string, fsm raft.FSM, amend func() error) (Rebuilt, error) {
	backup, meta, err := openBackup(backupPath)
	if err != nil {
		return Rebuilt{}, fmt.Errorf("cannot use the backup %s: %w", backupPath, err)
	}
	defer backup.Close()
	if err := fsm.Restore(backup); err != nil {
		return Rebuilt{}, fmt.Errorf("cannot use the backup %s: %w", backupPath, err)
	}
	data, err := lockDataDir(dir)
	if err != nil {
		return Rebuilt{}, err
	}
	defer data.unlock()
	old, err := data.readIdentity()
	if errors.Is(err, errTooNew) {
		return Rebuilt{}, err
	}
	past := history{index: meta.Index, term: meta.Term, members: meta.Configuration.Servers}
	if err != nil {
		return data.beginAgain(identity{}, past, fsm, amend)
	}
	// Masters may have joined since the backup. Damage is why one restores, so it is no obstacle.
	replaced, _ := replay(data.serverDir(old.ID), discard{})
	past.members = slices.Concat(past.members, replaced.members)
	return data.beginAgain(old, past, fsm, amend)
}

// beginAgain stores fsm's state under a new server ID, which no old master can
// address. Until its last step, the dir is as it was.
func (d *dataDir) beginAgain(old identity, past history, fsm raft.FSM, amend func() error) (Rebuilt, error) {
	if err := amend(); err != nil {
		return Rebuilt{}, err
	}
	rebuilt := Rebuilt{Index: past.index}
	self := newIdentity()
	self.Supersedes, self.RebuiltAt = old.Supersedes, time.Now().UTC()
	for _, member := range past.members {
		self.Supersedes = append(self.Supersedes, member.ID)
	}
	slices.Sort(self.Supersedes)
	self.Supersedes = slices.Compact(self.Supersedes)
	if old.ID != "" {
		rebuilt.Previous = d.serverDir(old.ID)
	}
	if err := writeFirstSnapshot(d.serverDir(self.ID), self.ID, past.index+1, past.term+1, fsm); err != nil {
		return Rebuilt{}, errors.Join(err, os.RemoveAll(d.serverDir(self.ID)))
	}
	return rebuilt, d.writeIdentity(self)
}

func writeFirstSnapshot(dir string, id raft.ServerID, index, term uint64, fsm raft.FSM) error {
	if err := createLog(dir, term); err != nil {
		return err
	}
	state, err := fsm.Snapshot()
	if err != nil {
		return err
	}
	defer state.Release()
	alone := raft.Configuration{Servers: []raft.Server{{ID: id, Address: unknownAddress}}}
	sink, err := emptySnapshotStore(dir).Create(raft.SnapshotVersionMax, index, term, alone, index, nil)
	if err != nil {
		return err
	}
	if err := state.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
