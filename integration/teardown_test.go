package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

func TestTeardownAtAFollowerLeavesNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 2})
	marker, bystander := harness.NewMarker(t), harness.NewMarker(t)
	other := c.Framework()
	other.Run(harness.Task("bystander", bystander.Sleep()))
	spared := bystander.WaitSleepers(1)

	f := c.FrameworkVia(c.Follower().Client)
	for i, agent := range c.Agents {
		// Three sleeps, all deaf to SIGTERM: under nested shells, double-forked with no environment, and the task's own.
		task := harness.Task(fmt.Sprint("stubborn", i), fmt.Sprintf(`trap '' TERM
			sh -c 'sh -c "sleep %[1]s; :"; :' &
			(setsid env -i sh -c '/bin/sleep %[1]s &' &)
			sleep %[1]s; :`, marker))
		task.AgentId = agent.AgentID()
		task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(1e9))}}
		f.Run(task)
	}
	cgroups := harness.Cgroups(t, marker.WaitSleepers(6)...)
	if os.Geteuid() == 0 {
		require.GreaterOrEqual(t, len(cgroups), 2)
	}

	teardown := func() report.Teardown {
		answer := c.Follower().PostForm("/master/teardown", "frameworkId="+f.ID)
		require.Equal(t, http.StatusOK, answer.Code, answer.Body)
		var left report.Teardown
		require.NoError(t, json.Unmarshal([]byte(answer.Body), &left))
		return left
	}
	require.Len(t, teardown().Left, 2, "the answer names both agents")
	marker.WaitGone()
	harness.WaitRemoved(t, cgroups...)
	harness.Eventually(t, "a repeated teardown to say that nothing is left", func() error {
		if left := teardown(); !left.Done || len(left.Left) > 0 {
			return fmt.Errorf("it says: %s", left.Message)
		}
		return nil
	})
	require.ErrorContains(t, f.WaitClosed(), "Framework has been removed")
	require.Equal(t, spared, bystander.Sleepers())

	other.Kill("bystander")
	other.WaitState("bystander", mesos.TaskState_TASK_KILLED)
	other.WaitAllOffered()

	require.Equal(t, http.StatusBadRequest, c.Follower().PostForm("/master/teardown", "frameworkId=never-seen").Code)
	require.Equal(t, http.StatusBadRequest, c.Follower().PostForm("/master/teardown", "").Code)
}

func TestTheSummaryCountsTasksThatAreBeingTornDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: []string{"--hard-stop-grace", "1h"}})
	f, marker := c.Framework(), harness.NewMarker(t)
	task := harness.Task("stubborn", "trap '' TERM; "+marker.Sleep())
	task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(time.Hour))}}
	f.Run(task)
	marker.WaitSleepers(1)
	f.Teardown()
	var summary struct {
		Slaves []struct {
			Running int `json:"TASK_RUNNING"`
			Killing int `json:"TASK_KILLING"`
		}
	}
	require.NoError(t, json.Unmarshal(c.Masters[0].Get("/state-summary"), &summary))
	assert.Equal(t, 1, summary.Slaves[0].Running+summary.Slaves[0].Killing)
}
