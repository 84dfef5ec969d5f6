package core

import (
	"fmt"
	"time"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// defaultGrace is between SIGTERM and SIGKILL, for a task with no kill policy.
const defaultGrace = 3 * time.Second

// requestStop records why a unit must end. The first cause stands, unless a
// limitation follows it, and the deadline only ever comes forward.
func (c *Core) requestStop(u *unit, why *recordpb.Stop, grace time.Duration) {
	p, deadline := u.progress, int64(c.now.Uptime+grace)
	overrides := why.Cause == recordpb.Stop_LIMITATION && p.Stop.GetCause() != recordpb.Stop_LIMITATION &&
		p.Stop.GetCause() != recordpb.Stop_EXECUTOR_ENDED
	// What happens after a process has exited is not why it did.
	if p.Ended || (p.Exit != nil && !overrides) {
		return
	}
	switch {
	case p.Stop == nil || overrides:
		p.Stop = &recordpb.Stop{Cause: why.Cause, Detail: why.Detail, Reason: why.Reason, Resources: why.Resources, Deadline: deadline}
	case deadline < p.Stop.Deadline:
		p.Stop.Deadline = deadline
	default:
		return
	}
	p.Stop.OwnGrace = p.Stop.OwnGrace || why.OwnGrace
	u.killToldOn = 0
	c.commit(u)
	c.touch(u)
	if u.group != nil && !p.Started {
		u.group.spoiled = true
	}
	if u.Kind == DefaultExecutor {
		for _, member := range inKeyOrder(u.container.members) {
			c.requestStop(member, why, min(grace, c.grace(member)))
		}
	}
}

// grace is the time that a unit's own policy gives it to end.
func (c *Core) grace(u *unit) time.Duration {
	if u.container == nil {
		if period := u.Task().GetKillPolicy().GetGracePeriod(); period != nil {
			return period.Duration()
		}
		return defaultGrace
	}
	grace := c.config.ShutdownGrace
	if period := u.Unit.GetExecutor().GetShutdownGracePeriod(); period != nil {
		grace = period.Duration()
	}
	for _, member := range u.container.members {
		if u.Kind == DefaultExecutor || member.Task().GetKillPolicy().GetGracePeriod() != nil {
			grace = max(grace, c.grace(member))
		}
	}
	return grace
}

var killCauses = map[link.Kill_Cause]recordpb.Stop_Cause{
	link.Kill_SCHEDULER:    recordpb.Stop_KILLED,
	link.Kill_DRAIN:        recordpb.Stop_DRAINED,
	link.Kill_UNKNOWN_UNIT: recordpb.Stop_UNKNOWN_TO_MASTERS,
}

func (c *Core) kill(u *unit, order *link.Kill) {
	if order.Revision > u.progress.KillRevision {
		u.relist(func() { u.progress.KillRevision = order.Revision })
		c.note(u)
	} else if u.stop() != nil {
		return
	}
	grace := c.grace(u)
	if order.GraceNanos != nil {
		grace = time.Duration(order.GetGraceNanos())
	}
	if order.MaxGraceNanos != nil {
		grace = min(grace, time.Duration(order.GetMaxGraceNanos()))
	}
	why := &recordpb.Stop{Cause: killCauses[order.Cause], OwnGrace: order.GraceNanos != nil || grace != c.grace(u)}
	c.requestStop(u, why, min(max(grace, 0), mesos.MaxDuration))
}

// finish stops a finished app: by its tasks' kill policies, or at once if hard.
func (c *Core) finish(a *app, hard bool) {
	if a.record.HardStopped || (a.record.Finished && !hard) {
		return
	}
	a.record.Finished, a.record.HardStopped = true, hard
	c.save(appPrefix+a.id, a.record)
	if hard {
		c.notice("hard stop of framework %s: %d tasks and executors, %d log uploads", a.id, len(a.units), a.uploads.count)
		c.dropUploads(a)
	}
	for _, u := range inKeyOrder(a.units) {
		c.stopWithApp(u)
		c.touch(u)
	}
	c.forgetIfEmpty(a)
}

func (c *Core) stopWithApp(u *unit) {
	why := &recordpb.Stop{Cause: recordpb.Stop_APP_FINISHED}
	switch {
	case u.app.record.HardStopped:
		c.requestStop(u, why, 0)
	// The executor's shutdown covers the tasks that it has.
	case u.Kind == CustomTask && u.progress.Started:
	// A grace that is already running is the task's own.
	case u.stop() == nil:
		c.requestStop(u, why, c.grace(u))
	}
}

func (e Limited) applyTo(c *Core) {
	if root := c.units[e.Container]; root != nil && root.Kind.IsRoot() {
		c.limit(root, &e.Limitation)
	}
}

// limit gives one limitation to all that still runs in a container.
func (c *Core) limit(root *unit, limitation *Limitation) {
	why := root.stop()
	if why.GetCause() != recordpb.Stop_LIMITATION {
		why = &recordpb.Stop{Cause: recordpb.Stop_LIMITATION, Detail: limitation.Message, Reason: int32(limitation.Reason), Resources: limitation.Resources}
	}
	c.requestStop(root, why, 0)
	if root.Kind == CustomExecutor {
		for _, member := range inKeyOrder(root.container.members) {
			c.requestStop(member, why, 0)
		}
	}
}

// stopSiblings ends a group after one of its tasks ended badly. A custom
// executor that has the group decides that for itself.
func (c *Core) stopSiblings(u *unit, state mesos.TaskState) {
	if u.group == nil || u.group.ending || state == mesos.TaskState_TASK_FINISHED ||
		(u.Kind == CustomTask && u.progress.Started) || c.lostExecutor(u) {
		return
	}
	u.group.ending = true
	why := &recordpb.Stop{Cause: recordpb.Stop_SIBLING_ENDED, Detail: fmt.Sprintf("task '%s' of its group ended with %s", u.Name(), state)}
	for _, member := range u.group.members {
		if member.stop() == nil {
			c.requestStop(member, why, c.grace(member))
		}
	}
}

// fenceIfCutOff stops everything once no leader has been heard for too long.
func (c *Core) fenceIfCutOff() {
	s := &c.session
	if c.config.FenceAfter == 0 || s.fenced || c.now.Uptime < s.lastHeard+c.config.FenceAfter {
		return
	}
	s.fenced = true
	why := &recordpb.Stop{Cause: recordpb.Stop_FENCED, Detail: c.config.FenceAfter.String()}
	c.emit(Notice{Warning: true, Text: "no leader heard for " + why.Detail + " (--fence-after): stopping all tasks"})
	for _, u := range inKeyOrder(c.units) {
		// Replacements may be starting, so a long kill policy is not honoured.
		c.requestStop(u, why, min(c.grace(u), defaultGrace))
	}
}
