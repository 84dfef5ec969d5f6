package fsm

import (
	"cmp"
	"errors"
	"unique"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// PackTask puts a TaskInfo into the form in which it is stored, and returns its resources too.
// The agent and the executor are left out: they belong to the launch.
func PackTask(task *mesos.TaskInfo) (*fsmpb.PackedUnit, resources.Set, error) {
	if task == nil {
		return nil, resources.Set{}, errors.New("the task is missing")
	}
	set, setErr := resources.FromProto(task.Resources)
	spec, specErr := (&fsmpb.TaskSpec{
		Command: task.Command, Data: task.Data, Check: task.Check, MaxCompletionTime: task.MaxCompletionTime,
	}).MarshalVT()
	traits := &fsmpb.TaskTraits{
		Labels: task.Labels, Discovery: task.Discovery, Container: task.Container, HealthCheck: task.HealthCheck,
		KillPolicy: task.KillPolicy, Limits: task.Limits,
	}
	if task.Command != nil {
		traits.User = task.Command.User
	}
	packedTraits, traitsErr := traits.MarshalVT()
	packed := &fsmpb.PackedUnit{Id: task.TaskId.GetValue(), Name: task.GetName(), Resources: set.Encode(), Spec: spec, Traits: packedTraits}
	return packed, set, errors.Join(setErr, specErr, traitsErr)
}

// PackExecutor is PackTask for one of an app's executors.
func PackExecutor(executor *mesos.ExecutorInfo, app string) (*fsmpb.PackedUnit, resources.Set, error) {
	set, setErr := resources.FromProto(executor.Resources)
	bare := proto.CloneOf(executor)
	bare.Resources, bare.FrameworkId = nil, &mesos.FrameworkID{Value: &app}
	spec, specErr := bare.MarshalVT()
	packed := &fsmpb.PackedUnit{Id: executor.ExecutorId.GetValue(), Name: executor.GetName(), Resources: set.Encode(), Spec: spec}
	return packed, set, errors.Join(setErr, specErr)
}

func (s *State) unpackUnit(packed *fsmpb.PackedUnit) (*Unit, error) {
	set, err := s.caches.set(packed.GetResources())
	if err != nil {
		return nil, err
	}
	unit := &Unit{Resources: set, Latest: Update{State: mesos.TaskState_TASK_STAGING}}
	setTexts(unit, packed.GetId(), packed.GetName(), packed.GetTraits(), packed.GetSpec())
	return unit, mesos.ValidateID(unit.ID)
}

// setTexts puts a unit's own texts into one allocation: the collector's work follows the number of objects.
func setTexts[T string | []byte](u *Unit, id, name string, traits, spec T) {
	all := id + name + string(traits) + string(spec)
	u.ID, u.Name, u.info, u.specAt = all[:len(id)], all[len(id):len(id)+len(name)], all[len(id)+len(name):], uint32(len(traits))
}

// sameWork reports whether two units were made from the same info, whatever their agents.
func (u *Unit) sameWork(other *Unit) bool {
	// Equal traits may be encoded differently, because they hold a map.
	return u.Name == other.Name && u.spec() == other.spec() && u.Resources.Equal(other.Resources) &&
		(u.traits() == other.traits() || proto.Equal(u.Traits(), other.Traits()))
}

func unpackUpdate(packed *link.PackedUpdate) (Update, bool) {
	id, err := uuid.FromBytes(packed.GetUuid())
	_, known := mesos.TaskState_name[packed.GetState()]
	return Update{Number: packed.GetNumber(), UUID: id, State: mesos.TaskState(packed.GetState()), status: string(packed.GetStatus())},
		err == nil && known
}

// shared returns the one copy of a text that many records hold.
func shared(text string) string { return unique.Make(text).Value() }

// What follows decodes bytes that this package encoded, so errors cannot arise.

// Traits returns what listings show of a task besides its record.
func (u *Unit) Traits() *fsmpb.TaskTraits {
	traits := &fsmpb.TaskTraits{}
	_ = traits.UnmarshalVT([]byte(u.traits()))
	return traits
}

// HasTraits reports whether Traits would return anything.
func (u *Unit) HasTraits() bool { return u.traits() != "" }

// TaskInfo rebuilds a task as it was launched, without its executor.
func (u *Unit) TaskInfo(format resources.Format) *mesos.TaskInfo {
	spec, traits := &fsmpb.TaskSpec{}, u.Traits()
	_ = spec.UnmarshalVT([]byte(u.spec()))
	return &mesos.TaskInfo{
		Name: new(u.Name), TaskId: &mesos.TaskID{Value: new(u.ID)}, AgentId: &mesos.AgentID{Value: new(u.Node)},
		Resources: u.Resources.Proto(format),
		Command:   spec.Command, Data: spec.Data, Check: spec.Check, MaxCompletionTime: spec.MaxCompletionTime,
		Labels: traits.Labels, Discovery: traits.Discovery, Container: traits.Container, HealthCheck: traits.HealthCheck,
		KillPolicy: traits.KillPolicy, Limits: traits.Limits,
	}
}

// ExecutorInfo rebuilds an executor as it was launched.
func (u *Unit) ExecutorInfo(format resources.Format) *mesos.ExecutorInfo {
	info := &mesos.ExecutorInfo{}
	_ = info.UnmarshalVT([]byte(u.spec()))
	info.ExecutorId, info.Resources = &mesos.ExecutorID{Value: new(u.ID)}, u.Resources.Proto(format)
	return info
}

// Encoded returns the update as a TaskStatus in protobuf, of which the IDs, the uuid and the state are not to be read.
func (u Update) Encoded() string { return u.status }

// Status rebuilds one of a task's updates, without its uuid.
func (u *Unit) Status(update Update) *mesos.TaskStatus {
	// One allocation, since a listing or a launch makes very many.
	b := &struct {
		status                mesos.TaskStatus
		taskID                mesos.TaskID
		agentID               mesos.AgentID
		executorID            mesos.ExecutorID
		task, agent, executor string
		state                 mesos.TaskState
	}{}
	status := &b.status
	status.TaskId = &b.taskID
	// These bytes are the agent's own, and a broken one must not cut the framework off from its updates.
	if update.status != "" && status.UnmarshalVT([]byte(update.status)) != nil {
		*status = mesos.TaskStatus{Message: new("The agent's account of this update cannot be read")}
	}
	status.Uuid = nil
	// As in Mesos, a command task's executor has the task's ID.
	b.task, b.agent, b.executor, b.state = u.ID, u.Node, cmp.Or(u.ExecutorID(), u.ID), update.State
	b.taskID.Value, b.agentID.Value, b.executorID.Value = &b.task, &b.agent, &b.executor
	status.TaskId, status.AgentId, status.ExecutorId, status.State = &b.taskID, &b.agentID, &b.executorID, &b.state
	return status
}
