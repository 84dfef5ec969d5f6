package master

import (
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/reeve/reeve/fsm"
)

// replica is the master as Raft's state machine.
type replica struct{ *Master }

var errHalted = errors.New("the master has stopped applying the log")

func checkEntry(data []byte) error {
	_, err := fsm.DecodeEntry(data)
	return err
}

func (r replica) Apply(log *raft.Log) any {
	entry, err := fsm.DecodeEntry(log.Data)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.halted = true
		r.stop(err)
	}
	if r.halted {
		r.endTerm()
		return nil
	}
	changes := r.state.Apply(entry)
	r.copied = nil
	if t := r.term; t != nil && log.Term == t.number {
		t.core.At(r.now())
		if t.core.Applied(entry, changes) == nil {
			t.carryOut()
			return nil
		}
	}
	r.endTerm()
	r.clock.Follow(r.state.Time, log.AppendedAt.Sub(r.started))
	return nil
}

func (r replica) Snapshot() (raft.FSMSnapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.halted {
		return nil, errHalted
	}
	return snapshot{r.state.Copy()}, nil
}

func (r replica) Restore(source io.ReadCloser) error {
	state, err := fsm.Load(source)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endTerm()
	r.state, r.copied = state, nil
	r.clock.Follow(state.Time, time.Since(r.started))
	return nil
}

type snapshot struct{ state *fsm.State }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.state.Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
