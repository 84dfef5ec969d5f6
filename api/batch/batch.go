// Package batch lets concurrent callers share a step that costs the same for one as for many.
package batch

import "sync"

// Queue runs one batch at a time, on a caller's goroutine. The zero value is ready.
type Queue[T any] struct {
	mu        sync.Mutex
	gathering *gathered[T]
	running   sync.Mutex
}

type gathered[T any] struct {
	items []T
	once  sync.Once
	err   error
}

// Do returns the result of a run that began after the call, and had item among its items.
func (q *Queue[T]) Do(item T, run func([]T) error) error {
	q.mu.Lock()
	if q.gathering == nil {
		q.gathering = &gathered[T]{}
	}
	batch := q.gathering
	batch.items = append(batch.items, item)
	q.mu.Unlock()

	batch.once.Do(func() {
		q.running.Lock()
		defer q.running.Unlock()
		q.mu.Lock()
		q.gathering = nil
		q.mu.Unlock()
		batch.err = run(batch.items)
	})
	return batch.err
}
