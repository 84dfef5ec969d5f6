package core

import (
	"encoding/binary"

	"github.com/google/uuid"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// Kind is the part that a unit plays in its container.
type Kind uint8

// The first three kinds are the root of a container, and the last two are its members.
const (
	CommandTask Kind = iota
	CustomExecutor
	// DefaultExecutor is built in, so it has no process.
	DefaultExecutor
	// GroupTask runs under a DefaultExecutor, with processes of its own.
	GroupTask
	// CustomTask is run by a CustomExecutor, however that sees fit.
	CustomTask
)

// IsRoot reports whether a unit of this kind is a container.
func (k Kind) IsRoot() bool { return k <= DefaultExecutor }

// HasProcess reports whether the agent starts a process for a unit of this kind.
func (k Kind) HasProcess() bool { return k != DefaultExecutor && k != CustomTask }

// Spec describes a unit. It never changes.
type Spec struct {
	Key  link.UnitKey
	Kind Kind
	// Root is the container's root, which may be the unit itself.
	Root      *Spec
	AgentID   string
	App       string
	Framework *mesos.FrameworkInfo
	// Unit has the task's or the executor's info.
	Unit      *link.Unit
	Resources resources.Set
}

// Task is nil for an executor.
func (s *Spec) Task() *mesos.TaskInfo { return s.Unit.GetTask() }

// Name is the task's or the executor's ID.
func (s *Spec) Name() string {
	if task := s.Task(); task != nil {
		return task.GetTaskId().GetValue()
	}
	return s.Unit.GetExecutor().GetExecutorId().GetValue()
}

// Command is nil if the unit has no process.
func (s *Spec) Command() *mesos.CommandInfo {
	if task := s.Task(); task != nil {
		return task.GetCommand()
	}
	return s.Unit.GetExecutor().GetCommand()
}

// ContainerInfo is the unit's own, not its root's.
func (s *Spec) ContainerInfo() *mesos.ContainerInfo {
	if task := s.Task(); task != nil {
		return task.GetContainer()
	}
	return s.Unit.GetExecutor().GetContainer()
}

// ContainerID is nested for a GroupTask, as in Mesos.
func (s *Spec) ContainerID() *mesos.ContainerID {
	id := &mesos.ContainerID{Value: new(s.Root.Key.String())}
	if s.Kind == GroupTask {
		return &mesos.ContainerID{Value: new(s.Key.String()), Parent: id}
	}
	return id
}

// updateUUID is the same whenever an update is made again after a crash, and differs from all others.
func (s *Spec) updateUUID(number uint64) []byte {
	name := []byte(s.AgentID)
	for _, word := range []uint64{s.Key.Epoch, s.Key.Seq, number} {
		name = binary.BigEndian.AppendUint64(name, word)
	}
	id := uuid.NewSHA1(uuid.Nil, name)
	return id[:]
}
