package rollcall

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/fsm"
)

func TestEveryRowOfTheRollCall(t *testing.T) {
	const epoch, now = 7, time.Hour
	key := func(seq uint64) link.UnitKey { return link.UnitKey{Epoch: epoch, Seq: seq} }
	finished := func(hardStopIn time.Duration) *fsm.App {
		return &fsm.App{Finish: &fsm.Finish{HardStopAt: now + hardStopIn}}
	}
	live := &fsm.App{}
	booked, idle := &fsm.Booking{Last: key(5), Units: 2, Digest: 99}, &fsm.Booking{Last: key(5)}
	same, other := &link.AppEntry{Digest: 99, Units: 2}, &link.AppEntry{Digest: 98, Units: 2}
	uploading := &link.AppEntry{Phase: link.Phase_UPLOADING_LOGS, Uploading: true}

	for _, c := range []struct {
		name      string
		app       *fsm.App
		booking   *fsm.Booking
		reported  *link.AppEntry
		watermark link.UnitKey
		want      Order
	}{
		{"live, both agree", live, booked, same, key(5), None},
		{"live, only logs are left", live, idle, uploading, key(5), None},
		{"live, digests differ", live, booked, other, key(5), Exchange},
		{"live, the agent lacks it", live, booked, nil, key(5), Exchange},
		{"live, the agent lacks it and is behind", live, booked, nil, key(3), Exchange},
		{"live, the masters have no tasks of it there", live, idle, same, key(5), Exchange},
		{"live, not booked there", live, nil, same, key(5), RecordStray},
		{"live, nothing left there", live, idle, nil, key(5), Release},
		{"live, nothing left in a heartbeat older than its launches", live, idle, nil, key(4), AwaitCatchUp},
		{"finished, within the grace", finished(time.Minute), booked, same, key(5), Stop},
		{"finished, a nanosecond of grace left", finished(1), booked, other, key(5), Stop},
		{"finished, uploading within the grace", finished(time.Minute), idle, uploading, key(5), Stop},
		{"finished, the grace ends now", finished(0), booked, same, key(5), HardStop},
		{"finished, uploading past the grace", finished(-time.Hour), idle, uploading, key(5), HardStop},
		{"finished, past the grace, the agent is behind", finished(-1), booked, same, key(3), HardStop},
		{"finished, absent, caught up", finished(time.Minute), booked, nil, key(5), Release},
		{"finished, absent, not caught up", finished(-time.Hour), booked, nil, key(4), AwaitCatchUp},
		{"finished, released, and reported again", finished(-time.Hour), nil, same, key(5), RecordStray},
		{"finished, neither booked nor reported", finished(0), nil, nil, key(5), None},
		{"unknown, from an earlier epoch", nil, nil, same, link.UnitKey{Epoch: epoch - 1, Seq: 900}, Adopt},
		{"live, with tasks of an earlier epoch", live, booked, other, link.UnitKey{Epoch: epoch - 1, Seq: 900}, Adopt},
		{"unknown otherwise", nil, nil, same, key(5), RecordStray},
	} {
		got := Decide(Facts{Now: now, Epoch: epoch, App: c.app, Booking: c.booking, Reported: c.reported, Watermark: c.watermark})
		assert.Equal(t, c.want.String(), got.String(), c.name)
	}
}
