package allocator

import (
	"time"

	"github.com/reeve/reeve/api/resources"
)

// A client that sits on several offers of one agent waits for the next, twice
// as long each time, so that a burst of ends comes as a few large offers.
const (
	promptOffers     = 2
	firstFragmentGap = 10 * time.Millisecond
	maxFragmentGap   = time.Second
)

// search looks for the client that is next in line for a pool of one agent's resources.
type search struct {
	allocator *Allocator
	agent     *agent
	pool      resources.Set
	except    *framework
	// retryAt is when a client that was skipped will no longer be.
	retryAt time.Duration
	found   choice
}

type choice struct {
	client    *client
	resources resources.Set
	// again is set if the client has already declined in this pass. It is chosen
	// only when all others have too, so frameworks that decline everything
	// cannot keep an agent from one with a larger share.
	again bool
}

func (s *search) run() choice {
	s.walk(s.allocator.root)
	return s.found
}

func (s *search) walk(n *node) (done bool) {
	for _, child := range n.wanting {
		if child.client == nil && s.walk(child) || child.client != nil && s.consider(child.client) {
			return true
		}
	}
	return false
}

func (s *search) consider(c *client) (done bool) {
	a, g := s.allocator, s.agent
	a.steps += 1 + len(c.constraints)
	if c.framework == s.except || g.barredByHold(c) || !c.suits(g) {
		return false
	}
	usable := s.pool.UsableBy(c.roleName, c.framework.refined)
	usable = a.withinQuota(c, usable, func(n *node) { n.park(g) })
	if !c.meetsMinimum(usable) {
		return false
	}
	refused := g.refusals[c]
	if until := max(refused.hides(usable), g.nextFragmentAt(c)); until > a.now {
		s.retryAt = min(s.retryAt, until)
		return false
	}
	again := refused.declinedIn(g.pass, usable)
	if !again || s.found.client == nil {
		s.found = choice{c, usable, again}
	}
	return !again
}

func (g *agent) nextFragmentAt(c *client) time.Duration {
	held, newest := 0, time.Duration(0)
	for _, o := range g.offers {
		if o.client == c {
			held, newest = held+1, o.Made
		}
	}
	if held < promptOffers {
		return 0
	}
	return newest + doubled(firstFragmentGap, held-promptOffers, maxFragmentGap)
}

// doubled is first, doubled so many times, and at most limit.
func doubled(first time.Duration, times int, limit time.Duration) time.Duration {
	return min(first<<min(times, 20), limit)
}
