package client

import (
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// Accept returns a call that applies operations to an offer. What they leave is not offered again for refuse.
func Accept(offer *mesos.Offer, refuse time.Duration, operations ...*mesos.Offer_Operation) *schedulerpb.Call {
	return &schedulerpb.Call{Type: schedulerpb.Call_ACCEPT.Enum(), Accept: &schedulerpb.Call_Accept{
		OfferIds: []*mesos.OfferID{offer.GetId()}, Operations: operations, Filters: filters(refuse),
	}}
}

// Launch returns an operation that starts tasks.
func Launch(tasks ...*mesos.TaskInfo) *mesos.Offer_Operation {
	return &mesos.Offer_Operation{Type: mesos.Offer_Operation_LAUNCH.Enum(), Launch: &mesos.Offer_Operation_Launch{TaskInfos: tasks}}
}

// LaunchGroup returns an operation that starts tasks together, under one executor.
func LaunchGroup(executor *mesos.ExecutorInfo, tasks ...*mesos.TaskInfo) *mesos.Offer_Operation {
	return &mesos.Offer_Operation{Type: mesos.Offer_Operation_LAUNCH_GROUP.Enum(), LaunchGroup: &mesos.Offer_Operation_LaunchGroup{
		Executor: executor, TaskGroup: &mesos.TaskGroupInfo{Tasks: tasks},
	}}
}

// Decline returns a call that hands offers back. Their resources are not offered again for refuse.
func Decline(refuse time.Duration, offers ...*mesos.Offer) *schedulerpb.Call {
	decline := &schedulerpb.Call_Decline{Filters: filters(refuse)}
	for _, offer := range offers {
		decline.OfferIds = append(decline.OfferIds, offer.GetId())
	}
	return &schedulerpb.Call{Type: schedulerpb.Call_DECLINE.Enum(), Decline: decline}
}

func filters(refuse time.Duration) *mesos.Filters {
	return &mesos.Filters{RefuseSeconds: new(refuse.Seconds())}
}

// Kill returns a call that ends a task by its own kill policy.
func Kill(taskID string) *schedulerpb.Call {
	return &schedulerpb.Call{Type: schedulerpb.Call_KILL.Enum(), Kill: &schedulerpb.Call_Kill{TaskId: &mesos.TaskID{Value: &taskID}}}
}

// Reconcile returns a call that asks for the state of the named tasks, or else of all that the masters know.
func Reconcile(taskIDs ...string) *schedulerpb.Call {
	reconcile := &schedulerpb.Call_Reconcile{}
	for _, id := range taskIDs {
		reconcile.Tasks = append(reconcile.Tasks, &schedulerpb.Call_Reconcile_Task{TaskId: &mesos.TaskID{Value: &id}})
	}
	return &schedulerpb.Call{Type: schedulerpb.Call_RECONCILE.Enum(), Reconcile: reconcile}
}

// Suppress returns a call that stops offers.
func Suppress() *schedulerpb.Call { return &schedulerpb.Call{Type: schedulerpb.Call_SUPPRESS.Enum()} }

// Revive returns a call that resumes offers and clears the framework's filters.
func Revive() *schedulerpb.Call { return &schedulerpb.Call{Type: schedulerpb.Call_REVIVE.Enum()} }

// Acknowledge returns the call that acknowledges a status, which must have a UUID.
func Acknowledge(status *mesos.TaskStatus) *schedulerpb.Call {
	return &schedulerpb.Call{Type: schedulerpb.Call_ACKNOWLEDGE.Enum(), Acknowledge: &schedulerpb.Call_Acknowledge{
		AgentId: status.GetAgentId(), TaskId: status.GetTaskId(), Uuid: status.GetUuid(),
	}}
}

// acknowledgement returns the call that an event is owed, or nil.
func acknowledgement(event *schedulerpb.Event) *schedulerpb.Call {
	if status := event.GetUpdate().GetStatus(); len(status.GetUuid()) > 0 {
		return Acknowledge(status)
	}
	status := event.GetUpdateOperationStatus().GetStatus()
	if status.GetUuid() == nil {
		return nil
	}
	return &schedulerpb.Call{
		Type: schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
		AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
			AgentId: status.GetAgentId(), OperationId: status.GetOperationId(), Uuid: status.GetUuid().GetValue(),
		},
	}
}
