package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

// stubbornTask ignores SIGTERM and has an hour's kill policy, so only a hard stop ends it.
func stubbornTask(id string, marker harness.Marker) *mesos.TaskInfo {
	task := harness.Task(id, "trap '' TERM; "+marker.Sleep())
	task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(time.Hour))}}
	return task
}

func teardownReport(t *testing.T, body string) (left report.Teardown) {
	require.NoError(t, json.Unmarshal([]byte(body), &left), body)
	return left
}

func lingeringAt(t *testing.T, node *harness.Node) (all report.Lingering) {
	require.NoError(t, json.Unmarshal(node.Get(report.LingeringPath), &all))
	return all
}

// Every order of the four events in which the agent leaves (A) before it is back (B).
func TestAFinishedAppDiesInEveryOrderOfAbsenceElectionAndTeardown(t *testing.T) {
	t.Parallel()
	for _, orders := range [][]string{{"ABLT", "ABTL", "ALBT", "ATBL"}, {"ALTB", "ATLB", "LABT", "TABL"}, {"LATB", "TALB", "LTAB", "TLAB"}} {
		t.Run(strings.Join(orders, ","), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace=1s"}})
			agent := c.Agents[0]
			network := agent.BehindProxy()
			c.Start()
			bystanders := harness.NewMarker(t)
			bystander := c.Framework()
			bystander.Run(harness.Task("stays", bystanders.Sleep()))
			pids := bystanders.WaitSleepers(1)

			for i, order := range orders {
				doomed := harness.NewMarker(t)
				f := c.Framework(harness.FailoverTimeout(3600))
				f.Run(stubbornTask("doomed", doomed))
				doomed.WaitSleepers(1)
				// The agent is away by a partition and by a crash in turn.
				away, back := network.Sever, network.Heal
				if i%2 == 1 {
					away, back = agent.Kill, agent.Start
				}
				for _, event := range order {
					switch event {
					case 'A':
						away()
					case 'B':
						back()
					case 'L':
						c.Leader().Restart()
						c.Leader()
					case 'T':
						f.Teardown()
					}
				}
				assert.True(t, teardownReport(t, f.Teardown("wait=true", "timeout=50s")).Done, order)
				assert.Empty(t, doomed.PIDs(), order)
				assert.Equal(t, pids, bystanders.Sleepers(), order)
			}
			bystander.Kill("stays")
			assert.Equal(t, mesos.TaskState_TASK_KILLED, bystander.WaitEnd("stays").GetState())
			bystander.WaitAllOffered()
		})
	}
}

func TestHeartbeatsAloneLaunchKillAndStop(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: []string{"--test-drop-pushes", "--hard-stop-grace=4s"}})
	killed, polite, stubborn := harness.NewMarker(t), harness.NewMarker(t), harness.NewMarker(t)
	f := c.Framework()
	f.Run(harness.Task("killed", killed.Sleep()), harness.Task("polite", polite.Sleep()), stubbornTask("stubborn", stubborn))
	stubborn.WaitSleepers(1)

	f.Kill("killed")
	assert.Equal(t, mesos.TaskState_TASK_KILLED, f.WaitEnd("killed").GetState())
	assert.Empty(t, killed.PIDs())

	f.Teardown("wait=true")
	assert.Empty(t, polite.PIDs())
	assert.Empty(t, stubborn.PIDs())
	stops := lingeringAt(t, c.Leader()).HardStops
	require.Len(t, stops, 1)
	assert.Equal(t, 1, stops[0].Tasks, "the stop order had ended the polite task")
	c.Framework().WaitAllOffered()
}

// The hard stop's lateness is a promise, so this test has the machine to itself.
func TestTheHardStopLandsJustAfterTheGraceWhoeverLeads(t *testing.T) {
	const grace = 6 * time.Second
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace=6secs"}})
	marker := harness.NewMarker(t)
	f := c.Framework()
	f.Run(stubbornTask("deaf", marker))
	marker.WaitSleepers(1)

	asked := time.Now()
	f.Teardown()
	answered := time.Now()
	harness.Eventually(t, "half the grace", func() error {
		if left := lingeringAt(t, c.Leader()).Frameworks[0]; left.HardStopIn > grace.Seconds()/2 {
			return fmt.Errorf("%v s are left", left.HardStopIn)
		}
		return nil
	})
	// Masters that restart have only the log to tell the time by.
	first := c.Leader()
	for _, master := range c.Masters {
		if master != first {
			master.Restart()
		}
	}
	c.Leader().Kill()
	marker.WaitGone()
	assert.GreaterOrEqual(t, time.Since(asked), grace)
	assert.Less(t, time.Since(answered), grace+2*time.Second)

	left := teardownReport(t, f.Teardown("wait=true"))
	assert.Equal(t, report.LogsAbandoned, left.Logs)
	stops, lines := lingeringAt(t, c.Leader()).HardStops, 0
	require.Len(t, stops, 1)
	assert.Contains(t, stops[0].Why, "the grace had passed")
	for _, master := range c.Masters {
		lines += strings.Count(master.Log(), "hard stop: framework="+f.ID)
	}
	assert.Equal(t, 1, lines)
}

func TestTeardownWaitsNamesWhatIsLeftAndCanBeForced(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 2})
	marker := harness.NewMarker(t)
	f := c.Framework()
	for i, agent := range c.Agents {
		task := stubbornTask(fmt.Sprint("deaf", i), marker)
		task.AgentId = agent.AgentID()
		f.Run(task)
	}
	marker.WaitSleepers(2)
	c.Agents[1].Kill()

	var left report.Teardown
	harness.Eventually(t, "a 504 that names both agents", func() error {
		answer := c.Follower().PostForm(report.TeardownPath, "frameworkId="+f.ID+"&wait=true&timeout=200ms")
		if answer.Code != http.StatusGatewayTimeout {
			return fmt.Errorf("%+v", answer)
		}
		left = teardownReport(t, answer.Body)
		held := map[string]string{}
		for _, holding := range left.Left {
			held[holding.Hostname] = fmt.Sprint(holding.Phase, holding.TaskIDs)
		}
		if held["agent0"] != "stopping[deaf0]" || held["agent1"] != "out of touch[deaf1]" {
			return fmt.Errorf("%v", held)
		}
		return nil
	})
	assert.InDelta(t, 300, left.HardStopIn, harness.Patience.Seconds(), "the default grace is five minutes")
	assert.Len(t, marker.Sleepers(), 2, "their kill policy is honoured")
	assert.Equal(t, f.ID, lingeringAt(t, c.Follower()).Frameworks[0].FrameworkID)

	f.Teardown("force=true")
	marker.WaitSleepers(1)
	c.Agents[1].Start()
	left = teardownReport(t, f.Teardown("wait=true"))
	assert.Empty(t, marker.PIDs())
	assert.True(t, left.Forced)
	assert.Empty(t, lingeringAt(t, c.Leader()).Frameworks)

	for form, want := range map[string]string{
		"frameworkId=" + f.ID + "&froce=true": `Unknown field "froce"`,
		"frameworkId=" + f.ID + "&wait=soon":  "'wait' cannot be",
		"":                                    "Missing 'frameworkId'",
	} {
		answer := c.Leader().PostForm(report.TeardownPath, form)
		assert.Equal(t, http.StatusBadRequest, answer.Code)
		assert.Contains(t, answer.Body, want)
	}
}

func TestAGraceOfZeroHardStopsAtOnce(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: []string{"--hard-stop-grace=0"}})
	marker := harness.NewMarker(t)
	f := c.Framework()
	f.Run(stubbornTask("deaf", marker))
	marker.WaitSleepers(1)
	assert.False(t, teardownReport(t, f.Teardown("wait=true")).Forced)
	assert.Empty(t, marker.PIDs())
}

func TestASchedulerThatReturnsInTimeKeepsItsTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	marker := harness.NewMarker(t)
	first := c.Framework(harness.FailoverTimeout(3600))
	first.Run(harness.Task("kept", marker.Sleep()))
	pids := marker.WaitSleepers(1)
	first.HangUp()

	second := c.FrameworkVia(c.Follower().Client, harness.Resuming(first.ID), harness.FailoverTimeout(0.5))
	assert.Equal(t, pids, marker.Sleepers())
	second.HangUp()
	marker.WaitGone()
	assert.Contains(t, teardownReport(t, second.Teardown("wait=true")).Cause, "failover timeout")

	answer := c.Follower().HTTP(http.MethodPost, "/api/v1/scheduler", http.Header{"Content-Type": {"application/json"}}, fmt.Sprintf(
		`{"type":"SUBSCRIBE","framework_id":{"value":%[1]q},"subscribe":{"framework_info":{"user":"","name":"late","id":{"value":%[1]q}}}}`, first.ID))
	assert.Equal(t, http.StatusOK, answer.Code)
	assert.Contains(t, answer.Body, `{"type":"ERROR","error":{"message":"Framework has been removed"}}`)
}

func TestAnUnreachableAgentsTasksReturnOrDieWithIt(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 2, MasterFlags: []string{"--agent-timeout=4s"}})
	network := c.Agents[0].BehindProxy()
	c.Start()
	old, killed, replacements := harness.NewMarker(t), harness.NewMarker(t), harness.NewMarker(t)
	f := c.Framework(harness.With(mesos.FrameworkInfo_Capability_PARTITION_AWARE))
	unaware := c.Framework()
	on := func(agent int, id string, marker harness.Marker) *mesos.TaskInfo {
		task := harness.Task(id, marker.Sleep())
		task.AgentId = c.Agents[agent].AgentID()
		return task
	}
	f.Run(on(0, "old", old), on(0, "killed", killed))
	unaware.Run(on(0, "lost", old))
	pids := old.WaitSleepers(2)

	network.Stall()
	assert.NotNil(t, f.WaitState("old", mesos.TaskState_TASK_UNREACHABLE).UnreachableTime)
	unaware.WaitState("lost", mesos.TaskState_TASK_LOST)
	f.Kill("killed")
	f.Run(on(1, "replacement", replacements))
	replacementPIDs := replacements.WaitSleepers(1)
	assert.Len(t, killed.Sleepers(), 1)

	network.Heal()
	back := func(s *mesos.TaskStatus) bool { return s.GetReason() == mesos.TaskStatus_REASON_AGENT_REREGISTERED }
	assert.Equal(t, mesos.TaskState_TASK_RUNNING, f.WaitUpdate("old", back).GetState())
	assert.Equal(t, mesos.TaskState_TASK_RUNNING, unaware.WaitUpdate("lost", back).GetState())
	f.WaitState("killed", mesos.TaskState_TASK_KILLED)
	assert.Empty(t, killed.PIDs())
	assert.Equal(t, pids, old.Sleepers())
	assert.Equal(t, replacementPIDs, replacements.Sleepers())

	var listed []string
	for _, framework := range c.State().Frameworks {
		for _, task := range framework.Tasks {
			if task.State == "TASK_RUNNING" {
				listed = append(listed, task.ID)
			}
		}
	}
	assert.ElementsMatch(t, []string{"old", "replacement", "lost"}, listed)
}

func TestAReturningAgentHardStopsOnlyWhatIsPastItsGrace(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace=1s"}})
	network := c.Agents[0].BehindProxy()
	c.Start()
	doomed, spared := harness.NewMarker(t), harness.NewMarker(t)
	overdue, inGrace, live := c.Framework(), c.Framework(), c.Framework()
	overdue.Run(stubbornTask("deaf", doomed))
	inGrace.Run(stubbornTask("deaf", spared))
	live.Run(harness.Task("live", spared.Sleep()))
	pids := spared.WaitSleepers(2)

	network.Sever()
	overdue.Teardown()
	// A grace is fixed when its app finishes, so the next leader's longer one is for the second app alone.
	for _, master := range c.Masters {
		master.Flags = append(master.Flags, "--hard-stop-grace=1h")
		master.Restart()
	}
	inGrace.Teardown()
	harness.Eventually(t, "the first grace passes", func() error {
		if left := teardownReport(t, overdue.Teardown()); left.HardStopIn > 0 {
			return fmt.Errorf("%v s are left", left.HardStopIn)
		}
		return nil
	})
	assert.Len(t, doomed.Sleepers(), 1)

	network.Heal()
	overdue.Teardown("wait=true")
	assert.Empty(t, doomed.PIDs())
	assert.Equal(t, pids, spared.Sleepers())
	lingering := lingeringAt(t, c.Leader())
	require.Len(t, lingering.HardStops, 1)
	require.Len(t, lingering.Frameworks, 1)
	assert.Equal(t, inGrace.ID, lingering.Frameworks[0].FrameworkID)
}

func TestTheHardStopRemovesATaskThatForksAtItsLimit(t *testing.T) {
	t.Parallel()
	c := startWithAllLimits(t, "--max-pids", "12")
	f, marker := c.Framework(), harness.NewMarker(t)
	task := stubbornTask("forker", marker)
	// Through `command eval`, a fork that fails does not end the shell. Each child is brief, so the count is bounded anyway.
	task.Command.Value = new(fmt.Sprintf(`trap '' TERM; sleep %s &
		work() { while :; do command eval '(sleep 0.2; :) &' || echo >%s/refused; jobs; done >/dev/null 2>&1; }
		for worker in 1 2 3; do command eval 'work &'; done; wait`, marker, c.Dir))
	f.Run(task)
	cgroups := harness.Cgroups(t, marker.WaitSleepers(1)...)
	harness.WaitFile(t, c.Dir+"/refused")

	f.Teardown("force=true", "wait=true")
	assert.Empty(t, marker.PIDs())
	harness.WaitRemoved(t, cgroups...)
	c.Framework().WaitAllOffered()
}
