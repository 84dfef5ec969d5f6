// Package rollcall decides what to do about each app that an agent reports or
// that is booked on it. It answers every heartbeat afresh from committed
// state, so no promise rests on any one message arriving.
package rollcall

import (
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/fsm"
)

// Facts is all that the decision about one app on one agent rests on.
type Facts struct {
	// Now is log time, and Epoch the cluster's.
	Now   time.Duration
	Epoch uint64
	// App is nil if the masters have no record of it, and Booking if it is not booked on the agent.
	App     *fsm.App
	Booking *fsm.Booking
	// Reported is nil if the app is absent from the heartbeat's list.
	Reported  *link.AppEntry
	Watermark link.UnitKey
}

// Order is the roll call's answer.
type Order uint8

const (
	// None means that both sides agree.
	None Order = iota
	// Exchange compares task lists: start what never started, kill what was killed, learn what ended.
	Exchange
	// Stop ends each task by its kill policy, and then uploads logs.
	Stop
	// HardStop kills the cgroups, cancels uploads and fetches, and forgets the app.
	HardStop
	// AwaitCatchUp holds the booking, since a launch may still be on its way to the agent.
	AwaitCatchUp
	// Release frees the booking and its resources: nothing is left, and nothing more can start.
	Release
	// Adopt takes the app from the agent's journal, which is newer than a restored state.
	Adopt
	// RecordStray books the app on the agent, as finished now if it is unknown.
	RecordStray
)

func (o Order) String() string {
	return [...]string{"none", "exchange", "stop", "hard stop", "await catch-up", "release", "adopt", "record stray"}[o]
}

// Decide gives the order for one app.
func Decide(f Facts) Order {
	switch {
	case f.Watermark.Epoch < f.Epoch:
		// The agent registered in this epoch only once all that it held was adopted.
		return Adopt
	case f.Booking == nil && f.Reported == nil:
		return None
	case f.App == nil || f.Booking == nil:
		return RecordStray
	case f.Reported == nil:
		return decideAbsent(f)
	case f.App.Live() && f.Reported.Digest == f.Booking.Digest:
		return None
	case f.App.Live():
		return Exchange
	case f.Now < f.App.Finish.HardStopAt:
		return Stop
	}
	return HardStop
}

func decideAbsent(f Facts) Order {
	switch {
	case f.App.Live() && f.Booking.Units > 0:
		return Exchange
	case f.Watermark.Compare(f.Booking.Last) < 0:
		return AwaitCatchUp
	}
	return Release
}
