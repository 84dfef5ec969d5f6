package listing

import (
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/redact"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/leader"
)

var agentCapabilities = []*mesos.AgentInfo_Capability{
	{Type: mesos.AgentInfo_Capability_MULTI_ROLE.Enum()},
	{Type: mesos.AgentInfo_Capability_HIERARCHICAL_ROLE.Enum()},
	{Type: mesos.AgentInfo_Capability_RESERVATION_REFINEMENT.Enum()},
	{Type: mesos.AgentInfo_Capability_RESIZE_VOLUME.Enum()},
	{Type: mesos.AgentInfo_Capability_AGENT_OPERATION_FEEDBACK.Enum()},
	{Type: mesos.AgentInfo_Capability_AGENT_DRAINING.Enum()},
	{Type: mesos.AgentInfo_Capability_TASK_RESOURCE_LIMITS.Enum()},
}

func timeInfo(t fsm.WallTime) *mesos.TimeInfo {
	if t == 0 {
		return nil
	}
	return &mesos.TimeInfo{Nanoseconds: new(int64(t))}
}

// since returns a time only if it is later than the first.
func since(first, t fsm.WallTime) fsm.WallTime {
	if t == first {
		return 0
	}
	return t
}

func pidOf(node *fsm.Node) string { return "slave(1)@" + node.Address }

var noTraits fsmpb.TaskTraits

// traitsOf returns a message that must not be changed.
func traitsOf(task *fsm.Unit) *fsmpb.TaskTraits {
	if !task.HasTraits() {
		return &noTraits
	}
	traits := task.Traits()
	traits.HealthCheck = redact.HealthCheck(traits.HealthCheck)
	return traits
}

func executorInfo(executor *fsm.Unit) *mesos.ExecutorInfo {
	return redact.Executor(executor.ExecutorInfo(formatOf(executor.Role)))
}

func latestStatus(task *fsm.Unit) *mesos.TaskStatus {
	status := task.Status(task.Latest)
	status.Data = nil
	return status
}

func taskMessage(task *fsm.Unit, state mesos.TaskState, written *resources.ProtoCache) *mesos.Task {
	traits := traitsOf(task)
	message := &mesos.Task{
		Name: &task.Name, TaskId: &mesos.TaskID{Value: &task.ID}, FrameworkId: &mesos.FrameworkID{Value: &task.App},
		AgentId: &mesos.AgentID{Value: &task.Node}, State: &state, Resources: written.Proto(task.Resources, formatOf(task.Role)),
		Labels: traits.Labels, Discovery: traits.Discovery, Container: traits.Container, HealthCheck: traits.HealthCheck,
		KillPolicy: traits.KillPolicy, User: traits.User, Limits: traits.Limits,
	}
	if task.Membership != nil {
		message.ExecutorId = &mesos.ExecutorID{Value: &task.Membership.ExecutorID}
	}
	if task.Latest.State != mesos.TaskState_TASK_STAGING {
		message.Statuses = []*mesos.TaskStatus{latestStatus(task)}
	}
	return message
}

func bareFramework(app *fsm.App, connected bool) *masterpb.Response_GetFrameworks_Framework {
	message := &masterpb.Response_GetFrameworks_Framework{
		FrameworkInfo: app.Info, Active: &connected, Connected: &connected, Recovered: new(false),
		RegisteredTime: timeInfo(app.Registered), ReregisteredTime: timeInfo(since(app.Registered, app.Reregistered)),
	}
	if !app.Live() {
		message.UnregisteredTime = timeInfo(app.Finish.Wall)
	}
	return message
}

func (v *View) frameworkMessage(app *fsm.App) *masterpb.Response_GetFrameworks_Framework {
	message := bareFramework(app, v.Subscribed[app.ID])
	message.AllocatedResources, message.OfferedResources = v.heldBy(app).proto(&v.written.held), offered(v.offersTo[app.ID]).proto(&v.written.offered)
	for _, o := range v.offersTo[app.ID] {
		node := v.State.Node(o.Agent)
		message.Offers = append(message.Offers, &mesos.Offer{
			Id: &mesos.OfferID{Value: &o.ID}, FrameworkId: app.Info.Id, AgentId: node.Info.Id, Hostname: node.Info.Hostname,
			Resources: o.Resources.Proto(formatOf(o.Role)), Attributes: node.Info.Attributes,
			AllocationInfo: &mesos.Resource_AllocationInfo{Role: &o.Role},
		})
	}
	return message
}

func drainInfo(node *fsm.Node) *mesos.DrainInfo {
	if node.Drain == nil {
		return nil
	}
	state := mesos.DrainState_DRAINING
	if node.Units == 0 {
		state = mesos.DrainState_DRAINED
	}
	return &mesos.DrainInfo{State: &state, Config: node.Drain}
}

func bareAgent(node *fsm.Node, connected bool, written *resources.ProtoCache) *masterpb.Response_GetAgents_Agent {
	return &masterpb.Response_GetAgents_Agent{
		AgentInfo: node.Info, Active: new(connected && !node.Deactivated), Deactivated: &node.Deactivated,
		Version: new(version.Mesos), Pid: new(pidOf(node)),
		RegisteredTime: timeInfo(node.Registered), ReregisteredTime: timeInfo(since(node.Registered, node.Changed)),
		TotalResources: written.Proto(node.Total, formatOf("")), Capabilities: agentCapabilities, DrainInfo: drainInfo(node),
	}
}

func (v *View) agentMessage(node *fsm.Node) *masterpb.Response_GetAgents_Agent {
	message := bareAgent(node, v.InTouch[node.ID], &v.written.total)
	message.AllocatedResources, message.OfferedResources = v.heldOn(node), offered(v.offersOf[node.ID]).proto(&v.written.offered)
	return message
}

// Event makes an event of the operators' stream.
func Event(o *leader.Observation) *masterpb.Event {
	event := &masterpb.Event{Type: new(o.Type)}
	switch o.Type {
	case masterpb.Event_TASK_ADDED:
		event.TaskAdded = &masterpb.Event_TaskAdded{Task: taskMessage(o.Task, o.Task.Latest.State, &resources.ProtoCache{})}
	case masterpb.Event_TASK_UPDATED:
		status := latestStatus(o.Task)
		if o.Unreachable {
			status = &mesos.TaskStatus{
				TaskId: status.TaskId, AgentId: status.AgentId, ExecutorId: status.ExecutorId, State: mesos.TaskState_TASK_UNREACHABLE.Enum(),
				Source: mesos.TaskStatus_SOURCE_MASTER.Enum(), Reason: mesos.TaskStatus_REASON_AGENT_REMOVED.Enum(),
			}
		}
		event.TaskUpdated = &masterpb.Event_TaskUpdated{FrameworkId: &mesos.FrameworkID{Value: &o.Task.App}, Status: status, State: status.State}
	case masterpb.Event_FRAMEWORK_ADDED:
		event.FrameworkAdded = &masterpb.Event_FrameworkAdded{Framework: bareFramework(o.App, o.Connected)}
	case masterpb.Event_FRAMEWORK_UPDATED:
		event.FrameworkUpdated = &masterpb.Event_FrameworkUpdated{Framework: bareFramework(o.App, o.Connected)}
	case masterpb.Event_FRAMEWORK_REMOVED:
		event.FrameworkRemoved = &masterpb.Event_FrameworkRemoved{FrameworkInfo: o.App.Info}
	case masterpb.Event_AGENT_ADDED:
		event.AgentAdded = &masterpb.Event_AgentAdded{Agent: bareAgent(o.Node, o.Connected, &resources.ProtoCache{})}
	case masterpb.Event_AGENT_REMOVED:
		event.AgentRemoved = &masterpb.Event_AgentRemoved{AgentId: &mesos.AgentID{Value: &o.Node.ID}}
	default:
	}
	return event
}

// Operations answers GET_OPERATIONS. An operation is kept, as its status alone, until that is acknowledged.
func (v *View) Operations() *masterpb.Response_GetOperations {
	answer := &masterpb.Response_GetOperations{}
	for app := range v.liveApps() {
		for status := range v.State.Operations(app.ID) {
			answer.Operations = append(answer.Operations, &mesos.Operation{
				FrameworkId: app.Info.Id, AgentId: status.AgentId, Info: &mesos.Offer_Operation{Id: status.OperationId},
				LatestStatus: status, Statuses: []*mesos.OperationStatus{status}, Uuid: status.Uuid,
			})
		}
	}
	return answer
}
