//go:build soak

package mesosapi

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/integration/harness"
)

func TestSoakTenThousandTasksInOneAccept(t *testing.T) { checkLargeAccept(t, 10_000) }

func TestSoakTwentyThousandUnacknowledgedEnds(t *testing.T) {
	tasks := manyTasks("t", 20_000, doNothing)
	c, lazy := checkUnacknowledged(t, func(f *harness.Framework) {
		f.Launch(tasks...)
		for _, task := range tasks {
			f.WaitState(task.GetName(), mesos.TaskState_TASK_STARTING)
		}
	})

	// A scheduler that acknowledges takes over, learns every end, and is offered again.
	heir := c.Framework(inRoles("lazy"), harness.Resuming(lazy.ID))
	for _, task := range tasks {
		heir.WaitState(task.GetName(), finished)
	}
	heir.TakeOffers(nil)
}

// The streams are closed by time here, with too little waiting on them to reach a bound.
func TestSoakUnreadStreamsAreClosedWhileTasksChurn(t *testing.T) {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Codec: codec.Protobuf})
	leader := c.Leader()
	for _, master := range []*harness.Node{leader, c.Follower()} {
		require.NoError(t, subscribeDeaf(t, master.Client).Call(harness.Context(t), askMuch(80_000)))
		_, err := master.Client.OperatorEvents(t.Context())
		require.NoError(t, err)
	}
	f, reader := c.Framework(), watchCluster(t, c.Client)
	left := map[string]float64{"master/frameworks_connected": 1, "master/operator_event_stream_subscribers": 1}
	last, peak := "", 0
	for round, began := 0, time.Now(); ; round++ {
		metrics := getJSON[map[string]float64](t, leader, "/metrics/snapshot")
		maps.DeleteFunc(metrics, func(name string, _ float64) bool { return left[name] == 0 })
		if maps.Equal(metrics, left) {
			t.Logf("closed after %s and %d tasks; the leader held at most %d MiB", time.Since(began), round, peak>>20)
			break
		}
		require.Less(t, time.Since(began), 3*harness.Patience, "%v", metrics)
		last = fmt.Sprint(round)
		task := harness.Task(last, "true")
		task.Labels = &mesos.Labels{Labels: []*mesos.Label{{Key: new(strings.Repeat("x", 200_000))}}}
		f.Launch(task)
		f.WaitState(last, finished)
		peak = max(peak, liveHeap(t, leader))
		time.Sleep(100 * time.Millisecond) // the pace of the churn
	}
	assert.Less(t, peak, 256<<20)
	reader.wait(t, "the last task", func(e *masterpb.Event) bool { return e.GetTaskUpdated().GetStatus().GetTaskId().GetValue() == last })
	assert.Len(t, c.State().Frameworks, 3, "an evicted framework may return")
}
