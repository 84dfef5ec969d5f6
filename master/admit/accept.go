package admit

import (
	"errors"
	"fmt"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// ErrTooLarge marks a call that is past a limit. Nothing of it is carried out.
var ErrTooLarge = errors.New("The call is too large")

// Accept is an ACCEPT call with all checked that does not depend on its offers.
type Accept struct {
	OfferIDs []*mesos.OfferID
	Filters  *mesos.Filters
	steps    []step
}

// step is a command's step, with what must agree with the offers.
type step struct {
	*fsmpb.Accept_Step
	tasks     []*mesos.TaskInfo
	operation *mesos.Offer_Operation
}

// launcher checks launches for one framework.
type launcher struct {
	framework *mesos.FrameworkInfo
	caller    access.Principal
}

// NewAccept checks and packs a call. A fault in one operation stays with that
// operation; an error here refuses the call.
func NewAccept(call *schedulerpb.Call_Accept, framework *mesos.FrameworkInfo, caller access.Principal) (*Accept, error) {
	if err := acceptSize(call); err != nil {
		return nil, err
	}
	accept := &Accept{OfferIDs: call.OfferIds, Filters: call.Filters}
	l := launcher{framework, caller}
	for _, op := range call.Operations {
		switch kind := op.GetType(); {
		case kind == mesos.Offer_Operation_LAUNCH && op.Launch != nil:
			for i, task := range op.Launch.TaskInfos {
				accept.addLaunch(l.launch(op, op.Launch.TaskInfos[i:i+1], task.Executor), op.Launch.TaskInfos[i:i+1])
			}
		case kind == mesos.Offer_Operation_LAUNCH_GROUP && op.LaunchGroup != nil:
			tasks := op.LaunchGroup.TaskGroup.GetTasks()
			accept.addLaunch(l.launch(op, tasks, op.LaunchGroup.Executor), tasks)
		case kind == mesos.Offer_Operation_LAUNCH || kind == mesos.Offer_Operation_LAUNCH_GROUP:
			return nil, fmt.Errorf("An operation of type %s lacks its payload", kind)
		case kind == mesos.Offer_Operation_UNKNOWN:
			return nil, errors.New("An operation has no 'type', or one that is not known")
		default:
			packed := &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Operation{Operation: l.operation(op)}}
			accept.steps = append(accept.steps, step{Accept_Step: packed, operation: op})
		}
	}
	return accept, nil
}

func acceptSize(call *schedulerpb.Call_Accept) error {
	count := 0
	for _, op := range call.Operations {
		count += max(1, len(op.Launch.GetTaskInfos())+len(op.LaunchGroup.GetTaskGroup().GetTasks()))
	}
	if count > MaxTasksPerAccept {
		return fmt.Errorf("%w: it has %d tasks and operations, and the limit is %d; split it", ErrTooLarge, count, MaxTasksPerAccept)
	}
	return nil
}

func (a *Accept) addLaunch(launch *fsmpb.Launch, tasks []*mesos.TaskInfo) {
	a.steps = append(a.steps, step{Accept_Step: &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Launch{Launch: launch}}, tasks: tasks})
}

// launch packs a task or a group. Of an invalid one only the IDs are kept, to address the refusals.
func (l launcher) launch(op *mesos.Offer_Operation, tasks []*mesos.TaskInfo, executor *mesos.ExecutorInfo) *fsmpb.Launch {
	launch := &fsmpb.Launch{Group: op.GetType() == mesos.Offer_Operation_LAUNCH_GROUP}
	err := errors.New("The 'id' field of a LAUNCH or LAUNCH_GROUP operation must not be set: task updates are its feedback")
	if op.Id == nil {
		err = l.pack(launch, tasks, executor)
	}
	if err == nil {
		return launch
	}
	refused := &fsmpb.Launch{Group: launch.Group, Invalid: Brief(err), Unauthorized: errors.Is(err, ErrUnauthorized)}
	for _, task := range tasks {
		refused.Tasks = append(refused.Tasks, &fsmpb.PackedUnit{Id: task.TaskId.GetValue()})
	}
	return refused
}

// Brief cuts a message that quotes a huge value.
func Brief(err error) string { return fmt.Sprintf("%.1000s", err) }

func (l launcher) operation(op *mesos.Offer_Operation) *fsmpb.Operation {
	conversion, err := resources.ConversionOf(op)
	if err == nil {
		err = l.signed(op)
	}
	if err == nil && op.Id != nil {
		if err = mesos.ValidateID(op.Id.GetValue()); err != nil {
			err = fmt.Errorf("Operation ID is invalid: %w", err)
		}
	}
	if err != nil {
		return &fsmpb.Operation{Id: op.Id.GetValue(), Invalid: Brief(err)}
	}
	packed := fsm.PackOperation(conversion)
	packed.Id = op.Id.GetValue()
	return packed
}

// signed keeps a framework from making a reservation or a volume in another principal's name.
func (l launcher) signed(op *mesos.Offer_Operation) error {
	var named []string
	switch op.GetType() {
	case mesos.Offer_Operation_RESERVE:
		// With a source it could make several reservations at once, and only the innermost is checked.
		if len(op.Reserve.GetSource()) > 0 {
			return errors.New("Only an operator may give a RESERVE a 'source'; UNRESERVE, then RESERVE")
		}
		for _, resource := range op.Reserve.GetResources() {
			innermost := resource.Reservation
			if n := len(resource.Reservations); n > 0 {
				innermost = resource.Reservations[n-1]
			}
			named = append(named, innermost.GetPrincipal())
		}
	case mesos.Offer_Operation_CREATE:
		for _, volume := range op.Create.GetVolumes() {
			named = append(named, volume.GetDisk().GetPersistence().GetPrincipal())
		}
	default:
	}
	own := l.framework.GetPrincipal()
	for _, principal := range named {
		if own != "" && principal != "" && principal != own {
			return fmt.Errorf("A %s operation names the principal '%s', which does not match the framework's principal '%s'", op.GetType(), principal, own)
		}
	}
	return nil
}

// Empty reports whether the call has nothing to run, and so only declines its offers.
func (a *Accept) Empty() bool { return len(a.steps) == 0 }

// Steps returns the command's steps, for offers of one agent and role. Both are empty if the offers are invalid.
func (a *Accept) Steps(agent, role string) []*fsmpb.Accept_Step {
	steps := make([]*fsmpb.Accept_Step, len(a.steps))
	for i, s := range a.steps {
		steps[i] = s.Accept_Step
		// The payload stays, since a retry may name any offer.
		if launch := s.GetLaunch(); launch != nil && launch.Invalid == "" {
			launch.Invalid = tasksMismatch(s.tasks, agent, role)
		}
		if op := s.GetOperation(); op != nil && op.Invalid == "" {
			op.Invalid = reservationMismatch(s.operation, role)
		}
	}
	return steps
}

func tasksMismatch(tasks []*mesos.TaskInfo, agent, role string) string {
	for _, task := range tasks {
		if named := task.AgentId.GetValue(); named != agent {
			return fmt.Sprintf("Task uses invalid agent '%.255s' while agent '%s' is expected", named, agent)
		}
		for _, resource := range task.Resources {
			if named := resource.AllocationInfo.GetRole(); named != "" && named != role {
				return fmt.Sprintf("Task uses resources allocated to role '%.255s', and the offer is for role '%s'", named, role)
			}
		}
	}
	return ""
}

// reservationMismatch holds a framework to reserving for the role that it was offered the resources in.
func reservationMismatch(op *mesos.Offer_Operation, role string) string {
	if op.GetType() != mesos.Offer_Operation_RESERVE {
		return ""
	}
	for _, resource := range op.Reserve.GetResources() {
		reserved := resource.GetRole()
		if n := len(resource.Reservations); n > 0 {
			reserved = resource.Reservations[n-1].GetRole()
		}
		if reserved != role {
			return fmt.Sprintf("A reserve operation was attempted for role '%s' with resources allocated to role '%s'", reserved, role)
		}
	}
	return ""
}
