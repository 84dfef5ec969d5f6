//go:build soak

package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

func TestSoakTwentyLeadersDieBehindAnAccept(t *testing.T) { killLeadersBehindAccepts(t, 20) }

func TestSoakHeartbeatsAndUnacknowledgedUpdatesRepeat(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	began := time.Now()
	f := c.FrameworkVia(c.Follower().Client, harness.NoAcknowledgements)
	f.Launch(harness.Task("ignored", "true"), harness.Task("acknowledged", "true"))
	for _, state := range []mesos.TaskState{mesos.TaskState_TASK_STARTING, mesos.TaskState_TASK_RUNNING, mesos.TaskState_TASK_FINISHED} {
		f.Call(client.Acknowledge(f.WaitState("acknowledged", state)))
	}

	f.WaitEvents(schedulerpb.Event_HEARTBEAT, 2)
	require.GreaterOrEqual(t, time.Since(began), 15*time.Second)
	f.WaitEvents(schedulerpb.Event_UPDATE, 5)
	ignored := f.Updates("ignored")
	require.Len(t, ignored, 2)
	require.Equal(t, ignored[0].GetUuid(), ignored[1].GetUuid())
	require.Len(t, f.Updates("acknowledged"), 3)
}
