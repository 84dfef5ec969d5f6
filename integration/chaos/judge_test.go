//go:build chaos || soak

package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/mesos"
)

// The faults that may change how a task ends.
const (
	killKeeper    = "kill a keeper"
	wipeAgent     = "wipe an agent"
	fillAgentDisk = "fill an agent's disk"
)

// judge returns every broken promise.
func (l *ledger) judge() []string {
	broken := slices.Clone(l.complaints)
	for host, ids := range l.identities {
		if wipes := l.count(wipeAgent, host, time.Time{}, time.Now()); len(ids) > wipes+1 {
			broken = append(broken, fmt.Sprintf("%s was wiped %d times, but had %d identities", host, wipes, len(ids)))
		}
	}
	for _, t := range l.tasks {
		if fault := l.judgeTask(t); fault != "" {
			broken = append(broken, fmt.Sprintf("%s: task %s of %s on %s (%s), launched at %s, ends %v",
				fault, t.id, t.app.id, t.host, t.agentID, t.launched.UTC().Format("15:04:05.000"), t.ends))
		}
	}
	slices.Sort(broken)
	return broken
}

func (l *ledger) judgeTask(t *task) string {
	switch {
	case len(t.pids) > 1:
		return "started twice"
	case t.clashed:
		return "given a port that was still in use"
	case t.outlived:
		return "outlived its teardown"
	case t.diedEarly && !l.wiped(t):
		return "wrongly killed"
	case t.endOwed:
		return "end lost"
	case slices.ContainsFunc(t.ends, func(end *mesos.TaskStatus) bool { return changed(t.ends[0], end) }):
		return "end changed"
	case len(t.ends) > 0 && !l.isTrue(t, t.ends[0]):
		return "untrue end"
	case !linearizable(t, l.wiped(t) || len(t.ends) > 0 && launchFailed(t.ends[0])):
		return "not linearizable: " + describeCalls(t)
	}
	return ""
}

// changed lets a notice follow an end: once that is acknowledged, the masters no longer know the task.
func changed(first, later *mesos.TaskStatus) bool {
	if len(later.Uuid) == 0 {
		return false
	}
	return first.GetState() != later.GetState() || first.GetReason() != later.GetReason() ||
		first.GetMessage() != later.GetMessage() || string(first.Uuid) != string(later.Uuid)
}

func launchFailed(end *mesos.TaskStatus) bool {
	return end.GetReason() == mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED
}

// isTrue compares an end with what the command does and with what was done to it.
func (l *ledger) isTrue(t *task, end *mesos.TaskStatus) bool {
	ran := len(t.pids) > 0
	suffered := func(kind string) bool { return l.count(kind, t.host, t.launched, t.endSeen) > 0 }
	stopped := t.killed || !t.app.tornDown.IsZero() && t.app.tornDown.Before(t.endSeen)
	switch state := end.GetState(); {
	case len(end.Uuid) == 0:
		return !ran && !t.known && state != mesos.TaskState_TASK_ERROR
	case end.GetSource() == mesos.TaskStatus_SOURCE_MASTER && state != mesos.TaskState_TASK_KILLED:
		return l.wiped(t)
	case state == mesos.TaskState_TASK_KILLED:
		return stopped && (!ran || end.GetReason() != mesos.TaskStatus_REASON_TASK_KILLED_DURING_LAUNCH)
	case launchFailed(end):
		return !ran && (suffered(fillAgentDisk) || suffered(killKeeper))
	case end.GetReason() == mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY:
		return t.does == overeats
	case strings.Contains(end.GetMessage(), "exit status was lost"):
		return suffered(killKeeper) && (!ran || t.does == exits)
	default:
		return ran && t.does == exits && (state == mesos.TaskState_TASK_FINISHED) == (t.code == 0) &&
			strings.HasSuffix(end.GetMessage(), fmt.Sprint("exited with status ", t.code))
	}
}

// wiped reports whether the task's agent lost its identity soon enough to explain what was seen. Each wipe ends one identity.
func (l *ledger) wiped(t *task) bool {
	return l.count(wipeAgent, t.host, time.Time{}, t.lastSeen()) > slices.Index(l.identities[t.host], t.agentID)
}

// lastSeen is when the task's end came, or else the last moment at which anything was asked of it.
func (t *task) lastSeen() time.Time {
	if len(t.ends) > 0 {
		return t.endSeen
	}
	last := t.app.tornDown.Add(grace)
	for _, c := range t.calls {
		if c.answered.After(last) {
			last = c.answered
		}
	}
	return last
}

// count is how many faults of a kind a node suffered within a period.
func (l *ledger) count(kind, node string, from, until time.Time) (n int) {
	for _, i := range l.incidents {
		if i.kind == kind && i.node == node && i.from.Before(until) && (i.until.IsZero() || i.until.After(from)) {
			n++
		}
	}
	return n
}
