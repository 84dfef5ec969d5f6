package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/master/leader"
)

// term is the shell around one production Leader.
type term struct {
	w      *world
	master *master
	core   *leader.Leader
	ended  bool
	// stoppedUntil holds inputs back, as SIGSTOP does. slowUntil delays commits.
	stoppedUntil, slowUntil time.Duration
	advanceAt               time.Duration
	proposed                []logEntry
	streams                 map[*leader.Stream]*app
}

func beginTerm(w *world, m *master, number uint64) *term {
	t := &term{w: w, master: m, advanceAt: never, streams: map[*leader.Stream]*app{}}
	m.term = t
	t.core = leader.New(leader.Config{
		Term: number, OfferPrefix: fmt.Sprint("o", w.cluster.restores, ".", number), Self: &mesos.MasterInfo{},
		HardStopGrace: w.grace, AgentTimeout: w.agentTimeout, DropPushes: w.dropPushes, Logger: hclog.NewNullLogger(),
	}, m.state, t.now())
	t.do(func(l *leader.Leader) {
		for _, wire := range m.wires {
			l.Connected(wire.id)
		}
	})
	return t
}

func (t *term) now() leader.Now {
	return leader.Now{Log: t.master.clock.At(t.w.now - t.master.bootedAt), Wall: t.w.wall(t.master.skew)}
}

func (t *term) end() {
	if t == nil || t.ended {
		return
	}
	t.ended, t.master.term = true, nil
	for _, a := range t.w.apps {
		if a.term == t {
			a.lostStream()
		}
	}
}

// do gives the leader one input and carries out its effects. A nil term is a follower's.
func (t *term) do(input func(*leader.Leader)) {
	if t == nil || t.ended {
		return
	}
	if t.w.now < t.stoppedUntil {
		t.w.after(t.stoppedUntil-t.w.now, func() { t.do(input) })
		return
	}
	t.core.At(t.now())
	input(t.core)
	effects := t.core.TakeEffects()
	for _, frame := range effects.Frames {
		t.wire(frame.Conn).sendDown(frame.Down)
	}
	for _, conn := range effects.Close {
		t.wire(conn).close()
	}
	for _, stream := range effects.Wake {
		t.streams[stream].wake(stream)
	}
	if t.core.Busy() {
		t.advanceIn(t.w.between(0, ms/5))
	}
}

func (t *term) wire(conn leader.ConnID) *wire {
	if i := slices.IndexFunc(t.master.wires, func(w *wire) bool { return w.id == conn }); i >= 0 {
		return t.master.wires[i]
	}
	return nil
}

func (t *term) advanceIn(delay time.Duration) {
	at := t.w.now + delay
	if at >= t.advanceAt {
		return
	}
	t.advanceAt = at
	t.w.after(delay, func() {
		if t.advanceAt == at {
			t.do(t.advance)
		}
	})
}

func (t *term) advance(l *leader.Leader) {
	t.advanceAt = never
	t.advanceIn(l.Advance())
	for entry := l.NextEntry(); entry != nil; entry = l.NextEntry() {
		data, err := entry.MarshalVT()
		t.w.must(err)
		t.proposed = append(t.proposed, logEntry{data: data, madeAt: t.w.now})
		t.w.after(t.w.between(ms/2, 3*ms+max(t.slowUntil-t.w.now, 0)), func() { t.do(t.commitOldest) })
	}
}

func (t *term) commitOldest(l *leader.Leader) {
	c := &t.w.cluster
	if c.leader != t {
		return
	}
	c.commit(t.proposed[0])
	t.proposed = t.proposed[1:]
	entry, changes := c.applyNext(t.master)
	if t.w.tracing && len(entry.Commands) > 0 {
		t.w.note("%s commits %s", t.master.name, describeEntry(entry))
	}
	l.At(t.now())
	t.w.must(l.Applied(entry, changes))
}
