package master

import (
	"context"
	"sync"
	"time"
)

// doubtTime is how long a follower that hears of no leader keeps what it has
// forwarded to the last one. Often that one still leads, and the follower was slow.
const doubtTime = 2 * time.Second

// Route says where calls for the leader go now. With neither Term nor Remote, there is no leader.
type Route struct {
	// Term is set while this master leads.
	Term *Term
	// Remote is set while another master leads.
	Remote *Remote
	// Changed is closed when this answer is out of date.
	Changed <-chan struct{}
}

// Remote is another master that leads.
type Remote struct {
	Address string
	// Leading ends when calls that wait on it should be given up.
	Leading context.Context
}

type router struct {
	mu      sync.Mutex
	route   Route
	changed chan struct{}
}

func (r *router) update(change func(*Route)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.route)
	close(r.changed)
	r.changed = make(chan struct{})
}

// Route returns where calls for the leader go.
func (m *Master) Route() Route {
	m.router.mu.Lock()
	defer m.router.mu.Unlock()
	route := m.router.route
	route.Changed = m.router.changed
	return route
}

func (m *Master) watchLeader() {
	var last *Remote
	giveUp := context.CancelFunc(func() {})
	defer func() { giveUp() }()
	var doubt <-chan time.Time
	for {
		address, changed := m.node.Leader()
		var current *Remote
		switch {
		case address == "":
			if doubt == nil && last != nil {
				doubt = time.After(doubtTime)
			}
		case last != nil && last.Address == address:
			current, doubt = last, nil
		default:
			giveUp()
			last, doubt = nil, nil
			if !m.node.IsLeader() {
				last, giveUp = m.newRemote(address)
				current = last
			}
		}
		m.router.update(func(r *Route) { r.Remote = current })
		select {
		case <-changed:
		case <-doubt:
			giveUp()
			last, doubt = nil, nil
		case <-m.running.Done():
			return
		}
	}
}

func (m *Master) newRemote(address string) (*Remote, context.CancelFunc) {
	leading, giveUp := context.WithCancel(m.running)
	return &Remote{Address: address, Leading: leading}, giveUp
}
