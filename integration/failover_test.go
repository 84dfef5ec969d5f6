package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func TestAnAcceptedTaskRunsOnceThoughTheLeaderDies(t *testing.T) { killLeadersBehindAccepts(t, 4) }

func killLeadersBehindAccepts(t *testing.T, rounds int) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Codec: codec.Protobuf})
	marker, starts := harness.NewMarker(t), filepath.Join(c.Dir, "starts")
	f := c.Framework()
	var ids []string
	for round := range rounds {
		id, leader := fmt.Sprint("task", round), c.Leader()
		f.Launch(harness.Task(id, fmt.Sprintf("echo %s >>%s; %s", id, starts, marker.Sleep())))
		leader.Restart()
		f.WaitState(id, mesos.TaskState_TASK_RUNNING)
		ids = append(ids, id)
	}
	marker.WaitSleepers(rounds)
	require.ElementsMatch(t, ids, strings.Fields(harness.WaitFile(t, starts)))
	require.Len(t, c.State().Frameworks[0].Tasks, rounds)

	// The framework has no failover timeout, so it ends as soon as it is the one to hang up.
	f.Call(client.Reconcile())
	f.HangUp()
	marker.WaitGone()
	require.Empty(t, c.State().Frameworks)
}

func TestAllMastersRestart(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 2})
	marker, f := harness.NewMarker(t), c.Framework()
	for i, agent := range c.Agents {
		task := harness.Task(fmt.Sprint("task", i), marker.Sleep())
		task.AgentId = agent.AgentID()
		f.Run(task)
	}
	f.Launch(harness.Task("ended", "exit 3"))
	f.WaitState("ended", mesos.TaskState_TASK_FAILED)
	var before harness.State
	harness.Eventually(t, "the end to be acknowledged", func() error {
		if before = c.State(); len(before.Frameworks[0].Tasks) != 2 {
			return fmt.Errorf("the state is %+v", before)
		}
		return nil
	})
	pids := marker.WaitSleepers(2)

	for _, stop := range []func(*harness.Node){(*harness.Node).Kill, (*harness.Node).Stop} {
		for _, master := range c.Masters {
			stop(master)
		}
		c.Start()
		f.Call(client.Reconcile())
		require.Equal(t, before, c.State())
		require.Equal(t, pids, marker.Sleepers())
	}
	f.Kill("task0")
	f.WaitState("task0", mesos.TaskState_TASK_KILLED)
	marker.WaitSleepers(1)
}

func TestFiveMastersSurviveTwoAndRefuseWithoutAQuorum(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 5, Agents: 1})
	marker, f := harness.NewMarker(t), c.Framework()
	for i := range 2 {
		f.Run(harness.Task(fmt.Sprint("task", i), marker.Sleep()))
		c.Leader().Kill()
	}
	f.Run(harness.Task("task2", marker.Sleep()))
	pids := marker.WaitSleepers(3)
	bait := c.Framework()

	// The leader survives this third loss, and must not answer for a quorum that it no longer has.
	c.Follower().Kill()
	for _, master := range c.Masters {
		if !master.Running() {
			continue
		}
		began := time.Now()
		answer := master.PostForm("/master/teardown", "frameworkId="+bait.ID)
		require.Equal(t, http.StatusServiceUnavailable, answer.Code, answer.Body)
		require.NotEmpty(t, answer.Body)
		require.Less(t, time.Since(began), client.DefaultTimeout, "a client would have given up")
	}
	require.Equal(t, pids, marker.Sleepers())

	c.Start()
	f.Run(harness.Task("task3", marker.Sleep()))
	require.Subset(t, marker.WaitSleepers(4), pids)
}
