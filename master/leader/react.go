package leader

import (
	"slices"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/allocator"
)

// react brings the soft state into line with an entry, and tells those whom it concerns.
func (l *Leader) react(changes *fsm.Changes) {
	for i := range changes.Events {
		l.observe(&changes.Events[i])
		l.reactTo(&changes.Events[i])
	}
	slices.Sort(changes.Nodes)
	changes.Nodes = slices.Compact(changes.Nodes)
	for _, node := range changes.Nodes {
		l.refreshNode(node)
		if s := l.sessions[node]; s != nil {
			s.settled = false
			l.pushOrders(s)
		}
	}
}

func (l *Leader) reactTo(event *fsm.Event) {
	switch event.Kind {
	case fsm.Charged:
		l.allocator.Charge(event.App, event.Unit.Role, event.Unit.Resources)
	case fsm.Refunded:
		l.allocator.Refund(event.App, event.Unit.Role, event.Unit.Resources)
	case fsm.TaskUpdated:
		if stream := l.streamOf(event.App); stream != nil {
			l.queueUpdate(stream, event.Unit)
		}
	case fsm.UnitKilled:
		if s := l.sessions[event.Node]; s != nil {
			s.kills = append(s.kills, event.Unit.Kill)
		}
	case fsm.ExecutorEnded:
		l.tell(event.App, failure(event.Node, &mesos.ExecutorID{Value: new(event.Unit.ID)}, new(event.WaitStatus)))
	case fsm.OperationDone:
		l.tell(event.App, operationUpdate(event.Operation))
	case fsm.AppAdded:
		if app := l.state.App(event.App); app.Live() {
			l.addFramework(app)
		}
	case fsm.AppFinished:
		l.appFinished(event.App)
	case fsm.AppReleased:
		l.inGrace.Delete(event.App)
		l.effects.Released = append(l.effects.Released, event.App)
	case fsm.HardStopped:
		l.hardStopRecorded(event.Node, event.App)
	case fsm.NodeUnreachable, fsm.NodeReturned, fsm.NodeGone:
		l.nodeStatusChanged(event.Node, event.Kind)
	case fsm.RolesChanged:
		l.loadRoles()
	case fsm.AppUpdated, fsm.NodeAdded, fsm.UnitAdded:
	}
}

func (l *Leader) nodeStatusChanged(id string, change fsm.EventKind) {
	node := l.state.Node(id)
	l.log.Info("an agent is now "+node.Status.String(), "agent", id, "hostname", node.Info.GetHostname())
	about := returned
	if change != fsm.NodeReturned {
		about = unreachable
		lost := failure(id, nil, nil)
		for _, app := range l.frameworks.Keys() {
			l.tell(app, lost)
		}
		if s := l.sessions[id]; s != nil {
			l.dismiss(s, change == fsm.NodeGone)
		}
		if change == fsm.NodeGone {
			delete(l.heard, id)
		}
	}
	for unit := range l.state.UnitsOn(id, link.UnitKey{}) {
		if stream := l.streamOf(unit.App); stream != nil && !unit.IsExecutor && !unit.Ended() {
			l.enqueue(stream, item{about: about, task: unit.ID})
		}
	}
}

func failure(node string, executor *mesos.ExecutorID, status *int32) *schedulerpb.Event {
	return &schedulerpb.Event{
		Type:    schedulerpb.Event_FAILURE.Enum(),
		Failure: &schedulerpb.Event_Failure{AgentId: &mesos.AgentID{Value: &node}, ExecutorId: executor, Status: status},
	}
}

func (l *Leader) refreshNode(id string) {
	l.busy = true
	node := l.state.Node(id)
	if node.Status == fsm.Gone {
		l.allocator.RemoveAgent(id)
		return
	}
	l.allocator.SetAgent(allocator.Agent{
		ID: node.ID, Hostname: node.Info.GetHostname(), Attributes: node.Info.Attributes, Total: node.Total, Used: node.Used,
		Active: l.InTouch(id) && node.Status == fsm.Reachable && !node.Deactivated,
	})
}
