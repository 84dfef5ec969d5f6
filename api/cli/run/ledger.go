package run

import (
	"bytes"
	"slices"

	"github.com/reeve/reeve/api/mesos"
)

// ledger follows a job's tasks. It decides what an update means, and does no I/O.
type ledger struct {
	job *Job
	// next is the first copy that was never launched, and again has those whose launch came to nothing.
	next  int
	again []int
	// live has the tasks that were launched and have not ended.
	live             map[string]*task
	finished, failed int
	// blame is the end that decides the exit code.
	blame *mesos.TaskStatus
}

type task struct {
	id    string
	index int
	// known is set once the masters have shown that they have the task.
	known bool
	// doubted is set while a reconciliation of this launch is unanswered.
	doubted bool
	running bool
	latest  *mesos.TaskStatus
}

func (l *ledger) total() int   { return l.job.options.Count * len(l.job.tasks) }
func (l *ledger) waiting() int { return l.job.options.Count - l.next + len(l.again) }
func (l *ledger) done() bool   { return l.finished+l.failed == l.total() }

func (l *ledger) ids(index int) []string {
	ids := make([]string, len(l.job.tasks))
	for i, info := range l.job.tasks {
		ids[i] = l.job.numbered(info.GetTaskId().GetValue(), index)
	}
	return ids
}

// launch books a waiting copy, and returns its index.
func (l *ledger) launch() (index int) {
	if len(l.again) > 0 {
		index, l.again = l.again[0], l.again[1:]
	} else {
		index, l.next = l.next, l.next+1
	}
	for _, id := range l.ids(index) {
		l.live[id] = &task{id: id, index: index}
	}
	return index
}

// doubt returns the tasks to reconcile after a change of leader.
func (l *ledger) doubt() []string {
	ids := make([]string, 0, len(l.live))
	for id, t := range l.live {
		t.doubted, ids = true, append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

// observe returns the task if the update is news of it. A launch that certainly
// started nothing is not news: its copy waits for another offer.
func (l *ledger) observe(status *mesos.TaskStatus) *task {
	t := l.live[status.GetTaskId().GetValue()]
	if t == nil || len(status.Uuid) > 0 && bytes.Equal(status.Uuid, t.latest.GetUuid()) {
		return nil
	}
	state, isAnswer := status.GetState(), status.GetReason() == mesos.TaskStatus_REASON_RECONCILIATION
	absent := isAnswer && (state == mesos.TaskState_TASK_UNKNOWN || state == mesos.TaskState_TASK_GONE)
	dropped := state == mesos.TaskState_TASK_DROPPED && status.GetSource() == mesos.TaskStatus_SOURCE_MASTER
	switch {
	case absent && !t.doubted:
		// It answers a question about an earlier launch of this copy.
		return nil
	case (absent || dropped) && !slices.ContainsFunc(l.ids(t.index), l.wasKnown):
		for _, id := range l.ids(t.index) {
			delete(l.live, id)
		}
		l.again = append(l.again, t.index)
		return nil
	case isAnswer && !absent && state != mesos.TaskState_TASK_GONE_BY_OPERATOR:
		// The update that this sums up is redelivered, with its true reason and message.
		t.known, t.doubted = true, false
		return nil
	}
	t.known, t.latest = true, status
	if absent || state.Terminal() {
		l.end(t)
	}
	return t
}

func (l *ledger) wasKnown(id string) bool { return l.live[id] == nil || l.live[id].known }

func (l *ledger) end(t *task) {
	delete(l.live, t.id)
	if t.latest.GetState() == mesos.TaskState_TASK_FINISHED {
		l.finished++
		return
	}
	l.failed++
	// A task that was killed with its group is not the cause.
	if l.blame == nil || l.blame.GetState() == mesos.TaskState_TASK_KILLED && t.latest.GetState() != mesos.TaskState_TASK_KILLED {
		l.blame = t.latest
	}
}
