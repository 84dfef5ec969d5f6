// Package fsm is the state that the masters replicate: frameworks, tasks and
// agents. It has no clock, I/O, goroutine or randomness; times and IDs arrive
// in the log's entries, so the same log always gives the same state.
package fsm

import (
	"cmp"
	"slices"
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/quotapb"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// State is not safe for concurrent use, but any number of goroutines may read
// a Copy. Callers never change a record, and a record of the original is
// valid only until the next Apply.
type State struct {
	// ClusterID is empty until the first leader has committed one.
	ClusterID string
	Epoch     uint64
	// Time is the newest entry's log time, and EpochBegan the log time of the last restore.
	Time, EpochBegan time.Duration
	// Wall is the newest entry's wall time.
	Wall WallTime
	// HardStops holds the newest records, oldest first. HardStopCount counts all.
	HardStops     []*fsmpb.HardStop
	HardStopCount uint64
	// EndedTasks counts every task that ever ended, by its state.
	EndedTasks [mesos.TaskState_TASK_UNKNOWN + 1]uint64

	secret   []byte
	prefixes []idPrefix
	// serial numbers history entries and the uuids that the masters make.
	serial uint64

	apps       directory[*App]
	tombstones table[string, string]
	nodes      directory[*Node]
	units      grouped[link.UnitKey, *Unit] // by node
	bookings   grouped[string, tally]       // by node and app
	history    table[uint64, archived]
	operations grouped[string, operation] // by app and operation ID
	weights    table[string, *mesos.WeightInfo]
	quotas     table[string, *quotapb.QuotaConfig]

	// Indexes, which a snapshot leaves out.
	finished   table[finishOrder, string]
	places     table[string, string]
	tasks      grouped[string, *Unit]    // by app and task ID
	executors  grouped[string, *Unit]    // by app and executorSlot
	appNodes   grouped[string, struct{}] // by app and node
	appHistory grouped[uint64, archived] // by app and serial

	// A record made in this generation is in no copy, and may be changed in place.
	generation uint64
	changes    Changes
	caches     caches
}

// New returns the state of a cluster with an empty log.
func New() *State {
	return &State{
		apps:       newDirectory[*App](),
		tombstones: newTable[string, string](cmp.Less[string]),
		nodes:      newDirectory[*Node](),
		units:      newGrouped[link.UnitKey, *Unit](keyLess),
		bookings:   newGrouped[string, tally](cmp.Less[string]),
		history:    newTable[uint64, archived](cmp.Less[uint64]),
		operations: newGrouped[string, operation](cmp.Less[string]),
		weights:    newTable[string, *mesos.WeightInfo](cmp.Less[string]),
		quotas:     newTable[string, *quotapb.QuotaConfig](cmp.Less[string]),
		finished:   newTable[finishOrder, string](finishOrder.less),
		places:     newTable[string, string](cmp.Less[string]),
		tasks:      newGrouped[string, *Unit](cmp.Less[string]),
		executors:  newGrouped[string, *Unit](cmp.Less[string]),
		appNodes:   newGrouped[string, struct{}](cmp.Less[string]),
		appHistory: newGrouped[uint64, archived](cmp.Less[uint64]),
	}
}

// Copy returns, in constant time, a state that later changes do not reach.
// It counts as a change of s.
func (s *State) Copy() *State {
	s.generation++
	s.HardStops = slices.Clip(s.HardStops)
	c := *s
	c.prefixes = slices.Clone(s.prefixes)
	c.changes, c.caches = Changes{}, caches{}
	c.apps, c.tombstones, c.nodes, c.units = s.apps.copy(), s.tombstones.copy(), s.nodes.copy(), s.units.copy()
	c.bookings, c.history, c.operations = s.bookings.copy(), s.history.copy(), s.operations.copy()
	c.weights, c.quotas, c.finished, c.places = s.weights.copy(), s.quotas.copy(), s.finished.copy(), s.places.copy()
	c.tasks, c.executors = s.tasks.copy(), s.executors.copy()
	c.appNodes, c.appHistory = s.appNodes.copy(), s.appHistory.copy()
	return &c
}

// editApp returns the record of an existing app, ready to be changed.
func (s *State) editApp(id string) *App {
	app := s.apps.get(id)
	if app.generation != s.generation {
		app = new(*app)
		app.generation = s.generation
		s.apps.set(app.ID, app)
	}
	return app
}

// editNode returns the record of an existing node, ready to be changed.
func (s *State) editNode(id string) *Node {
	node := s.nodes.get(id)
	if node.generation != s.generation {
		node = new(*node)
		node.generation = s.generation
		node.Destroys = slices.Clip(node.Destroys)
		s.nodes.set(node.ID, node)
	}
	s.touch(node.ID)
	return node
}

// editUnit returns a current record, ready to be changed.
func (s *State) editUnit(unit *Unit) *Unit {
	own := s.ownUnit(unit)
	if own != unit {
		s.indexUnit(own)
	}
	return own
}

// ownUnit is editUnit for a record that is about to leave the tables.
func (s *State) ownUnit(unit *Unit) *Unit {
	if unit.generation != s.generation {
		unit = new(*unit)
		unit.generation = s.generation
		unit.Pending = slices.Clone(unit.Pending)
	}
	return unit
}

func keyLess(a, b link.UnitKey) bool { return a.Epoch < b.Epoch || a.Epoch == b.Epoch && a.Seq < b.Seq }
