package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/master/leader"
)

// patience covers the slowest repair: two rounds of an update's redelivery.
const patience = 45 * time.Second

// settle ends the storm. First every live app must learn the truth about its
// tasks. Then all apps are torn down, and nothing may be left anywhere.
func (w *world) settle() {
	w.note("the storm is over")
	for _, a := range w.apps {
		if t, stream := a.term, a.stream; stream != nil && (a.rude || slices.ContainsFunc(a.launches, func(l *launch) bool { return l.retry })) {
			// On its next stream it acknowledges, and reconciles in place of a retry.
			t.do(func(l *leader.Leader) { l.Broke(stream) })
		}
	}
	w.await(w.unaccounted, func() {
		w.await(w.leftOver, func() {
			if w.chance(0.1) {
				w.cluster.checkReplicas()
			}
			w.done = true
		})
	})
}

// await polls until nothing is amiss.
func (w *world) await(amiss func() string, then func()) {
	deadline := w.now + patience
	var poll func()
	poll = func() {
		problem := "there is no leader"
		if w.cluster.leader != nil {
			problem = amiss()
		}
		switch {
		case problem == "":
			then()
		case w.now > deadline:
			w.fail("%s, %v after the faults ended", problem, patience)
		default:
			w.after(200*ms, poll)
		}
	}
	poll()
}

func (w *world) unaccounted() string {
	for _, a := range w.apps {
		if a.finish.at < never {
			continue
		}
		if !a.subscribed {
			return fmt.Sprintf("P6: %s cannot subscribe", a.name)
		}
		for _, t := range a.tasks {
			switch {
			case t.end != nil || t.restored:
			case w.cluster.restores > 0 && !t.launch.answered:
				// An agent may yet bring the task, so its reconciliation has no answer.
			case !t.alive || t.limited || !t.process.mainAlive:
				return fmt.Sprintf("P3: %s does not run, and its scheduler has no end for it", t.id)
			case t.killTaken && (t.killPolicy < patience || !t.process.signalled && !t.launch.custom):
				return fmt.Sprintf("P4: %s still runs, though its KILL was answered", t.id)
			case !t.seenRunning:
				return fmt.Sprintf("P3: %s runs, and its scheduler was never told", t.id)
			}
		}
	}
	return ""
}

func (w *world) leftOver() string {
	for _, a := range w.apps {
		if a.finish.at == never {
			w.teardown(a, false)
		}
	}
	state := w.cluster.leader.master.state
	for _, h := range w.hosts {
		// The one record that stays is the agent's own.
		if len(h.processes)+len(h.containers)+len(h.kept) > 0 || len(h.journal) != 1 {
			return fmt.Sprintf("P1: %s has %d processes, %d containers and %d journal records", h.name, len(h.processes), len(h.containers), len(h.journal))
		}
		if !w.cluster.leader.core.InTouch(h.identity) {
			return fmt.Sprintf("P1: %s is not in touch with the leader", h.name)
		}
	}
	for node := range state.Nodes() {
		for booking := range state.BookingsOn(node.ID) {
			return fmt.Sprintf("P1: %s is still booked on %s", booking.App, node.ID)
		}
		if node.Used != (resources.Set{}) {
			return fmt.Sprintf("P5: %v of %s were never freed", node.Used, node.ID)
		}
	}
	return ""
}
