// Package core makes all of an agent's decisions. It has no I/O, clock,
// goroutine or randomness: the same events always give the same effects.
//
// A caller builds a Core with Recover, and then repeats: Handle the events at
// hand, Flush, and carry out the effects.
package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// Config is what the core is told when the agent starts.
type Config struct {
	// Info describes the agent. The core supplies the ID.
	Info *mesos.AgentInfo
	// Address is the ip:port of the agent's HTTP API.
	Address string
	// IP is the address of containers that share the network of the host.
	IP       string
	WorkDir  string
	Version  string
	Warnings []string
	// NewID and Retires are used only if the journal is empty.
	NewID, Retires string
	// BootID changes when the host restarts.
	BootID string
	// FenceAfter, if not zero, is how long tasks may run with no leader in touch.
	FenceAfter time.Duration
	// RegistrationTimeout and ReregistrationTimeout bound the wait for a
	// custom executor, after its own start and after the agent's.
	RegistrationTimeout, ReregistrationTimeout time.Duration
	// ShutdownGrace is for executors that name none.
	ShutdownGrace time.Duration
}

// Instant is the time of an event.
type Instant struct {
	// Wall is only for timestamps that people read.
	Wall time.Time
	// Uptime is since the host booted, so deadlines survive an agent's restart.
	Uptime time.Duration
}

// Core is an agent's state. It is not safe for concurrent use.
type Core struct {
	config  Config
	now     Instant
	meta    *recordpb.Meta
	apps    map[string]*app
	units   map[link.UnitKey]*unit
	volumes map[link.UnitKey]*link.DestroyVolume
	journal journalState
	session session
	// logsLostUntil says how long to tell the leader that an app lost some logs.
	logsLostUntil map[string]time.Duration

	// touched units are stepped by the next Flush.
	touched []*unit
	alarms  *btree.BTreeG[*unit]
	// unsent units may have updates to send; unsettled ones wait for Committed.
	unsent    []*unit
	unsettled map[link.UnitKey]*unit
	effects   []Effect
}

// AgentID returns the agent's identity.
func (c *Core) AgentID() string { return c.meta.AgentId }

// Handle takes in one event. Its consequences come from Flush.
func (c *Core) Handle(now Instant, event Event) {
	c.now = now
	event.applyTo(c)
}

// Flush acts on the events handled so far. The more there were, the more
// tasks share one journal write and one frame.
func (c *Core) Flush() []Effect {
	c.fenceIfCutOff()
	for u, ok := c.alarms.Min(); ok && u.alarm <= c.now.Uptime; u, ok = c.alarms.Min() {
		c.alarms.Delete(u)
		u.alarm = 0
		c.touch(u)
	}
	// A step may touch further units.
	for i := 0; i < len(c.touched); i++ {
		u := c.touched[i]
		u.touched = false
		c.step(u)
	}
	c.touched = nil
	c.talk()
	c.write()
	effects := c.effects
	c.effects = nil
	return effects
}

// Deadline is the uptime at which the core next needs a Tick.
func (c *Core) Deadline() time.Duration {
	if u, ok := c.alarms.Min(); ok {
		return min(u.alarm, c.session.nextBeat)
	}
	return c.session.nextBeat
}

func (c *Core) emit(effect Effect) { c.effects = append(c.effects, effect) }

func (c *Core) notice(format string, args ...any) {
	c.emit(Notice{Text: fmt.Sprintf(format, args...)})
}

func (c *Core) touch(u *unit) {
	if !u.touched {
		u.touched = true
		c.touched = append(c.touched, u)
	}
}

// due reports whether a deadline has come. If not, u is stepped again by then.
func (c *Core) due(u *unit, deadline time.Duration) bool {
	if deadline <= c.now.Uptime {
		return true
	}
	if u.alarm == 0 || deadline < u.alarm {
		c.alarms.Delete(u)
		u.alarm = deadline
		c.alarms.Set(u)
	}
	return false
}

func alarmsBefore(a, b *unit) bool {
	if a.alarm != b.alarm {
		return a.alarm < b.alarm
	}
	return a.Key.Compare(b.Key) < 0
}

// inKeyOrder keeps map order out of every result.
func inKeyOrder[V any](byKey map[link.UnitKey]V) []V {
	values := make([]V, 0, len(byKey))
	for _, key := range slices.SortedFunc(maps.Keys(byKey), link.UnitKey.Compare) {
		values = append(values, byKey[key])
	}
	return values
}

func (c *Core) appsInOrder() []*app {
	apps := make([]*app, 0, len(c.apps))
	for _, id := range slices.Sorted(maps.Keys(c.apps)) {
		apps = append(apps, c.apps[id])
	}
	return apps
}
