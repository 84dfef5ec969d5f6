package leader

import (
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
)

// Notices are the updates that the leader makes itself. They have no uuid and are sent once.

func (l *Leader) reconcile(stream *Stream, call *schedulerpb.Call_Reconcile) {
	if len(call.Tasks) == 0 {
		stream.reconciliation = cursor{running: true}
		l.effects.Wake = append(l.effects.Wake, stream)
	}
	for _, task := range call.Tasks {
		l.enqueue(stream, item{about: reconciled, task: task.TaskId.GetValue(), node: task.AgentId.GetValue()})
	}
}

// outOfReach reports whether a task may still run on an unreachable agent.
func (l *Leader) outOfReach(task *fsm.Unit) bool {
	return !task.Ended() && l.state.Node(task.Node).Status == fsm.Unreachable
}

// overdueEnd returns a task's end if it is next and has not been sent yet. It goes
// before a notice of the same state, which a scheduler would take for the end, without its reason.
func (l *Leader) overdueEnd(stream *Stream, app *fsm.App, task *fsm.Unit) *schedulerpb.Event {
	if task == nil {
		return nil
	}
	if update, pending := stream.head(task); !pending || !update.State.Terminal() || stream.flightOf(task).sent != 0 {
		return nil
	}
	stream.flightOf(task).queued = true
	return l.nextUpdate(stream, app, task.ID, task)
}

// notice says what is true of a task now, which may be more than when it was queued.
func (l *Leader) notice(stream *Stream, app *fsm.App, about item, task *fsm.Unit) *schedulerpb.Event {
	known := task != nil && !stream.forgot(task)
	switch {
	case known && l.outOfReach(task) && about.about != returned:
		node := l.state.Node(task.Node)
		event := l.masterUpdate(app, task.ID, task.Node, mesos.TaskState_TASK_UNREACHABLE, mesos.TaskStatus_REASON_RECONCILIATION,
			"Reconciliation: Task is unreachable")
		status := event.Update.Status
		status.UnreachableTime = &mesos.TimeInfo{Nanoseconds: new(int64(node.Changed))}
		if about.about == unreachable {
			status.Reason, status.Message = mesos.TaskStatus_REASON_AGENT_REMOVED.Enum(), new("Agent "+node.Info.GetHostname()+" is unreachable")
		}
		return event
	case known && about.about == reconciled:
		return l.latestState(stream, app, task)
	case known && about.about == returned && !task.Ended() && !l.outOfReach(task):
		event := l.latestState(stream, app, task)
		event.Update.Status.Reason, event.Update.Status.Message = mesos.TaskStatus_REASON_AGENT_REREGISTERED.Enum(), new("Unreachable agent re-registered")
		return event
	case about.about == reconciled:
		return l.unknownTask(app, about.task, about.node)
	}
	return nil
}

// latestState gives the state that the scheduler has been told, or is about to be, so that order is kept.
func (l *Leader) latestState(stream *Stream, app *fsm.App, task *fsm.Unit) *schedulerpb.Event {
	update, pending := stream.head(task)
	if !pending {
		update = task.Latest
	}
	status := task.Status(update)
	status.Source, status.Reason = mesos.TaskStatus_SOURCE_MASTER.Enum(), mesos.TaskStatus_REASON_RECONCILIATION.Enum()
	status.Message, status.Timestamp, status.Data = new("Reconciliation: Latest task state"), new(mesos.Timestamp(l.now.Wall)), nil
	return statusUpdate(app, status)
}

func (l *Leader) unknownTask(app *fsm.App, task, nodeID string) *schedulerpb.Event {
	node := l.state.Node(nodeID)
	state, message := mesos.TaskState_TASK_UNKNOWN, "Task is unknown"
	switch {
	case l.mayBeAdopted(node):
		return nil
	case node == nil:
	case node.Status == fsm.Gone:
		state, message = mesos.TaskState_TASK_GONE_BY_OPERATOR, "Task is gone"
	default:
		state, message = mesos.TaskState_TASK_GONE, "Task is unknown to the agent"
	}
	return l.masterUpdate(app, task, nodeID, state, mesos.TaskStatus_REASON_RECONCILIATION, "Reconciliation: "+message)
}

// mayBeAdopted reports whether, after a restore, an agent may yet bring tasks that the state lacks. Nil is any agent.
func (l *Leader) mayBeAdopted(node *fsm.Node) bool {
	if node != nil {
		return node.Status != fsm.Gone && node.Last.Epoch < l.state.Epoch
	}
	return l.state.Epoch > 1 && l.now.Log < l.state.EpochBegan+l.config.AgentTimeout
}

func (l *Leader) masterUpdate(app *fsm.App, task, node string, state mesos.TaskState, reason mesos.TaskStatus_Reason, message string) *schedulerpb.Event {
	status := &mesos.TaskStatus{
		TaskId: &mesos.TaskID{Value: &task}, State: &state, Reason: &reason, Message: &message,
		Source: mesos.TaskStatus_SOURCE_MASTER.Enum(), Timestamp: new(mesos.Timestamp(l.now.Wall)),
	}
	if node != "" {
		status.AgentId = &mesos.AgentID{Value: &node}
	}
	return statusUpdate(app, status)
}

func operationUpdate(status *mesos.OperationStatus) *schedulerpb.Event {
	return &schedulerpb.Event{
		Type:                  schedulerpb.Event_UPDATE_OPERATION_STATUS.Enum(),
		UpdateOperationStatus: &schedulerpb.Event_UpdateOperationStatus{Status: status},
	}
}

func (l *Leader) reconcileOperations(stream *Stream, call *schedulerpb.Call_ReconcileOperations) {
	answer := func(status *mesos.OperationStatus) {
		l.enqueue(stream, item{event: operationUpdate(&mesos.OperationStatus{
			OperationId: status.OperationId, State: status.State, AgentId: status.AgentId, ConvertedResources: status.ConvertedResources,
		})})
	}
	if len(call.Operations) == 0 {
		for status := range l.state.Operations(stream.app) {
			answer(status)
		}
	}
	for _, op := range call.Operations {
		status := l.state.Operation(stream.app, op.OperationId.GetValue())
		if status == nil {
			status = &mesos.OperationStatus{OperationId: op.OperationId, AgentId: op.AgentId, State: mesos.OperationState_OPERATION_UNKNOWN.Enum()}
		}
		answer(status)
	}
}
