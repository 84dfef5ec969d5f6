//go:build linux

package agent

import (
	"sync"
	"time"
)

// mailbox is a queue that never blocks its writers, for one reader.
type mailbox[T any] struct {
	ready chan struct{}
	mu    sync.Mutex
	items []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{ready: make(chan struct{}, 1)} }

func (m *mailbox[T]) put(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	m.mu.Unlock()
	select {
	case m.ready <- struct{}{}:
	default:
	}
}

func (m *mailbox[T]) take() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	items := m.items
	m.items = nil
	return items
}

// slowStep is how long a step may keep its place in a pool.
const slowStep = 200 * time.Millisecond

// pool bounds the threads that a burst of system calls takes. A step that is
// slow, or stuck for good, goes on but gives up its place.
type pool chan struct{}

func (p pool) run(step func()) {
	p <- struct{}{}
	slow := time.AfterFunc(slowStep, func() { <-p })
	step()
	if slow.Stop() {
		<-p
	}
}
