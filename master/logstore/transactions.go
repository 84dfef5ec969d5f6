package logstore

import (
	"fmt"
	"runtime/debug"
	"sync"

	bolt "go.etcd.io/bbolt"
)

func damagedIndex(cause error) error {
	return fmt.Errorf("%w (%w); %s", errDamagedIndex, cause, remedy)
}

// guarded turns bbolt's panics on a damaged page into errors: logs must never take a master down.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damagedIndex(fmt.Errorf("%v", cause))
		}
	}()
	return use()
}

func (s *dirStore) view(read func(*bolt.Tx) error) error {
	return guarded(func() error { return s.db.View(read) })
}

// writeQueue lets the writes that wait share a commit. bbolt's own Batch
// commits on a goroutine of its own, whose panic nobody could recover.
type writeQueue struct {
	mu         sync.Mutex
	waiting    []*queuedWrite
	committing sync.Mutex
}

type queuedWrite struct {
	write func(*bolt.Tx) error
	// committed is guarded by writeQueue.committing.
	committed bool
}

// update may call write twice: if a shared commit fails, each write gets one of its own.
func (s *dirStore) update(write func(*bolt.Tx) error) error {
	q, own := &s.writes, &queuedWrite{write: write}
	q.mu.Lock()
	q.waiting = append(q.waiting, own)
	q.mu.Unlock()

	q.committing.Lock()
	defer q.committing.Unlock()
	if own.committed {
		return nil
	}
	q.mu.Lock()
	shared := q.waiting
	q.waiting = nil
	q.mu.Unlock()
	if len(shared) > 1 && s.commit(shared...) == nil && own.committed {
		return nil
	}
	return s.commit(own)
}

func (s *dirStore) commit(writes ...*queuedWrite) error {
	err := guarded(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			for _, w := range writes {
				if err := w.write(tx); err != nil {
					return err
				}
			}
			return nil
		})
	})
	for _, w := range writes {
		w.committed = err == nil
	}
	return err
}
