package allocator

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

var set = resources.MustParse

// cluster plays the leader and some schedulers, on a fake clock.
type cluster struct {
	*Allocator
	t          require.TestingT
	clock      time.Duration
	next       time.Duration
	nodes      map[string]*Agent
	schedulers map[string]*scheduler
	tasks      []*task
}

type task struct {
	framework, role, agent string
	resources              resources.Set
	end                    time.Duration
}

// scheduler launches one task on each offer that fits, and declines the rest.
type scheduler struct {
	task     resources.Set // empty for one that has no work
	lifetime time.Duration // 0 for ever
	refuse   float64
	holds    bool // answers nothing

	offers   []*Offer
	rescinds []string
	launched int
}

func newCluster(t require.TestingT, agents ...string) *cluster {
	c := &cluster{Allocator: New("t"), t: t, nodes: map[string]*Agent{}, schedulers: map[string]*scheduler{}}
	for i, total := range agents {
		id := string(rune('a' + i))
		c.nodes[id] = &Agent{ID: id, Hostname: "host-" + id, Total: set(total), Active: true}
		c.SetAgent(*c.nodes[id])
	}
	return c
}

func info(roles ...string) *mesos.FrameworkInfo {
	return &mesos.FrameworkInfo{Roles: roles, Capabilities: []*mesos.FrameworkInfo_Capability{{Type: mesos.FrameworkInfo_Capability_MULTI_ROLE.Enum()}}}
}

func ids(offers ...*Offer) []*mesos.OfferID {
	var list []*mesos.OfferID
	for _, o := range offers {
		list = append(list, &mesos.OfferID{Value: &o.ID})
	}
	return list
}

func refuseFor(seconds float64) *mesos.Filters { return &mesos.Filters{RefuseSeconds: &seconds} }

func (c *cluster) add(id string, s scheduler, roles ...string) *scheduler {
	if len(roles) == 0 {
		roles = []string{"*"}
	}
	return c.addFramework(Framework{ID: id, Info: info(roles...)}, s)
}

func (c *cluster) addFramework(f Framework, s scheduler) *scheduler {
	require.NoError(c.t, c.SetFramework(f))
	c.schedulers[f.ID] = &s
	return &s
}

// run lets time pass. With 0 it does what is due now.
func (c *cluster) run(length time.Duration) {
	for until, rounds := c.clock+length, 0; ; rounds++ {
		require.Less(c.t, rounds, 100000, "the allocator spins")
		wake := c.step()
		if wake > until {
			c.clock = until
			return
		}
		c.clock = wake
	}
}

func (c *cluster) step() (wake time.Duration) {
	wake = Never
	for _, t := range slices.Clone(c.tasks) {
		if t.end <= c.clock {
			c.end(t)
		} else {
			wake = min(wake, t.end)
		}
	}
	round := c.Allocate(c.clock)
	c.next = round.Next
	for _, batch := range round.Batches {
		s := c.schedulers[batch.Framework]
		s.offers, s.rescinds, wake = append(s.offers, batch.Offers...), append(s.rescinds, batch.Rescinds...), c.clock
		for _, o := range batch.Offers {
			switch {
			case s.holds:
			case !s.task.IsEmpty() && o.Resources.Contains(s.task):
				s.launched++
				c.launch(o, s.task, s.lifetime, s.refuse)
			default:
				c.Decline(c.clock, o.Framework, ids(o), refuseFor(s.refuse))
			}
		}
	}
	return min(wake, round.Next)
}

func (c *cluster) launch(o *Offer, s resources.Set, lifetime time.Duration, refuse float64) {
	claim, err := c.Claim(o.Framework, ids(o))
	require.NoError(c.t, err)
	c.book(o.Framework, claim, s, lifetime)
	c.Settle(c.clock, claim, claim.Resources.Sub(s), refuseFor(refuse))
}

func (c *cluster) book(framework string, claim *Claim, s resources.Set, lifetime time.Duration) {
	t := &task{framework, claim.Role, claim.Agent, s, Never}
	if lifetime > 0 {
		t.end = c.clock + lifetime
	}
	c.tasks = append(c.tasks, t)
	c.nodes[t.agent].Used = c.nodes[t.agent].Used.Add(s)
	c.SetAgent(*c.nodes[t.agent])
	c.Charge(framework, t.role, s)
}

func (c *cluster) end(t *task) {
	c.tasks = slices.DeleteFunc(c.tasks, func(other *task) bool { return other == t })
	c.nodes[t.agent].Used = c.nodes[t.agent].Used.Sub(t.resources)
	c.SetAgent(*c.nodes[t.agent])
	c.Refund(t.framework, t.role, t.resources)
}
