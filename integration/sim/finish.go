package sim

import (
	"slices"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/master/leader"
)

// reactionTime is what an agent needs, from the end of a fault, to connect,
// register, heartbeat, and carry out the answer.
const reactionTime = 2500 * ms

// finish is what clients know of an app's end, and so owes nothing to the masters' records.
type finish struct {
	// askedAt and forcedAt are when a teardown was first sent, and mayExpireAt when its failover timeout runs out.
	askedAt, forcedAt, mayExpireAt time.Duration
	// at is when the finish was first confirmed, and lostTime the cluster's then.
	at, lostTime time.Duration
	// lateSubscription says that the newest SUBSCRIBE was sent after that.
	lateSubscription bool
}

var unfinished = finish{askedAt: never, forcedAt: never, mayExpireAt: never, at: never}

// earliest is the first moment at which the app can have finished.
func (f *finish) earliest() time.Duration { return min(f.askedAt, f.mayExpireAt) }

func (a *app) earliestHardStop() time.Duration {
	return min(a.finish.earliest()+a.w.grace, a.finish.forcedAt)
}

func (a *app) confirmFinish() {
	if a.finish.at == never {
		a.w.note("%s is known to be finished", a.name)
		a.finish.at, a.finish.lostTime = a.w.now, a.w.cluster.lostTime
	}
}

func (w *world) teardown(a *app, force bool) {
	if a.id == "" {
		return
	}
	w.note("teardown of %s, force %t", a.name, force)
	a.finish.askedAt = min(a.finish.askedAt, w.now)
	if force {
		a.finish.forcedAt = min(a.finish.forcedAt, w.now)
	}
	w.temptFate()
	w.someLeader().do(func(l *leader.Leader) {
		l.Teardown(a.id, force, access.Local(), func(err error) {
			if err == nil {
				a.confirmFinish()
			}
		})
	})
}

func (a *app) refused(message string) {
	a.w.note("%s gets an error: %s", a.name, message)
	if a.w.now < a.finish.earliest() {
		a.w.fail("P2: %s was refused, though it had not finished: %s", a.name, message)
	}
	// It tries once more, which must fail too.
	a.over = a.finish.lateSubscription
	a.finish.askedAt = a.finish.earliest()
	a.confirmFinish()
}

// checkDeadlines holds P1 after every step: an agent that is in touch has
// told a finished app to stop, and after the grace holds nothing of it.
func (w *world) checkDeadlines() {
	if w.cluster.leader == nil {
		return
	}
	for _, a := range w.apps {
		if w.now < a.finish.at+reactionTime {
			continue
		}
		graceEnd := a.finish.at + w.grace + w.cluster.lostTime - a.finish.lostTime
		for _, h := range w.hosts {
			if w.now >= h.calmFrom+reactionTime {
				h.checkStopped(a, w.now >= graceEnd+reactionTime)
			}
		}
	}
}

func (h *host) checkStopped(a *app, pastGrace bool) {
	for _, p := range h.processes {
		switch {
		case p.app != a:
		case pastGrace:
			h.w.fail("P1: %s of %s still runs on %s after the grace", p.spec.Name(), a.name, h.name)
		case p.mainAlive && !p.signalled && (p.executor == nil || !p.executor.told):
			h.w.fail("P1: %s of the finished %s was never told to stop", p.spec.Name(), a.name)
		}
	}
	if pastGrace && (slices.ContainsFunc(h.containers, func(c *container) bool { return c.app == a }) || slices.Contains(h.agent.uploading, a.id)) {
		h.w.fail("P1: %s still holds a container or an upload of %s after the grace", h.name, a.name)
	}
}
