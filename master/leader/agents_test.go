package leader_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// A Register that was meant for an earlier term opens a session of which the agent knows nothing.
func TestAnAgentThatRegistersAndFallsQuietIsToldWhoLeads(t *testing.T) {
	b := newBench(t)
	info := &mesos.AgentInfo{Id: &mesos.AgentID{Value: new("agent")}, Hostname: new("host")}
	b.leader.Receive(b.conn, &link.Up{Body: &link.Up_Register{Register: &link.Register{Info: info}}})
	b.pass(0)
	require.True(t, b.leader.InTouch("agent"))

	// No entry is applied, so the agent is not yet unreachable.
	leads := 0
	for range 7 {
		b.now.Log += time.Second
		b.leader.At(b.now)
		b.leader.Advance()
		for _, frame := range b.leader.TakeEffects().Frames {
			if frame.Down.GetLead() != nil {
				leads++
			}
		}
	}
	require.Positive(t, leads)
}
