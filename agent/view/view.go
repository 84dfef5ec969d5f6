// Package view is what an agent shows of itself to its HTTP API. Nobody changes the messages that it holds.
package view

import (
	"errors"
	"net/netip"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// Errors of an executor's calls. Any other means that the agent could not serve the call just now.
var (
	ErrNotSubscribed = errors.New("Executor is not subscribed")
	// ErrInvalid is wrapped by the refusal of a call that can never succeed, such as an update of another executor's task.
	ErrInvalid = errors.New("Invalid call")
)

// State is an agent at one moment.
type State struct {
	Info *mesos.AgentInfo
	// Leader is the address of the master with which the agent is registered, or empty.
	Leader     string
	Containers []Container
}

// Container is a command task, or an executor with its tasks.
type Container struct {
	Key       link.UnitKey
	ID        string
	Framework *mesos.FrameworkInfo
	// Executor is nil for a command task.
	Executor  *mesos.ExecutorInfo
	Directory string
	// Address is zero on the host's network.
	Address netip.Addr
	Tasks   []Task
}

// Task is a task whose end is not yet committed.
type Task struct {
	Info *mesos.TaskInfo
	// Status is the latest, or nil while the task is staging.
	Status *mesos.TaskStatus
}
