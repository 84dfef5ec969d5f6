// Package sim runs the production state, leader and agent cores in a world
// with a fake clock, log, network and kernel. One seed decides everything
// that happens, so a failure replays exactly.
package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sort"
	"time"
)

const (
	ms    = time.Millisecond
	never = time.Duration(math.MaxInt64 / 4)
)

// Outcome is what one schedule came to.
type Outcome struct {
	// Violation names the promise that was broken, and how. It is empty if all held.
	Violation              string
	Steps, Faults, Started int
	// Trace is filled only if it was asked for.
	Trace []string
}

type violation string

type event struct {
	at time.Duration
	do func()
}

type world struct {
	Outcome
	*rand.Rand
	tracing bool
	now     time.Duration
	// queue has the next event last.
	queue []event

	grace, agentTimeout, fenceAfter time.Duration
	dropPushes                      bool
	// stormEnd is when faults and new work stop.
	stormEnd time.Duration
	done     bool

	faults  []fault
	cluster cluster
	hosts   []*host
	apps    []*app
	tasks   map[string]*task
}

// Run plays the schedule of one seed.
func Run(seed uint64, trace bool) (outcome Outcome) {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), tracing: trace, tasks: map[string]*task{}}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			w.Violation = string(cause)
		default:
			w.Violation = fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())
		}
		outcome = w.Outcome
	}()
	w.populate()
	for !w.done {
		next := w.queue[len(w.queue)-1]
		w.queue = w.queue[:len(w.queue)-1]
		w.now = next.at
		next.do()
		w.Steps++
		w.checkDeadlines()
	}
	return w.Outcome
}

func (w *world) populate() {
	w.grace = pick(w, 0, 300*ms, time.Second, 2*time.Second, 6*time.Second)
	w.agentTimeout = pick(w, 2500*ms, 2500*ms, 75*time.Second)
	w.dropPushes = w.chance(0.1)
	if w.chance(0.03) {
		w.fenceAfter = 3 * time.Second
	}
	w.stormEnd = w.between(100*ms, pick(w, 500*ms, 2*time.Second, 6*time.Second))
	// Some schedules have few kinds of fault, so that those come thick and fast.
	w.faults = allFaults
	if w.chance(0.5) {
		w.faults = []fault{pick(w, allFaults...), pick(w, allFaults...), pick(w, allFaults...)}
	}
	w.cluster.begin(w)
	for i := range pick(w, 1, 1, 2, 2, 3) {
		w.addHost(i)
	}
	for i := range pick(w, 1, 2, 2, 3) {
		w.addApp(i)
	}
	for range w.IntN(9) {
		w.after(w.between(0, w.stormEnd), w.injectFault)
	}
	w.after(w.stormEnd, w.settle)
}

// after keeps the order of events that fall on one instant.
func (w *world) after(delay time.Duration, do func()) {
	at := w.now + delay
	i := sort.Search(len(w.queue), func(i int) bool { return w.queue[i].at <= at })
	w.queue = slices.Insert(w.queue, i, event{at, do})
}

func (w *world) stormy() bool { return w.now < w.stormEnd }

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)+1))
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

// wall is a node's wall clock.
func (w *world) wall(skew time.Duration) time.Time {
	return time.Unix(1_800_000_000, 0).Add(w.now + skew)
}

func (w *world) note(format string, args ...any) {
	if w.tracing {
		w.Trace = append(w.Trace, fmt.Sprintf("%9.4fs ", w.now.Seconds())+fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (w *world) must(err error) {
	if err != nil {
		w.fail("unexpected error: %v", err)
	}
}
