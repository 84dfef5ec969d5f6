package logstore

import (
	"fmt"
	"runtime/debug"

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

type write func(*bolt.Tx) error

// update shares a commit with the writes that wait. bbolt's own Batch would commit on a goroutine whose
// panic nobody can recover. If the shared commit fails, each write is called again in one of its own.
func (s *dirStore) update(own write) error {
	if s.writes.Do(own, s.commit) == nil {
		return nil
	}
	return s.commit([]write{own})
}

func (s *dirStore) commit(writes []write) error {
	return guarded(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			for _, w := range writes {
				if err := w(tx); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
