//go:build linux

package fetcher

import (
	"context"
	"sync"
)

// gates lets a fixed number of callers in at once for each key, and forgets a key that nobody is using.
type gates[K comparable] struct {
	width int
	mu    sync.Mutex
	byKey map[K]*gate
}

type gate struct {
	inside chan struct{}
	users  int
}

func newGates[K comparable](width int) *gates[K] {
	return &gates[K]{width: width, byKey: map[K]*gate{}}
}

func (g *gates[K]) enter(ctx context.Context, key K) (leave func(), err error) {
	g.mu.Lock()
	own := g.byKey[key]
	if own == nil {
		own = &gate{inside: make(chan struct{}, g.width)}
		g.byKey[key] = own
	}
	own.users++
	g.mu.Unlock()

	release := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if own.users--; own.users == 0 {
			delete(g.byKey, key)
		}
	}
	select {
	case own.inside <- struct{}{}:
		return func() { <-own.inside; release() }, nil
	case <-ctx.Done():
		release()
		return nil, context.Cause(ctx)
	}
}
