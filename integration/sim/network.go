package sim

import (
	"slices"
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/master/leader"
)

// longestDelay is the most that a lossy network holds a frame.
const longestDelay = 1500 * ms

// wire is one connection between a run of an agent and a master. A nil wire drops everything.
type wire struct {
	agent   *agent
	master  *master
	id      leader.ConnID
	latency time.Duration
	closed  bool
}

// weather says until when a host's network misbehaves.
type weather struct{ lossyUntil, deafUntil, muteUntil time.Duration }

func (a *agent) dial(m *master) {
	w := a.w
	if !m.up || w.now < max(a.deafUntil, a.muteUntil) {
		a.soon(w.between(20*ms, 500*ms), func() { a.dial(m) })
		return
	}
	m.lastConn++
	c := &wire{agent: a, master: m, id: m.lastConn, latency: w.between(ms/10, 2*ms)}
	m.wires, a.wires[m.name] = append(m.wires, c), c
	m.term.do(func(l *leader.Leader) { l.Connected(c.id) })
}

// close is noticed by each side in its own time.
func (c *wire) close() {
	if c == nil || c.closed {
		return
	}
	c.closed = true
	a, m, w := c.agent, c.master, c.agent.w
	w.after(w.between(0, 50*ms), func() {
		m.wires = slices.DeleteFunc(m.wires, func(other *wire) bool { return other == c })
		m.term.do(func(l *leader.Leader) { l.Disconnected(c.id) })
	})
	a.soon(w.between(0, 20*ms), func() {
		a.post(core.Disconnected{Master: m.name})
		a.soon(w.between(5*ms, 30*ms), func() { a.dial(m) })
	})
}

func (c *wire) carry(cutUntil time.Duration, deliver func()) {
	w := c.agent.w
	arrive := func() {
		if !c.closed {
			deliver()
		}
	}
	switch {
	case w.now < cutUntil:
	case w.now < c.agent.lossyUntil:
		for range pick(w, 0, 1, 1, 2) {
			w.after(w.between(0, pick(w, 5*ms, 100*ms, longestDelay)), arrive)
		}
	default:
		w.after(c.latency, arrive)
	}
}

func (c *wire) sendDown(frame *link.Down) {
	if c == nil || c.closed {
		return
	}
	a := c.agent
	data, err := frame.MarshalVT()
	a.w.must(err)
	c.carry(a.deafUntil, func() {
		received := &link.Down{}
		a.w.must(received.UnmarshalVT(data))
		a.receive(c.master, received)
	})
}

func (c *wire) sendUp(frame *link.Up) {
	if c == nil || c.closed {
		return
	}
	a := c.agent
	data, err := frame.MarshalVT()
	a.w.must(err)
	c.carry(a.muteUntil, func() {
		received := &link.Up{}
		a.w.must(received.UnmarshalVT(data))
		if a.w.tracing {
			a.w.note("%s -> %s %s", a.name, c.master.name, describeUp(received))
		}
		c.master.term.do(func(l *leader.Leader) { l.Receive(c.id, received) })
	})
}
