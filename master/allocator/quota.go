package allocator

import (
	"maps"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/resources"
)

// Quota bounds what a role and the roles beneath it consume: their
// reservations, and the unreserved resources that they use or are offered.
type Quota struct {
	// Guarantees are kept from other roles. They count on top-level roles only.
	Guarantees resources.Quantities
	// Limits cap offers. A name that is absent has no limit.
	Limits resources.Quantities
}

// parking has the agents of which a node's quota kept something back. When
// room appears they are tried one by one, until the room is gone again.
type parking struct {
	parked   []*agent
	isParked map[*agent]bool
	retries  int // how many are still to be tried; above 0 while in Allocator.loosened
}

// SetQuotas replaces all quotas. A role that it leaves above a limit has
// offers rescinded; its tasks stay.
func (a *Allocator) SetQuotas(quotas map[string]Quota) {
	a.quotas, a.guaranteed, a.unallocated = maps.Clone(quotas), nil, resources.Quantities{}
	for _, role := range slices.Sorted(maps.Keys(quotas)) {
		if len(quotas[role].Guarantees) > 0 && !strings.Contains(role, "/") {
			a.guaranteed = append(a.guaranteed, role)
		}
	}
	for _, g := range a.agentList {
		a.unallocated.Add(g.free.Unreserved())
	}
	for _, g := range a.agentList {
		for _, o := range slices.Clone(g.offers) {
			if a.breaksQuota(o) {
				a.rescind(o)
			}
		}
	}
	a.wakeAll = true
}

func (a *Allocator) breaksQuota(o *Offer) bool {
	broken := false
	a.eachBound(o.client, func(_ *node, name string, room int64) {
		broken = broken || room < 0 && o.Resources.Unreserved().Scalar(name) > 0
	})
	return broken
}

// eachBound visits, in no fixed order, every bound on the unreserved resources
// that a client may be offered. The root stands for other roles' guarantees.
func (a *Allocator) eachBound(c *client, visit func(by *node, name string, room int64)) {
	for n := c.parent.parent; n != a.root; n = n.parent {
		for name, limit := range a.quotas[n.role].Limits {
			visit(n, name, limit-n.consumed[name])
		}
	}
	if len(a.guaranteed) == 0 {
		return
	}
	top, _, _ := strings.Cut(c.roleName, "/")
	owedToOthers, owedToOwn := resources.Quantities{}, resources.Quantities{}
	for _, role := range a.guaranteed {
		owed := owedToOthers
		if role == top {
			owed = owedToOwn
		}
		for name, guarantee := range a.quotas[role].Guarantees {
			if unmet := guarantee - a.Consumed(role)[name]; unmet > 0 {
				owed[name] += unmet
			}
		}
	}
	for name, owed := range owedToOthers {
		room := a.unallocated[name] - owed
		if own := owedToOwn[name]; own > 0 {
			room = max(room, own)
		}
		visit(a.root, name, room)
	}
}

// withinQuota cuts usable down to what the client may be offered. It reports
// each node that kept something back to cutBy.
func (a *Allocator) withinQuota(c *client, usable resources.Set, cutBy func(*node)) resources.Set {
	if len(a.quotas) == 0 {
		return usable
	}
	unreserved := usable.Unreserved()
	var limits resources.Quantities
	a.eachBound(c, func(by *node, name string, room int64) {
		if unreserved.Scalar(name) <= max(room, 0) {
			return
		}
		if limits == nil {
			limits = resources.Quantities{}
		}
		if limit, limited := limits[name]; !limited || room < limit {
			limits[name] = room
		}
		cutBy(by)
	})
	if limits == nil {
		return usable
	}
	return usable.Sub(unreserved).Add(unreserved.AtMost(limits))
}

// Consumed returns what counts against a role's quota. The map is the allocator's own.
func (a *Allocator) Consumed(role string) resources.Quantities {
	if n := a.roles[role]; n != nil {
		return n.consumed
	}
	return nil
}

func (a *Allocator) consume(n *node, name string, delta int64) {
	for ; n != a.root; n = n.parent {
		adjust(n.consumed, name, delta)
		quota := a.quotas[n.role]
		if _, limited := quota.Limits[name]; limited && delta < 0 {
			a.loosen(n)
		}
		if guarantee := quota.Guarantees[name]; delta > 0 && n.consumed[name]-delta < guarantee {
			a.loosen(a.root)
		}
	}
}

func (p *parking) park(g *agent) {
	if p.isParked == nil {
		p.isParked = map[*agent]bool{}
	}
	if !p.isParked[g] {
		p.isParked[g], p.parked = true, append(p.parked, g)
	}
}

func (a *Allocator) loosen(n *node) {
	if n.retries == 0 && len(n.parked) > 0 {
		a.loosened = append(a.loosened, n)
	}
	n.retries = len(n.parked)
}

func (a *Allocator) retryParked() {
	n := a.loosened[0]
	g := n.parked[0]
	n.parked[0], n.parked = nil, n.parked[1:]
	delete(n.isParked, g)
	if n.retries--; n.retries == 0 {
		a.loosened = a.loosened[1:]
	}
	before := a.serial
	a.serve(g)
	// If the limit cut an offer short, that offer took all the room. Its answer
	// loosens the role again.
	if n != a.root && n.retries > 0 && n.isParked[g] && a.serial != before && a.atEveryLimit(n) {
		n.retries = 0
		a.loosened = slices.DeleteFunc(a.loosened, func(other *node) bool { return other == n })
	}
}

func (a *Allocator) atEveryLimit(n *node) bool { return n.consumed.Contains(a.quotas[n.role].Limits) }
