package core

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// evidence is all that bears on how a task ended.
type evidence struct {
	kind    Kind
	started bool
	// stop is the task's recorded cause. A limitation found in the container's
	// counters has replaced any other by now.
	stop *recordpb.Stop
	exit *recordpb.Exit
	// claimed is the end that a custom executor reported.
	claimed *mesos.TaskStatus
	// executor is the progress of the task's executor, if that has ended.
	executor *recordpb.Progress
}

// verdict decides how a task ended. Every terminal update comes from here.
// Causes are read before the exit status, which only shows their effect.
func verdict(e evidence) *mesos.TaskStatus {
	stop := cmp.Or(e.stop, e.executor.GetStop())
	status := endUnder(stop, e)
	// As in Mesos, a drain replaces any other reason for a kill, a custom executor's too.
	if stop.GetCause() == recordpb.Stop_DRAINED && status.GetState() == mesos.TaskState_TASK_KILLED {
		status.Reason = mesos.TaskStatus_REASON_AGENT_DRAINING.Enum()
	}
	return status
}

func endUnder(stop *recordpb.Stop, e evidence) *mesos.TaskStatus {
	if stop.GetCause() == recordpb.Stop_LIMITATION {
		status := byAgent(mesos.TaskState_TASK_FAILED, mesos.TaskStatus_Reason(stop.Reason), stop.Detail)
		status.Limitation = &mesos.TaskResourceLimitation{Resources: stop.Resources}
		return status
	}
	if e.claimed != nil {
		return e.claimed
	}
	if stop != nil {
		if status := endedByAgent(stop); status != nil {
			return status
		}
	}
	switch {
	case e.kind == CustomTask && e.stop == nil:
		return byAgent(mesos.TaskState_TASK_FAILED, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED,
			"Executor terminated: it "+describeExit(e.executor.GetExit()))
	case !e.started:
		status := byAgent(mesos.TaskState_TASK_KILLED, mesos.TaskStatus_REASON_TASK_KILLED_DURING_LAUNCH, "Killed before delivery to the executor")
		if stop.GetCause() == recordpb.Stop_SIBLING_ENDED {
			status.Message = new(status.GetMessage() + ": " + stop.Detail)
		}
		return status
	case e.kind == CustomTask:
		return byAgent(mesos.TaskState_TASK_KILLED, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, "Executor terminated while the task was being killed")
	}
	return commandEnd(stop, e.exit)
}

// endedByAgent is nil for a cause that leaves the task's own end to speak.
func endedByAgent(stop *recordpb.Stop) *mesos.TaskStatus {
	switch stop.Cause {
	case recordpb.Stop_LAUNCH_FAILED:
		return byAgent(mesos.TaskState_TASK_FAILED, mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED, "Failed to launch container: "+stop.Detail)
	case recordpb.Stop_REBOOTED:
		return byAgent(mesos.TaskState_TASK_GONE, mesos.TaskStatus_REASON_AGENT_RESTARTED, "The agent's host restarted")
	case recordpb.Stop_FENCED:
		return byAgent(mesos.TaskState_TASK_GONE, mesos.TaskStatus_REASON_AGENT_DISCONNECTED,
			"Stopped because the agent heard from no leader for "+stop.Detail+" (--fence-after)")
	case recordpb.Stop_EXECUTOR_ENDED:
		return byAgent(mesos.TaskState_TASK_DROPPED, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, "The executor ended before the task reached it")
	case recordpb.Stop_REGISTRATION_TIMEOUT:
		return byAgent(mesos.TaskState_TASK_FAILED, mesos.TaskStatus_REASON_EXECUTOR_REGISTRATION_TIMEOUT, "Executor did not register within "+stop.Detail)
	case recordpb.Stop_REREGISTRATION_TIMEOUT:
		return byAgent(mesos.TaskState_TASK_GONE, mesos.TaskStatus_REASON_EXECUTOR_REREGISTRATION_TIMEOUT, "Executor did not reregister within "+stop.Detail)
	case recordpb.Stop_NOT_RECEIVED:
		return byAgent(mesos.TaskState_TASK_DROPPED, mesos.TaskStatus_REASON_AGENT_RESTARTED, "The executor resubscribed without having received the task")
	default:
		return nil
	}
}

// commandEnd is the end of a task whose process ran, as a built-in executor reports it.
func commandEnd(stop *recordpb.Stop, exit *recordpb.Exit) *mesos.TaskStatus {
	state, message := mesos.TaskState_TASK_KILLED, "Command "+describeExit(exit)
	status := &mesos.TaskStatus{State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(), Message: &message}
	if stop == nil {
		if state = mesos.TaskState_TASK_FAILED; exit.GetWaitStatus() == 0 {
			state = mesos.TaskState_TASK_FINISHED
		}
		if exit.GetWaitStatus() == LostStatus {
			status.Source, status.Reason = mesos.TaskStatus_SOURCE_AGENT.Enum(), mesos.TaskStatus_REASON_EXECUTOR_TERMINATED.Enum()
		}
		return status
	}
	switch stop.Cause {
	case recordpb.Stop_MAX_COMPLETION_TIME:
		state, status.Reason = mesos.TaskState_TASK_FAILED, mesos.TaskStatus_REASON_MAX_COMPLETION_TIME_REACHED.Enum()
	case recordpb.Stop_APP_FINISHED:
		status.Reason = mesos.TaskStatus_REASON_FRAMEWORK_REMOVED.Enum()
	case recordpb.Stop_UNKNOWN_TO_MASTERS:
		status.Reason = mesos.TaskStatus_REASON_TASK_UNKNOWN.Enum()
	case recordpb.Stop_UNHEALTHY:
		status.Healthy = new(false)
		message += "; killed because " + stop.Detail
	case recordpb.Stop_SIBLING_ENDED:
		message += "; killed because " + stop.Detail
	default:
	}
	return status
}

func byAgent(state mesos.TaskState, reason mesos.TaskStatus_Reason, message string) *mesos.TaskStatus {
	return &mesos.TaskStatus{State: &state, Source: mesos.TaskStatus_SOURCE_AGENT.Enum(), Reason: &reason, Message: &message}
}

func describeExit(exit *recordpb.Exit) string {
	if exit == nil || exit.WaitStatus == LostStatus {
		return "ended, but its exit status was lost"
	}
	if signal := exit.WaitStatus & 0x7f; signal != 0 {
		name := syscall.Signal(signal).String()
		return "terminated with signal " + strings.ToUpper(name[:1]) + name[1:]
	}
	return fmt.Sprintf("exited with status %d", exit.WaitStatus>>8&0xff)
}

// end records a swept unit's end. It is reported once it is durable and the unit is released.
func (c *Core) end(u *unit) {
	p := u.progress
	update := &link.Update{PeakMemoryBytes: u.usage.PeakMemoryBytes, CpuNanos: u.usage.CPUNanos}
	if u.container != nil {
		update.ExecutorEnd = &link.ExecutorEnd{WaitStatus: executorStatus(u)}
		c.closeStream(u)
		c.touchMembers(u)
	} else {
		found := evidence{kind: u.Kind, started: p.Started, stop: p.Stop, exit: p.Exit, claimed: p.ClaimedEnd}
		if u.root != nil && u.root != u && u.root.progress.Ended {
			found.executor = u.root.progress
		}
		update.Status = verdict(found)
	}
	c.addUpdate(u, update, c.nextNumber(u), c.sync())
	p.Ended, p.ClaimedEnd, u.checks = true, nil, nil
	u.phase = ended
	c.commit(u)
	if u.Kind.HasProcess() && p.Started {
		c.addUpload(u)
	}
	if update.Status != nil {
		c.emit(Finished{u.App, update.Status})
		c.stopSiblings(u, update.Status.GetState())
	}
}

func executorStatus(u *unit) int32 {
	switch {
	case u.progress.Exit != nil:
		return u.progress.Exit.WaitStatus
	case u.Kind == DefaultExecutor && u.progress.Started && u.stop().GetCause() != recordpb.Stop_LIMITATION:
		return 0
	default:
		return LostStatus
	}
}
