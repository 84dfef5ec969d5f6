package leader

import (
	"errors"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/allocator"
)

// Caller is who makes a scheduler's call, and for which subscription.
type Caller struct {
	Principal access.Principal
	App       string
	StreamID  string
}

// Framework returns the info of the caller's framework, or why it may make no call.
func (l *Leader) Framework(caller Caller) (*mesos.FrameworkInfo, error) {
	if _, err := l.authorize(caller); err != nil {
		return nil, err
	}
	return l.state.App(caller.App).Info, nil
}

func (l *Leader) authorize(caller Caller) (*framework, error) {
	f, live := l.frameworks.Get(caller.App)
	switch {
	case !live && l.state.Finished(caller.App):
		return nil, refuse(BadCall, "Framework cannot be found: it has been removed")
	case !live:
		return nil, refuse(BadCall, "Framework cannot be found")
	case !caller.Principal.Owns(l.state.App(f.id).Info.GetPrincipal()):
		return nil, refuse(BadCall, "Authenticated principal '%s' does not match the framework's principal", caller.Principal.Name)
	case f.stream == nil:
		return nil, refuse(Forbidden, "Framework is not subscribed")
	case caller.StreamID == "":
		return nil, refuse(BadCall, "All non-subscribe calls should include the 'Mesos-Stream-Id' header")
	case caller.StreamID != f.stream.ID:
		return nil, refuse(BadCall, "The stream ID '%.100s' included in this request didn't match the stream ID currently associated with framework ID %s",
			caller.StreamID, f.id)
	}
	f.unheard = false
	return f, nil
}

// Call carries out any call but SUBSCRIBE and ACCEPT that has passed admit.Call.
// done is called once, at once or after the commit.
func (l *Leader) Call(caller Caller, call *schedulerpb.Call, done func(error)) {
	f, err := l.authorize(caller)
	if err != nil {
		done(err)
		return
	}
	committed := func(*fsm.Result) { done(nil) }
	switch call.GetType() {
	case schedulerpb.Call_TEARDOWN:
		f.quitting = true
		l.finish(f.id, fsmpb.FinishCause_TEARDOWN_CALL, false, committed)
	case schedulerpb.Call_KILL:
		l.kill(f.id, call.Kill, done)
	case schedulerpb.Call_SHUTDOWN:
		command := &fsmpb.ShutdownExecutor{App: f.id, Node: call.Shutdown.AgentId.GetValue(), Executor: call.Shutdown.ExecutorId.GetValue()}
		l.propose(&fsmpb.Command{Kind: &fsmpb.Command_ShutdownExecutor{ShutdownExecutor: command}}, committed)
	case schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS:
		ack := call.AcknowledgeOperationStatus
		command := &fsmpb.AcknowledgeOperation{App: f.id, Operation: ack.OperationId.GetValue(), Uuid: ack.Uuid}
		l.propose(&fsmpb.Command{Kind: &fsmpb.Command_AcknowledgeOperation{AcknowledgeOperation: command}}, committed)
	case schedulerpb.Call_UPDATE_FRAMEWORK:
		l.updateFramework(f, caller.Principal, call.UpdateFramework, done)
	default:
		done(l.softCall(f, call))
	}
}

// softCall carries out the calls that need no commit.
func (l *Leader) softCall(f *framework, call *schedulerpb.Call) error {
	switch call.GetType() {
	case schedulerpb.Call_ACKNOWLEDGE:
		l.acknowledge(f.stream, call.Acknowledge)
	case schedulerpb.Call_RECONCILE:
		l.reconcile(f.stream, call.Reconcile)
	case schedulerpb.Call_RECONCILE_OPERATIONS:
		l.reconcileOperations(f.stream, call.ReconcileOperations)
	case schedulerpb.Call_MESSAGE:
		if s := l.sessions[call.Message.AgentId.GetValue()]; s != nil && s.messageBytes < maxUnheardMessages {
			s.messageBytes += len(call.Message.Data)
			message := &link.ExecutorMessage{App: f.id, ExecutorId: call.Message.ExecutorId.GetValue(), Data: call.Message.Data}
			l.send(s.conn, &link.Down{Body: &link.Down_ExecutorMessage{ExecutorMessage: message}})
		}
	case schedulerpb.Call_REQUEST:
	case schedulerpb.Call_DECLINE, schedulerpb.Call_SUPPRESS, schedulerpb.Call_REVIVE:
		return l.offerCall(f.id, call)
	case schedulerpb.Call_ACCEPT_INVERSE_OFFERS, schedulerpb.Call_DECLINE_INVERSE_OFFERS:
		return refuse(Unsupported, "reeve makes no inverse offers: operators drain agents instead, with DRAIN_AGENT or `reeve drain`")
	default:
		return refuse(Unsupported, "Call type %s is not implemented", call.GetType())
	}
	return nil
}

func (l *Leader) kill(app string, call *schedulerpb.Call_Kill, done func(error)) {
	command := &fsmpb.KillTask{App: app, Task: call.TaskId.GetValue(), Node: call.AgentId.GetValue()}
	if grace := call.KillPolicy.GetGracePeriod(); grace != nil {
		command.Grace = new(int64(grace.Duration()))
	}
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_KillTask{KillTask: command}}, func(result *fsm.Result) {
		task := l.state.Task(app, command.Task)
		if stream := l.streamOf(app); stream != nil && (result.Err != nil || task != nil && l.outOfReach(task)) {
			l.enqueue(stream, item{about: reconciled, task: command.Task, node: command.Node})
		}
		done(nil)
	})
}

func (l *Leader) updateFramework(f *framework, caller access.Principal, call *schedulerpb.Call_UpdateFramework, done func(error)) {
	old := l.state.App(f.id).Info
	if call.FrameworkInfo.GetUser() != old.GetUser() || call.FrameworkInfo.GetCheckpoint() != old.GetCheckpoint() {
		done(refuse(BadCall, "Updating 'FrameworkInfo.user' or 'FrameworkInfo.checkpoint' is not supported"))
		return
	}
	wanted := allocator.Framework{Info: call.FrameworkInfo, SuppressedRoles: call.SuppressedRoles, Constraints: call.OfferConstraints}
	if err := l.admitFramework(&wanted, caller); err != nil {
		fault := BadCall
		if errors.Is(err, admit.ErrUnauthorized) {
			fault = Forbidden
		}
		done(refuse(fault, "%s", err))
		return
	}
	stream := f.stream
	l.putApp(wanted.Info, func(result *fsm.Result) {
		err := result.Err
		if err == nil && l.streamOf(f.id) == stream {
			err = l.configure(f, wanted)
		}
		done(asRefusal(BadCall, err))
	})
}

func asRefusal(fault Fault, err error) error {
	if err == nil {
		return nil
	}
	return &Refusal{fault, err.Error()}
}
