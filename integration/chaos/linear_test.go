//go:build chaos || soak

package chaos

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

type (
	verb     string
	outcome  string
	sighting string
)

const (
	launch   verb = "launch"
	kill     verb = "kill"
	teardown verb = "teardown"
	read     verb = "read"

	done outcome = "done"
	// unknown is a 503 or no answer: the call may take effect at any later time, or never.
	unknown outcome = "unknown"
	// finished is a refusal, or a read, that says that the framework has finished.
	finished outcome = "finished"

	absent sighting = "absent"
	live   sighting = "live"
	ended  sighting = "ended"
)

// call is one request about a long-lived task or its framework.
type call struct {
	verb           verb
	sent, answered time.Time
	outcome        outcome
	saw            sighting
}

// register is the sequential model of one long-lived task and its framework.
type register struct{ finished, launched, mayEnd, ended bool }

func (r register) step(c call) (bool, register) {
	switch {
	case c.verb == teardown:
		r.finished = true
		return true, r
	case c.outcome != unknown && r.finished != (c.outcome == finished):
		return false, r
	case c.verb == read:
		return r.show(c.saw)
	case r.finished:
	case c.verb == launch:
		r.launched = true
	case c.verb == kill:
		r.mayEnd = r.mayEnd || r.launched
	}
	return true, r
}

// show allows for an end that comes some time after its cause, and for its record to be pruned.
func (r register) show(saw sighting) (bool, register) {
	if !r.launched {
		return saw == absent, r
	}
	if saw == live {
		return !r.ended, r
	}
	r.ended = true
	return r.mayEnd || r.finished, r
}

// linearizable reports whether one order of the calls explains every answer. A doomed task may end unasked.
func linearizable(t *task, doomed bool) bool {
	if len(t.calls) == 0 {
		return true
	}
	var history []porcupine.Operation
	for _, c := range slices.Concat(t.calls, t.app.teardowns) {
		// An ACCEPT is answered with 202 even if its offer has lapsed.
		if c.verb == launch && c.outcome == done && !t.known && len(t.pids) == 0 {
			c.outcome = unknown
		}
		operation := porcupine.Operation{Input: c, Call: int64(c.sent.Sub(t.launched)), Return: int64(c.answered.Sub(t.launched))}
		if c.outcome == unknown {
			operation.Return = math.MaxInt64
		}
		history = append(history, operation)
	}
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return register{mayEnd: doomed} },
		Step: func(state, input, _ any) (bool, any) { return state.(register).step(input.(call)) },
	}, history)
}

func describeCalls(t *task) (text string) {
	for _, c := range slices.Concat(t.calls, t.app.teardowns) {
		text += fmt.Sprintf("[%s %d-%d ms %s %s] ", c.verb, c.sent.Sub(t.launched).Milliseconds(), c.answered.Sub(t.launched).Milliseconds(), c.outcome, c.saw)
	}
	return text
}

// remember adds a call to a history. Of equal calls with unknown outcomes the first stands for all, since they are
// idempotent, and each more would double the search.
func remember(history []call, c call) []call {
	if c.outcome == unknown && c.verb == teardown && slices.ContainsFunc(history, func(earlier call) bool { return earlier.outcome == unknown }) {
		return history
	}
	return append(history, c)
}
