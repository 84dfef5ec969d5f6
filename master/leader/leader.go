// Package leader makes the leading master's decisions. A Leader lives for one
// term and is dropped whole. It has no clock, socket or goroutine: inputs are
// method calls, and outputs are log entries and Effects, which a shell or a
// simulator carries out. Calls must not overlap each other or the state's Apply.
package leader

import (
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/btree"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/allocator"
)

// Config is what a Leader takes from its master.
type Config struct {
	Term uint64
	// OfferPrefix must differ from every earlier Leader's.
	OfferPrefix   string
	Self          *mesos.MasterInfo
	HardStopGrace time.Duration
	AgentTimeout  time.Duration
	// DropPushes sends agents nothing but answers, to show that heartbeats alone keep the promises.
	DropPushes bool
	Logger     hclog.Logger
}

// Now is the time of an input.
type Now struct {
	// Log is log time. It never goes back.
	Log time.Duration
	// Wall is for display.
	Wall time.Time
}

// Effects is what the shell must do. None of it may block.
type Effects struct {
	Frames []Frame
	// Close lists agents' connections to close.
	Close []ConnID
	// Wake lists streams that have something to Pull.
	Wake []*Stream
	// Released lists finished apps of which nothing is left any more.
	Released []string
}

// Frame is a message for an agent's connection.
type Frame struct {
	Conn ConnID
	Down *link.Down
}

// Leader holds the soft state that never enters the log.
type Leader struct {
	config    Config
	log       hclog.Logger
	state     *fsm.State
	allocator *allocator.Allocator
	masters   []string

	now Now
	// awake is how long this leader has run, without the time that it was stalled.
	awake     time.Duration
	timers    timers
	proposals proposals
	effects   Effects
	watching  watching
	gathered  gathered
	written   resources.ProtoCache
	// busy says that Advance has work now.
	busy bool

	frameworks btree.Map[string, *framework] // the live apps
	conns      btree.Map[ConnID, *session]   // nil until the agent has registered
	sessions   map[string]*session           // by agent
	heard      map[string]time.Duration      // by agent, in awake time
	inGrace    btree.Set[string]             // finished apps that wait for their hard stop
}

// New starts a term. The state has a cluster ID and all that was ever committed.
func New(config Config, state *fsm.State, now Now) *Leader {
	l := &Leader{
		config: config, log: config.Logger, state: state, now: now, busy: true,
		allocator: allocator.New(config.OfferPrefix),
		sessions:  map[string]*session{}, heard: map[string]time.Duration{},
	}
	l.timers.nextSweep = now.Log + sweepInterval
	l.loadRoles()
	for node := range state.Nodes() {
		l.refreshNode(node.ID)
	}
	l.chargeAll()
	for app := range state.Apps() {
		if app.Live() {
			l.addFramework(app)
		} else if app.Bookings > 0 {
			l.awaitHardStop(app)
		}
	}
	return l
}

// chargeAll sums each framework's units first: a charge for each would delay a failover by seconds.
func (l *Leader) chargeAll() {
	type holder struct{ app, role string }
	var holders []holder
	held := map[holder]*resources.Sum{}
	for node := range l.state.Nodes() {
		if node.Status != fsm.Reachable {
			continue
		}
		for unit := range l.state.UnitsOn(node.ID, link.UnitKey{}) {
			if unit.Ended() {
				continue
			}
			h := holder{unit.App, unit.Role}
			sum := held[h]
			if sum == nil {
				sum = &resources.Sum{}
				held[h], holders = sum, append(holders, h)
			}
			sum.Add(unit.Resources)
		}
	}
	for _, h := range holders {
		l.allocator.Charge(h.app, h.role, held[h].Set())
	}
}

// stall is a gap between inputs that means that the leader was not running.
const stall = 2 * time.Second

// At sets the time of the inputs that follow.
func (l *Leader) At(now Now) {
	if gap := now.Log - l.now.Log; gap < stall {
		l.awake += gap
	}
	l.now = now
}

// TakeEffects returns the effects since the last call. They are valid until the next input.
func (l *Leader) TakeEffects() Effects {
	l.flushObservations()
	e := l.effects
	l.effects = Effects{}
	return e
}

// Busy reports whether Advance and NextEntry should be called now, without waiting for their time.
func (l *Leader) Busy() bool { return l.busy }

// State returns the committed state, to read at once or to Copy.
func (l *Leader) State() *fsm.State { return l.state }

// Allocator returns the allocator, to read.
func (l *Leader) Allocator() *allocator.Allocator { return l.allocator }

// Now returns the time of the current input.
func (l *Leader) Now() Now { return l.now }

// Fault is the kind of a refusal.
type Fault uint8

// The kinds of refusal.
const (
	BadCall Fault = iota
	Forbidden
	Conflict
	Unsupported
)

// Refusal says why a call was not carried out. Repeating the call will not help.
type Refusal struct {
	Fault   Fault
	Message string
}

func (r *Refusal) Error() string { return r.Message }

func refuse(fault Fault, format string, args ...any) error {
	return &Refusal{fault, fmt.Sprintf(format, args...)}
}
