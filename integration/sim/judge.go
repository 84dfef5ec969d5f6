package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/mesos"
)

// The judge compares what schedulers asked for and were told with what the kernel did.

func (w *world) checkStart(t *task, p *process) {
	switch {
	case t.process != nil:
		w.fail("P4: %s was started twice", t.id)
	case t.end != nil && !t.forgotten:
		w.fail("P3: %s was started after it was reported %s", t.id, t.end.GetState())
	}
	if other := p.host.userOf(t.port); other != nil {
		w.fail("P5: %s was started on port %d of %s, which %s still uses", t.id, t.port, p.host.name, other.id)
	}
	t.process, t.alive = p, true
	w.Started++
}

func (h *host) userOf(port uint64) *task {
	for _, p := range h.processes {
		for _, t := range p.runs() {
			if t.port == port {
				return t
			}
		}
	}
	return nil
}

// checkOffers looks at offers as they leave the leader. An offer that waited
// for its scheduler, or that a deposed leader made, may be out of date.
func (a *app) checkOffers(offers []*mesos.Offer) {
	w := a.w
	for _, offer := range offers {
		h := w.hostOf(offer)
		if a.term != w.cluster.leader || offer.AgentId.GetValue() != h.identity {
			continue
		}
		for _, port := range portsOf(offer) {
			if t := h.userOf(port); t != nil && a.term.core.Allocator().Offer(offer.Id.GetValue()) != nil {
				w.fail("P5: port %d of %s is offered while %s still uses it", port, h.name, t.id)
			}
		}
	}
}

// mayStopAll reports whether something lets an agent stop all that an app has on it.
func (a *app) mayStopAll(h *host) bool {
	return h.condemned || a.w.fenceAfter > 0
}

// mayStop reports whether the agent may now ask the task to end, or, if hard, kill it.
func (t *task) mayStop(hard bool) bool {
	w, finish := t.app.w, &t.app.finish
	askedAt := min(t.killAskedAt, finish.earliest())
	switch {
	case t.process != nil && t.process.box.broken != nil, slices.ContainsFunc(t.hosts, t.app.mayStopAll):
		return true
	case slices.ContainsFunc(t.launch.tasks, func(other *task) bool { return other != t && (other.failed || other.killAskedAt < never) }):
		return true
	case hard:
		return w.now >= min(askedAt+t.killPolicy, t.app.earliestHardStop())
	}
	return w.now >= askedAt
}

// checkKill holds P2 before each signal.
func (w *world) checkKill(p *process, hard bool) {
	allowed := !p.mainAlive
	switch {
	case allowed:
	case p.task != nil:
		allowed = p.task.mayStop(hard)
	default:
		allowed = !p.executor.hadTask || p.box.broken != nil || p.app.mayStopAll(p.host) || w.now >= p.app.finish.earliest()
	}
	if !allowed {
		w.fail("P2: %s on %s was signalled (SIGKILL: %t) without a cause, or before its time", p.spec.Name(), p.host.name, hard)
	}
}

// checkUpdate holds P3 for each update that reaches a scheduler.
func (w *world) checkUpdate(t *task, status *mesos.TaskStatus) {
	state, reliable := status.GetState(), status.Uuid != nil
	t.heard, t.seenRunning = true, t.seenRunning || state == mesos.TaskState_TASK_RUNNING
	unknown := strings.Contains(status.GetMessage(), "Task is unknown") && !reliable
	refusal := state.Terminal() && !reliable && status.GetReason() != mesos.TaskStatus_REASON_RECONCILIATION
	switch {
	case t.end != nil && reliable && state.Terminal():
		if !t.restored && (!bytes.Equal(t.end.Uuid, status.Uuid) || t.end.GetState() != state || t.end.GetMessage() != status.GetMessage()) {
			w.fail("P3: %s ended as %s (%s), and again as %s (%s)", t.id, t.end.GetState(), t.end.GetMessage(), state, status.GetMessage())
		}
	case t.end != nil:
	case unknown || refusal:
		if t.end = status; t.process != nil && !t.restored {
			w.fail("P3: %s ran, and the scheduler was told only: %s", t.id, status.GetMessage())
		}
	case reliable && state.Terminal():
		t.end = status
		if t.alive && !t.forgotten {
			w.fail("P5: %s was reported %s while it still runs", t.id, state)
		}
		if !t.forgotten && !t.endedAs(status) {
			w.fail("P3: %s was reported %s (%s: %s), which is not how it ended", t.id, state, status.GetReason(), status.GetMessage())
		}
	}
}

// endedAs reports whether a terminal status tells the truth.
func (t *task) endedAs(status *mesos.TaskStatus) bool {
	p, state := t.process, status.GetState()
	switch {
	case status.Limitation != nil:
		return state == mesos.TaskState_TASK_FAILED && (p == nil || p.box.broken != nil && p.box.broken.Reason == status.GetReason())
	case t.limited:
		return false
	case t.launch.custom:
		return t.customEndedAs(status)
	case state == mesos.TaskState_TASK_KILLED:
		return t.mayStop(false)
	case state == mesos.TaskState_TASK_GONE:
		return t.app.w.fenceAfter > 0
	case p == nil:
		return t.failed && status.GetReason() == mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED
	case p.signalled:
		return false
	case p.orphaned:
		return state == mesos.TaskState_TASK_FAILED && strings.Contains(status.GetMessage(), "lost")
	}
	return (state == mesos.TaskState_TASK_FINISHED) == (p.status == 0) && strings.HasSuffix(status.GetMessage(), fmt.Sprint("status ", p.status>>8))
}

// customEndedAs allows the executor's word, or else an end that the agent gives in its own name.
func (t *task) customEndedAs(status *mesos.TaskStatus) bool {
	if status.GetSource() == mesos.TaskStatus_SOURCE_EXECUTOR {
		return status.GetState() == t.claimed
	}
	return status.GetState() != mesos.TaskState_TASK_FINISHED && (t.process == nil || !t.process.mainAlive)
}
