package sim

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

const shutdownGrace = time.Second

// executor is a custom executor that keeps Mesos's rules. A nil one does nothing.
type executor struct {
	p *process
	// subscribedWith is the run of the agent that has its stream.
	subscribedWith *agent
	running        []*task
	hadTask, told  bool
	tasks          []*mesos.TaskInfo
	updates        []*executorpb.Call_Update
}

func newExecutor(p *process) *executor {
	e := &executor{p: p}
	e.subscribeSoon()
	return e
}

func (e *executor) subscribeSoon() {
	if e == nil || e.p.host.agent == nil {
		return
	}
	a := e.p.host.agent
	a.soon(a.w.between(ms, 100*ms), func() {
		e.subscribedWith = a
		e.call(&executorpb.Call{Type: executorpb.Call_SUBSCRIBE.Enum(), Subscribe: &executorpb.Call_Subscribe{
			UnacknowledgedTasks: e.tasks, UnacknowledgedUpdates: e.updates,
		}})
	})
}

func (e *executor) call(call *executorpb.Call) {
	a := e.subscribedWith
	if !e.p.mainAlive || a == nil {
		return
	}
	call.ExecutorId, call.FrameworkId = e.p.spec.Unit.GetExecutor().ExecutorId, e.p.spec.Framework.Id
	data, err := call.MarshalVT()
	a.w.must(err)
	sent := &executorpb.Call{}
	a.w.must(sent.UnmarshalVT(data))
	a.lastCall++
	a.calls[a.lastCall] = e
	a.post(core.ExecutorCall{ID: a.lastCall, Container: e.p.spec.Key, Call: sent})
}

func (e *executor) hear(event *executorpb.Event) {
	w := e.p.host.w
	if !e.p.mainAlive {
		return
	}
	w.note("%s hears %s", e.p.spec.Name(), event.GetType())
	switch event.GetType() {
	case executorpb.Event_LAUNCH:
		e.launch(event.Launch.Task)
	case executorpb.Event_KILL:
		t := w.tasks[event.Kill.TaskId.GetValue()]
		if !t.mayStop(false) {
			w.fail("P2: the executor of %s was told to kill it, and nobody asked for that", t.id)
		}
		e.end(t, mesos.TaskState_TASK_KILLED)
	case executorpb.Event_ACKNOWLEDGED:
		e.updates = slices.DeleteFunc(e.updates, func(u *executorpb.Call_Update) bool { return bytes.Equal(u.Status.Uuid, event.Acknowledged.Uuid) })
		e.tasks = slices.DeleteFunc(e.tasks, func(t *mesos.TaskInfo) bool { return t.TaskId.GetValue() == event.Acknowledged.TaskId.GetValue() })
	case executorpb.Event_SHUTDOWN:
		w.checkKill(e.p, false)
		if e.told = true; w.chance(0.7) {
			w.after(w.between(0, 50*ms), func() { e.p.exit(0) })
		}
	}
}

func (e *executor) launch(info *mesos.TaskInfo) {
	w, t := e.p.host.w, e.p.host.w.tasks[info.TaskId.GetValue()]
	w.checkStart(t, e.p)
	e.hadTask, e.running, e.tasks = true, append(e.running, t), append(e.tasks, info)
	e.update(t, mesos.TaskState_TASK_RUNNING)
	w.after(t.runsFor, func() {
		switch {
		case !e.p.mainAlive || !t.alive:
		case t.fate == exits && t.code == 0:
			e.end(t, mesos.TaskState_TASK_FINISHED)
		case t.fate == exits:
			e.p.exit(t.code << 8)
		case t.fate == outOfMemory:
			e.p.breakLimit(mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY)
			e.end(t, mesos.TaskState_TASK_FAILED)
		}
	})
}

func (e *executor) end(t *task, state mesos.TaskState) {
	if t.alive {
		t.alive, t.claimed = false, state
		e.running = slices.DeleteFunc(e.running, func(other *task) bool { return other == t })
		e.update(t, state)
	}
}

func (e *executor) update(t *task, state mesos.TaskState) {
	update := &executorpb.Call_Update{Status: &mesos.TaskStatus{
		TaskId: &mesos.TaskID{Value: &t.id}, State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(),
		Uuid: fmt.Appendf(nil, "%12s%4d", t.id, int32(state)),
	}}
	e.updates = append(e.updates, update)
	e.call(&executorpb.Call{Type: executorpb.Call_UPDATE.Enum(), Update: update})
}
