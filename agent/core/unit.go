package core

import (
	"time"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
)

// phase is how far this run of the agent has taken a unit. It only moves
// forward, though a failed release is tried again.
type phase uint8

const (
	waiting phase = iota
	preparing
	prepared
	starting
	running
	sweeping
	swept
	ended
	releasing
	released
	forgotten
)

// unit is a task or an executor.
type unit struct {
	*Spec
	app       *app
	recordKey string
	progress  *recordpb.Progress
	// root is nil for a task whose executor was gone before the task came.
	root *unit
	// container is set for an executor.
	container *container
	group     *group
	checks    *trackers

	phase   phase
	barrier writeNumber
	touched bool
	alarm   time.Duration
	// listed means that the launch is durable, and so part of the heartbeat.
	listed bool
	// cancelled means that CancelPrepare was asked for.
	cancelled bool
	// sizeNeeded is the container's size that first counted this member.
	sizeNeeded uint64
	// ready means that the unit's group need not wait for it.
	ready bool
	// terminating means that Terminate was asked for.
	terminating bool
	// mainKilled means that a Sweep was told of the main process.
	mainKilled bool
	usage      Swept
	// releaseAfter is the time for another try at Release, if one has failed.
	releaseAfter time.Duration
	// killToldOn is the stream on which a custom executor last heard the current kill order.
	killToldOn CallID
	delivery   delivery
	outbox     outbox
}

// container is what an executor has beyond other units.
type container struct {
	// members are its tasks that are not yet released.
	members   map[link.UnitKey]*unit
	sizing    sizing
	lastGroup *group
	// awaitingSize are members to step when the limits have changed.
	awaitingSize []*unit

	// The rest is for custom executors.
	tasksByID map[string]*unit
	stream    CallID
	// subscribed means that it has subscribed with this run of the agent, as it must by subscribeBy.
	subscribed     bool
	subscribeBy    time.Duration
	resumed        bool
	shutdownToldOn CallID
}

// group is the tasks of one launch that start together.
type group struct {
	// key is zero for a lone task of a custom executor.
	key     link.UnitKey
	members []*unit
	// unprepared counts those that have not been prepared.
	unprepared int
	// spoiled means that one will never start, so none may.
	spoiled bool
	// ending means that one has ended badly, and the rest were stopped.
	ending bool
}

// app is a framework's share of this agent.
type app struct {
	id     string
	record *recordpb.App
	units  map[link.UnitKey]*unit
	// executors are the custom executors, by ID.
	executors map[string]*unit
	// listed counts the units in the heartbeat. Of those, open counts, and
	// digest covers, the ones whose end is not committed.
	listed, open uint32
	digest       uint64
	uploads      keySet
	// spilling means that a running task has output to upload.
	spilling bool
	hasToken bool
}

func (u *unit) stop() *recordpb.Stop { return u.progress.Stop }

// open reports whether the masters have yet to commit the unit's end.
func (u *unit) open() bool {
	return !u.progress.Ended || u.progress.Committed < u.latest().GetNumber()
}

// latest is nil if the unit has had no update.
func (u *unit) latest() *link.Update {
	if n := len(u.progress.Updates); n > 0 {
		return u.progress.Updates[n-1]
	}
	return nil
}

// accepting reports whether an executor can take further tasks.
func (u *unit) accepting() bool {
	return u.stop() == nil && u.progress.Exit == nil && u.phase < sweeping
}

// relist keeps the app's digest true across a change to one of its units.
func (u *unit) relist(change func()) {
	if u.listed && u.open() {
		u.app.open--
		u.app.digest -= link.UnitDigest(u.Key, u.progress.KillRevision)
	}
	if u.listed {
		u.app.listed--
	}
	change()
	if u.listed && u.open() {
		u.app.open++
		u.app.digest += link.UnitDigest(u.Key, u.progress.KillRevision)
	}
	if u.listed {
		u.app.listed++
	}
}

func (c *Core) touchMembers(root *unit) {
	if root.container != nil {
		for _, member := range inKeyOrder(root.container.members) {
			c.touch(member)
		}
	}
}
