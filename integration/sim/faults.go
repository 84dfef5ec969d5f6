package sim

import (
	"slices"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/master/leader"
)

// strike is what one fault falls on.
type strike struct {
	*world
	host    *host
	master  *master
	lasting time.Duration
}

type fault struct {
	name   string
	weight int
	inject func(strike)
}

var allFaults = []fault{
	{"frames are dropped, repeated and delayed", 8, func(s strike) {
		s.host.lossyUntil = max(s.host.lossyUntil, s.now+s.lasting)
		s.host.disturb(s.lasting + longestDelay)
	}},
	{"partition", 6, func(s strike) {
		for _, until := range pick(s.world, []*time.Duration{&s.host.deafUntil}, []*time.Duration{&s.host.muteUntil}, []*time.Duration{&s.host.deafUntil, &s.host.muteUntil}) {
			*until = max(*until, s.now+s.lasting)
		}
		s.host.disturb(s.lasting)
	}},
	{"a connection breaks", 3, func(s strike) {
		if a := s.host.agent; a != nil {
			a.wires[s.master.name].close()
			a.disturb(0)
		}
	}},
	{"the agent crashes", 3, func(s strike) { s.host.crash(s.lasting) }},
	{"the agent will crash between two effects", 10, func(s strike) { s.host.crashIn = 1 + s.IntN(25) }},
	{"the host reboots", 2, func(s strike) { s.host.reboot(s.lasting) }},
	{"the work dir is wiped", 1, func(s strike) { s.host.wipe(s.lasting) }},
	{"the keeper dies", 1, func(s strike) {
		for _, p := range s.host.processes {
			p.orphaned = p.orphaned || p.mainAlive
		}
	}},
	{"the disk and the kernel are slow", 4, func(s strike) {
		s.host.slowUntil = max(s.host.slowUntil, s.now+s.lasting/4)
		s.host.disturb(s.lasting / 4)
	}},
	{"the log store hangs", 2, func(s strike) { s.host.storeHangsUntil = pick(s.world, s.now+s.lasting, never) }},
	{"wall clocks jump", 2, func(s strike) {
		s.host.skew, s.master.skew = s.between(-time.Hour, time.Hour), s.between(-time.Hour, time.Hour)
	}},
	{"a master crashes", 5, func(s strike) { s.cluster.crash(s.master, s.lasting) }},
	{"the leader restarts", 5, onLeader(func(s strike, t *term) { s.cluster.crash(t.master, s.lasting/100) })},
	{"all masters crash", 1, func(s strike) {
		for _, m := range s.cluster.masters {
			s.cluster.crash(m, s.between(0, s.lasting))
		}
	}},
	{"the leader is deposed, and notices late", 8, onLeader(func(s strike, t *term) {
		if s.cluster.depose(); s.chance(0.5) {
			t.stoppedUntil = s.now + s.lasting
		}
		noticesAfter := s.lasting + s.between(0, time.Second)
		s.after(noticesAfter, t.end)
	})},
	{"commits are slow", 3, onLeader(func(s strike, t *term) {
		t.slowUntil = s.now + s.lasting/4
		s.disturbAll(s.lasting / 4)
	})},
	{"a snapshot is installed", 2, onLeader(func(s strike, t *term) {
		s.master.snapshot = snapshot{s.cluster.save(t.master.state.Copy()), t.master.applied, s.now}
	})},
	{"a backup is made, and restored later", 1, onLeader(func(s strike, t *term) {
		s.cluster.backup = s.cluster.save(t.master.state.Copy())
		s.after(s.between(0, s.stormEnd-s.now), s.restore)
	})},
	{"a scheduler hangs up", 3, func(s strike) { pick(s.world, s.apps...).hangUp(s.lasting) }},
	{"an operator drains the agent or marks it gone", 1, onLeader(func(s strike, t *term) {
		h, identity, gone := s.host, s.host.identity, s.chance(0.5)
		h.condemned = true
		t.do(func(l *leader.Leader) {
			if gone {
				s.forgetTasks(func(t *task) bool { return slices.Contains(t.hosts, h) })
				h.abandoned = true
				l.MarkGone(identity, func(error) {})
			} else {
				l.SetNodeMode(identity, true, &mesos.DrainConfig{}, func(error) {})
			}
		})
	})},
}

func onLeader(inject func(strike, *term)) func(strike) {
	return func(s strike) {
		if t := s.cluster.leader; t != nil {
			inject(s, t)
		}
	}
}

// temptFate may put a fault right behind a call, where races are.
func (w *world) temptFate() {
	if w.chance(0.3) {
		w.after(w.between(0, pick(w, 3*ms, 15*ms, 500*ms)), w.injectFault)
	}
}

func (w *world) injectFault() {
	if !w.stormy() {
		return
	}
	total := 0
	for _, f := range w.faults {
		total += f.weight
	}
	s := strike{w, pick(w, w.hosts...), pick(w, w.cluster.masters...), w.between(ms, pick(w, 50*ms, time.Second, 4*time.Second))}
	chosen := w.IntN(total)
	for _, f := range w.faults {
		if chosen -= f.weight; chosen < 0 {
			w.Faults++
			w.note("FAULT: %s (%s, %s, %v)", f.name, s.host.name, s.master.name, s.lasting)
			f.inject(s)
			return
		}
	}
}

func (w *world) forgetTasks(chosen func(*task) bool) {
	for _, t := range w.tasks {
		t.forgotten = t.forgotten || chosen(t)
	}
}

// restore voids what clients were promised since the backup, but not P2, nor that a task starts once.
func (w *world) restore() {
	w.note("FAULT: the backup is restored")
	w.cluster.restore()
	for _, a := range w.apps {
		a.finish.at, a.finish.lateSubscription, a.over = never, false, false
		w.after(0, a.subscribe)
		if w.now >= a.finish.mayExpireAt {
			// An agent may remember that finish, though the app is let in again first.
			a.finish.askedAt = a.finish.earliest()
		}
		for _, t := range a.tasks {
			t.forgotten, t.restored, t.killTaken, t.launch.answered, t.launch.retry = true, true, false, true, false
		}
	}
}
