package leader

import (
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/allocator"
)

// Snapshot is the cluster at one moment. Any goroutine may read it.
type Snapshot struct {
	State  *fsm.State
	Offers []*allocator.Offer
	// InTouch has the agents that are connected, and Subscribed the frameworks.
	InTouch, Subscribed map[string]bool
	// Watchers counts the operators' event streams.
	Watchers int
}

// Snapshot takes a time that does not depend on the number of tasks.
func (l *Leader) Snapshot() Snapshot {
	snapshot := Snapshot{
		State: l.state.Copy(), Offers: l.allocator.Offers(), Watchers: len(l.watching.watchers),
		InTouch: make(map[string]bool, len(l.sessions)), Subscribed: make(map[string]bool, l.frameworks.Len()),
	}
	for node, s := range l.sessions {
		snapshot.InTouch[node] = !s.quiet
	}
	l.frameworks.Scan(func(id string, f *framework) bool {
		snapshot.Subscribed[id] = f.stream != nil
		return true
	})
	return snapshot
}
