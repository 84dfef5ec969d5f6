package core

import (
	"bytes"
	"fmt"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

// CallID names one call, and for a SUBSCRIBE its stream. It is never zero.
type CallID uint64

// ExecutorCall is a SUBSCRIBE, UPDATE or MESSAGE whose form and caller have
// been checked. It gets one Answer, and the core keeps the call.
type ExecutorCall struct {
	ID        CallID
	Container link.UnitKey
	Call      *executorpb.Call
}

// StreamClosed says that an executor hung up.
type StreamClosed struct {
	Container link.UnitKey
	Stream    CallID
}

const maxStatusBytes = 1 << 20

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", view.ErrInvalid, fmt.Sprintf(format, args...))
}

func (c *Core) executor(app, id string) *unit {
	if a := c.apps[app]; a != nil && a.executors[id] != nil && !a.executors[id].progress.Ended {
		return a.executors[id]
	}
	return nil
}

func (e ExecutorCall) applyTo(c *Core) {
	if err := c.takeCall(e); err == nil && e.Call.GetType() == executorpb.Call_UPDATE {
		c.whenDurable(func() { c.emit(Answer{Call: e.ID}) })
	} else {
		c.emit(Answer{e.ID, err})
	}
}

func (c *Core) takeCall(e ExecutorCall) error {
	root, call := c.units[e.Container], e.Call
	switch {
	case root == nil || root.Kind != CustomExecutor || root.progress.Ended:
		return invalid("the executor has ended")
	case call.GetType() == executorpb.Call_SUBSCRIBE:
		c.subscribe(root, e.ID, call.GetSubscribe())
	case !root.container.subscribed:
		return view.ErrNotSubscribed
	case call.GetType() == executorpb.Call_UPDATE:
		return c.takeUpdate(root, call.GetUpdate().GetStatus())
	case call.GetType() == executorpb.Call_MESSAGE && c.session.registered:
		message := &link.ExecutorMessage{App: root.App, ExecutorId: root.Name(), Data: call.GetMessage().GetData()}
		c.send(&link.Up{Body: &link.Up_ExecutorMessage{ExecutorMessage: message}})
	}
	return nil
}

func (c *Core) subscribe(root *unit, stream CallID, call *executorpb.Call_Subscribe) {
	box := root.container
	c.closeStream(root)
	box.stream, box.subscribed = stream, true
	c.tell(root, &executorpb.Event{Type: executorpb.Event_SUBSCRIBED.Enum(), Subscribed: &executorpb.Event_Subscribed{
		ExecutorInfo:  root.Unit.GetExecutor(),
		FrameworkInfo: root.app.record.Framework,
		AgentInfo:     c.config.Info,
		ContainerId:   root.ContainerID(),
	}})
	c.replay(root, call.GetUnacknowledgedUpdates())

	received := map[string]bool{}
	for _, task := range call.GetUnacknowledgedTasks() {
		received[task.GetTaskId().GetValue()] = true
	}
	for _, u := range inKeyOrder(box.members) {
		p := u.progress
		if u.delivery == delivered && p.ExecutorUuid == nil && !received[u.Name()] && !p.Ended && p.Stop.GetCause() != recordpb.Stop_LIMITATION {
			// The launch was lost with an earlier stream. As in Mesos, it is not sent again.
			p.Stop, p.Started = nil, false
			c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_NOT_RECEIVED}, 0)
		}
		c.touch(u)
	}
	c.touch(root)
}

// replay takes the updates that an executor has no acknowledgement for. Those
// of a task up to the last one journalled need only the acknowledgement.
func (c *Core) replay(root *unit, updates []*executorpb.Call_Update) {
	takenThrough := map[*unit]int{}
	for i, update := range updates {
		if u := root.container.tasksByID[update.Status.GetTaskId().GetValue()]; u != nil && bytes.Equal(u.progress.ExecutorUuid, update.Status.Uuid) {
			takenThrough[u] = i + 1
		}
	}
	for i, update := range updates {
		if i < takenThrough[root.container.tasksByID[update.Status.GetTaskId().GetValue()]] {
			c.acknowledge(root, update.Status)
		} else {
			// One that is refused stays unacknowledged.
			_ = c.takeUpdate(root, update.Status)
		}
	}
}

func (c *Core) takeUpdate(root *unit, status *mesos.TaskStatus) error {
	switch state := status.GetState(); {
	case len(status.GetUuid()) == 0:
		return invalid("the update has no uuid")
	case state == mesos.TaskState_TASK_STAGING, state == mesos.TaskState_TASK_UNREACHABLE, state == mesos.TaskState_TASK_UNKNOWN:
		return invalid("an executor may not report %s", state)
	case status.SizeVT() > maxStatusBytes:
		return invalid("the status has %d bytes, and the limit is %d", status.SizeVT(), maxStatusBytes)
	}
	u := root.container.tasksByID[status.GetTaskId().GetValue()]
	// A repeat, or an update after the task's end, is acknowledged and changes nothing.
	if u != nil && u.progress.Started && !u.progress.Ended && u.progress.ClaimedEnd == nil && !bytes.Equal(u.progress.ExecutorUuid, status.Uuid) {
		p := u.progress
		if status.GetState().Terminal() {
			p.ClaimedEnd = status
			c.commit(u)
		} else if u.backlogged() {
			return fmt.Errorf("task %q has too many updates that the masters have not taken; try again", u.Name())
		} else {
			c.report(u, status)
		}
		p.ExecutorUuid = status.Uuid
	}
	c.acknowledge(root, status)
	return nil
}

func (u *unit) backlogged() bool {
	size := 0
	for _, update := range u.progress.Updates {
		size += update.SizeVT()
	}
	return len(u.progress.Updates) >= maxUncommitted || size > 4*maxStatusBytes
}

func (c *Core) acknowledge(root *unit, status *mesos.TaskStatus) {
	acknowledged := &executorpb.Event_Acknowledged{TaskId: status.TaskId, Uuid: status.Uuid}
	c.whenDurable(func() {
		c.tell(root, &executorpb.Event{Type: executorpb.Event_ACKNOWLEDGED.Enum(), Acknowledged: acknowledged})
	})
}

func (c *Core) tell(root *unit, event *executorpb.Event) {
	if stream := root.container.stream; stream != 0 {
		c.emit(Tell{stream, event})
	}
}

func (c *Core) closeStream(root *unit) {
	if box := root.container; box.stream != 0 {
		c.emit(CloseStream{box.stream})
		box.stream = 0
	}
}

func (e StreamClosed) applyTo(c *Core) {
	if root := c.units[e.Container]; root != nil && root.container != nil && root.container.stream == e.Stream {
		root.container.stream = 0
	}
}

func (c *Core) messageExecutor(message *link.ExecutorMessage) {
	if root := c.executor(message.App, message.ExecutorId); root != nil {
		data := append([]byte{}, message.Data...)
		c.tell(root, &executorpb.Event{Type: executorpb.Event_MESSAGE.Enum(), Message: &executorpb.Event_Message{Data: data}})
	}
}
