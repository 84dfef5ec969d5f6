package core

import (
	"time"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/mesos"
)

const releaseRetry = 5 * time.Second

// step takes a unit towards what is wanted of it, acting only on what is
// durable. Recovery is this same loop, run on what the journal holds.
func (c *Core) step(u *unit) {
	// A hard stop must land even if the journal cannot be written.
	if !c.durable(u.barrier) && (!u.app.record.HardStopped || u.phase != running) {
		return
	}
	switch u.phase {
	case waiting:
		c.stepWaiting(u)
	case preparing:
		if (u.stop() != nil || c.lostExecutor(u)) && !u.progress.Started && !u.cancelled {
			u.cancelled = true
			c.emit(CancelPrepare{u.Key})
		}
	case prepared:
		c.stepPrepared(u)
	case running:
		c.stepRunning(u)
	case swept:
		if !u.Kind.HasProcess() || !u.progress.Started || u.progress.Exit != nil {
			c.end(u)
		} else if !u.mainKilled {
			// An earlier run of the agent had asked for a start that came only now.
			c.sweep(u)
		}
	case ended:
		if (u.container == nil || len(u.container.members) == 0) && c.due(u, u.releaseAfter) {
			u.phase = releasing
			c.emit(Release{u.Spec, u.Kind.HasProcess() && u.progress.Started})
		}
	case released:
		if !u.open() || u.app.record.HardStopped {
			c.forget(u)
		}
	case starting, sweeping, releasing, forgotten:
	}
	if u.Kind == CustomExecutor {
		c.stopIfNeverUsed(u)
	}
}

func (c *Core) enter(u *unit, next phase) {
	u.phase = next
	c.touch(u)
}

// lostExecutor reports whether a member's container is over, which decides the member's end.
func (c *Core) lostExecutor(u *unit) bool {
	return !u.Kind.IsRoot() && (u.root == nil || u.root.progress.Ended)
}

func (c *Core) stepWaiting(u *unit) {
	resume := u.progress.Started && !u.progress.Rebooted
	switch {
	case c.lostExecutor(u):
		c.enter(u, swept)
	case !resume && u.stop() != nil && u.Kind == DefaultExecutor:
		c.enter(u, running)
	case u.Kind == CustomTask && u.progress.Rebooted:
		// Its executor's end decides.
	case !resume && (u.stop() != nil || u.progress.Rebooted):
		// An earlier run of the agent may have got further.
		c.sweep(u)
	case !resume && c.awaitsVolume(u):
	case u.Kind.IsRoot():
		u.phase = preparing
		c.emit(Prepare{Spec: u.Spec, Size: c.size(u), Resume: resume})
	case u.root.container.sizing.applied < u.sizeNeeded:
		u.root.container.awaitingSize = append(u.root.container.awaitingSize, u)
	default:
		u.phase = preparing
		c.emit(Prepare{Spec: u.Spec, Resume: resume})
	}
}

func (e Prepared) applyTo(c *Core) {
	u := c.units[e.Key]
	if u == nil || u.phase != preparing {
		return
	}
	if e.Network != nil {
		// After a crash, a network that is not in the journal is swept away.
		u.progress.Network, u.progress.Address = e.Network, e.Address
		c.commit(u)
	}
	if u.container != nil && e.Network != nil {
		c.whenDurable(func() { c.sized(u) })
	} else if u.container != nil {
		c.sized(u)
	}
	if u.progress.Started {
		c.enter(u, running)
		return
	}
	c.enter(u, prepared)
	if e.Failure != "" && !u.cancelled {
		c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_LAUNCH_FAILED, Detail: e.Failure}, 0)
	}
	c.markReady(u)
}

func (c *Core) markReady(u *unit) {
	if u.group == nil || u.ready {
		return
	}
	u.ready = true
	if u.group.unprepared--; u.group.unprepared == 0 {
		for _, member := range u.group.members {
			c.touch(member)
		}
	}
}

func (c *Core) stepPrepared(u *unit) {
	switch {
	case c.lostExecutor(u):
		c.enter(u, swept)
	case u.Kind == DefaultExecutor:
		u.progress.Started = u.stop() == nil
		c.note(u)
		c.enter(u, running)
	case u.stop() != nil:
		c.sweep(u)
	case u.group != nil && (u.group.unprepared > 0 || u.group.spoiled):
	case u.Kind == CustomTask:
		c.deliver(u)
	default:
		u.phase = starting
		c.emit(Start{u.Spec})
	}
}

func (e Started) applyTo(c *Core) {
	if u := c.units[e.Key]; u != nil {
		c.started(u, e.Pid)
	}
}

// started notes a unit's process. That needs no sync: the keeper remembers it
// until the end is durable, and the updates made here are the same each time.
func (c *Core) started(u *unit, pid int) {
	p := u.progress
	if p.Ended || p.Rebooted || !u.Kind.HasProcess() {
		return
	}
	if u.phase == starting {
		c.enter(u, running)
	}
	if p.Started {
		return
	}
	p.Started, p.Pid, p.StartedAt = true, uint32(pid), int64(c.now.Uptime)
	c.note(u)
	switch {
	case u.Kind == CustomExecutor:
		u.container.subscribeBy = c.now.Uptime + c.config.RegistrationTimeout
	case pid != 0:
		c.announceStart(u)
	}
	// At recovery, the journal may know less than the keeper.
	c.markReady(u)
	if u.root != u && !u.root.progress.Started {
		u.root.progress.Started = true
		c.note(u.root)
	}
	c.touch(u)
}

func (e Exited) applyTo(c *Core) {
	u := c.units[e.Key]
	if u == nil || u.progress.Ended || u.progress.Exit != nil {
		return
	}
	if e.StartFailure != "" && !u.progress.Started {
		if u.phase == starting {
			c.enter(u, prepared)
		}
		c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_LAUNCH_FAILED, Detail: e.StartFailure}, 0)
		return
	}
	c.started(u, e.Pid)
	u.progress.Exit = &recordpb.Exit{WaitStatus: e.WaitStatus}
	c.note(u)
	c.touch(u)
}

func (c *Core) stepRunning(u *unit) {
	if u.Kind == CustomTask {
		c.stepCustomTask(u)
		return
	}
	stop := u.stop()
	if u.Kind == DefaultExecutor {
		if len(u.container.members) == 0 {
			c.sweep(u)
		} else if stop == nil {
			c.resize(u)
		}
		return
	}
	switch {
	case u.progress.Exit != nil || (stop != nil && c.due(u, time.Duration(stop.Deadline))):
		c.sweep(u)
	case u.Kind == CustomExecutor:
		c.stepCustomExecutor(u)
	case stop != nil:
		c.terminate(u)
	default:
		c.startChecks(u)
	}
	// The completion time also cuts a grace short.
	if limit := u.Task().GetMaxCompletionTime(); limit != nil && u.phase == running &&
		c.due(u, time.Duration(u.progress.StartedAt)+limit.Duration()) {
		c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_MAX_COMPLETION_TIME}, 0)
	}
}

func (c *Core) terminate(u *unit) {
	if u.terminating || u.stop().Signalled {
		return
	}
	u.terminating = true
	c.emit(Terminate{u.Spec})
	if u.latest().GetStatus().GetState() != mesos.TaskState_TASK_KILLING {
		c.report(u, c.liveStatus(u, mesos.TaskState_TASK_KILLING))
	}
}

// The signal is recorded only once it is sent, so a crash may repeat it but never loses it.
func (e Terminated) applyTo(c *Core) {
	if u := c.units[e.Key]; u != nil && u.phase == running && u.terminating {
		u.stop().Signalled = true
		c.note(u)
	}
}

func (c *Core) sweep(u *unit) {
	// Sweeping would race with a change of limits, whose answer touches the unit.
	if box := u.container; box != nil && box.sizing.asked != box.sizing.applied {
		return
	}
	u.phase = sweeping
	u.mainKilled = u.Kind.HasProcess() && u.progress.Started && u.progress.Exit == nil
	c.emit(Sweep{u.Spec, u.mainKilled})
}

func (e Swept) applyTo(c *Core) {
	u := c.units[e.Key]
	if u == nil || u.phase != sweeping {
		return
	}
	u.usage = e
	c.enter(u, swept)
	if e.Limitation != nil && u.root != nil {
		c.limit(u.root, e.Limitation)
	}
	// A limitation ends a custom executor's task only when the executor is gone.
	if u.Kind == CustomTask && u.progress.Started && u.stop().GetCause() == recordpb.Stop_LIMITATION {
		u.phase = running
	}
}

func (e Released) applyTo(c *Core) {
	u := c.units[e.Key]
	if u == nil || u.phase != releasing {
		return
	}
	// The processes are gone, so a failure to tidy up does not hold back the end.
	c.queueUpdates(u)
	if e.Failed {
		u.releaseAfter = c.now.Uptime + releaseRetry
		c.enter(u, ended)
		return
	}
	c.enter(u, released)
	if root := u.root; root != nil && root != u {
		delete(root.container.members, u.Key)
		root.container.sizing.remove(u)
		c.touch(root)
	}
}
