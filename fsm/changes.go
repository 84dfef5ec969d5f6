package fsm

import (
	"errors"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// Changes is what one entry did. It is valid until the next Apply.
type Changes struct {
	// Results has one element for each command.
	Results []Result
	Events  []Event
	// Nodes lists the agents whose records or bookings changed. One may appear more than once.
	Nodes []string
}

// Result answers one command.
type Result struct {
	// Err says why the command changed nothing.
	Err error
	// App is the ID of the framework that a PutApp stored.
	App string
	// Unused is what an Accept left of its offers.
	Unused resources.Set
	// Refusals and Retries name the tasks that an Accept did not launch.
	Refusals []Refusal
	Retries  []string
	// FailedOperations is feedback that is sent once and never acknowledged.
	FailedOperations []*mesos.OperationStatus
}

// Refusal says why a task was not launched.
type Refusal struct {
	Task    string
	State   mesos.TaskState
	Reason  mesos.TaskStatus_Reason
	Message string
}

// The reasons for which commands are refused.
var (
	ErrUnknownApp  = errors.New("no framework has this ID")
	ErrAppFinished = errors.New("Framework has been removed")
	ErrUnknownNode = errors.New("no agent has this ID")
	ErrNodeGone    = errors.New("the agent was marked gone, or its identity was retired")
	ErrUnknownTask = errors.New("no task has this ID")
)

// EventKind says what an Event reports, and which of its fields are set.
type EventKind uint8

// The kinds of event.
const (
	AppAdded        EventKind = iota // App
	AppUpdated                       // App
	AppFinished                      // App; again if its hard stop is brought forward
	AppReleased                      // App: it is finished, and no agent holds anything of it
	NodeAdded                        // Node
	NodeUnreachable                  // Node
	NodeReturned                     // Node
	NodeGone                         // Node
	UnitAdded                        // App, Node, Unit
	UnitKilled                       // App, Node, Unit: its kill order is new or changed
	TaskUpdated                      // App, Node, Unit, Update
	ExecutorEnded                    // App, Node, Unit, WaitStatus
	Charged                          // App, Node, Unit: its resources begin to count towards its role's share
	Refunded                         // App, Node, Unit: they stop counting
	OperationDone                    // App, Operation
	HardStopped                      // App, Node: the record is the newest with these in State.HardStops
	RolesChanged
)

// Event is one thing that an entry did, in order.
type Event struct {
	Kind       EventKind
	WaitStatus int32
	App, Node  string
	// Unit may already show later events of the same entry.
	Unit      *Unit
	Update    Update
	Operation *mesos.OperationStatus
}

func (s *State) emit(event Event) { s.changes.Events = append(s.changes.Events, event) }

func (s *State) emitUnit(kind EventKind, unit *Unit) {
	s.emit(Event{Kind: kind, App: unit.App, Node: unit.Node, Unit: unit})
}

func (s *State) touch(node string) {
	if nodes := s.changes.Nodes; len(nodes) == 0 || nodes[len(nodes)-1] != node {
		s.changes.Nodes = append(nodes, node)
	}
}
