package core

import (
	"slices"
	"time"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/duration"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

// delivery is how far a custom executor's task has got on its way there.
type delivery uint8

const (
	// journalling means that the task is being recorded as delivered. Zero is before that.
	journalling delivery = iota + 1
	delivered
)

// deliver hands a prepared task, with the rest of its group, to its executor.
// That is recorded first, so that no crash makes it happen twice.
func (c *Core) deliver(u *unit) {
	root, members := u.root, u.group.members
	if root.container.stream == 0 || !root.accepting() || slices.ContainsFunc(members, func(m *unit) bool { return m.phase != prepared }) {
		return
	}
	tasks := make([]*mesos.TaskInfo, len(members))
	for i, member := range members {
		tasks[i] = member.Task()
		member.progress.Started, member.phase, member.delivery = true, running, journalling
		c.commit(member)
	}
	root.progress.HadTask = true
	c.note(root)
	event := &executorpb.Event{Type: executorpb.Event_LAUNCH.Enum(), Launch: &executorpb.Event_Launch{Task: tasks[0]}}
	if !u.group.key.IsZero() {
		event = &executorpb.Event{Type: executorpb.Event_LAUNCH_GROUP.Enum(), LaunchGroup: &executorpb.Event_LaunchGroup{TaskGroup: &mesos.TaskGroupInfo{Tasks: tasks}}}
	}
	c.whenDurable(func() {
		for _, member := range members {
			member.delivery = delivered
		}
		c.tell(root, event)
	})
}

func (c *Core) stepCustomTask(u *unit) {
	stop := u.stop()
	switch {
	case c.lostExecutor(u):
		c.enter(u, swept)
	case stop.GetCause() == recordpb.Stop_LIMITATION:
		// The executor's end is on its way.
	case u.progress.ClaimedEnd != nil || !u.progress.Started:
		c.sweep(u)
	case stop != nil && u.delivery == delivered && u.killToldOn != u.root.container.stream:
		u.killToldOn = u.root.container.stream
		left := max(time.Duration(stop.Deadline)-c.now.Uptime, 0)
		kill := &executorpb.Event_Kill{TaskId: u.Task().GetTaskId()}
		if stop.OwnGrace {
			kill.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(left))}}
		}
		c.tell(u.root, &executorpb.Event{Type: executorpb.Event_KILL.Enum(), Kill: kill})
	}
}

func (c *Core) stepCustomExecutor(root *unit) {
	box := root.container
	if root.stop() != nil {
		if box.shutdownToldOn != box.stream {
			box.shutdownToldOn = box.stream
			c.tell(root, &executorpb.Event{Type: executorpb.Event_SHUTDOWN.Enum()})
		}
		return
	}
	c.resize(root)
	if box.subscribed || !c.due(root, box.subscribeBy) {
		return
	}
	why := &recordpb.Stop{Cause: recordpb.Stop_REGISTRATION_TIMEOUT, Detail: duration.FormatMesos(c.config.RegistrationTimeout)}
	if box.resumed && root.progress.HadTask {
		why = &recordpb.Stop{Cause: recordpb.Stop_REREGISTRATION_TIMEOUT, Detail: duration.FormatMesos(c.config.ReregistrationTimeout)}
	}
	c.requestStop(root, why, 0)
}

// stopIfNeverUsed ends an executor whose tasks were all killed before it got one, since it would wait for ever.
func (c *Core) stopIfNeverUsed(root *unit) {
	if !root.progress.HadTask && len(root.container.members) == 0 && root.accepting() {
		c.requestStop(root, &recordpb.Stop{Cause: recordpb.Stop_EXECUTOR_IDLE}, 0)
	}
}
