package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

func statusOf(t *testing.T, c *harness.Cluster, args ...string) report.Status {
	t.Helper()
	var status report.Status
	require.NoError(t, json.Unmarshal([]byte(printedBy(t, c, append([]string{"status", "--json"}, args...)...)), &status))
	return status
}

// printedBy returns the output of a command that must succeed.
func printedBy(t *testing.T, c *harness.Cluster, args ...string) string {
	t.Helper()
	result := c.CLI(args...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

func TestStatusFollowsAFrameworkToItsHardStop(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace", "1h"}})
	marker, f := harness.NewMarker(t), c.Framework()
	f.Run(stubbornTask("stubborn", marker))
	marker.WaitSleepers(1)
	f.Launch(harness.Task("broken", "exit 7"))
	f.WaitEnd("broken")
	follower := c.Follower()

	text := printedBy(t, c, "status", "--master", follower.Address)
	for _, row := range []string{
		c.Leader().Address + ` +leader`, follower.Address + ` +follower`, `agent0 +\S+ +active +0.1/4 +32 MiB/4.0 GiB`,
		f.ID + ` .* connected`, `stubborn .* agent0 +TASK_RUNNING`, `broken .* TASK_FAILED .*exited with status 7`,
	} {
		assert.Regexp(t, row, text)
	}
	failed := statusOf(t, c, "tasks", "--state", "failed").Tasks
	require.Len(t, failed, 1)
	assert.Equal(t, "broken", failed[0].ID)
	if os.Geteuid() == 0 {
		assert.Positive(t, failed[0].PeakMemoryBytes)
		assert.Positive(t, failed[0].CPUSeconds)
	}
	assertRefused(t, c.CLI("status", "--state", "asleep"), "not a task state")
	assertRefused(t, c.CLI("teardown", "never-seen"), "400")

	timedOut := c.CLI("teardown", f.ID, "--timeout", "300ms")
	assertRefused(t, timedOut, "still left after 300ms")
	assert.Regexp(t, `agent0 .* stubborn`, timedOut.Stdout)
	harness.Eventually(t, "the framework to linger", func() error {
		if text = printedBy(t, c, "status", "lingering"); !strings.Contains(text, "stopping") {
			return fmt.Errorf("the status is %s", text)
		}
		return nil
	})
	assert.Regexp(t, f.ID+` .* agent0 .* stopping +1 +in (59m|1h)`, text)
	assert.Contains(t, string(c.Leader().Get("/metrics")), "\nreeve_lingering_frameworks 1\n")
	assert.Contains(t, string(follower.Get("/metrics")), "\nreeve_leader 0\n")
	assert.Contains(t, string(c.Agents[0].Get("/metrics")), "\nreeve_agent_containers 1\n")

	waiting := c.StartCLI("teardown", f.ID, "--wait", "--json")
	deposed := c.Leader()
	deposed.Kill()
	c.Leader()
	assert.Len(t, marker.Sleepers(), 1)
	printedBy(t, c, "teardown", f.ID, "--force", "--wait")
	assert.Empty(t, marker.PIDs())
	waited := waiting.Wait()
	assert.Zero(t, waited.Code)
	assert.Contains(t, waited.Stdout, `"done": true`)

	text = printedBy(t, c, "status")
	assert.Regexp(t, deposed.Address+` +down`, text)
	assert.Regexp(t, `Hard stops \(1\)\n.*\n.* ago +`+f.ID, text)
	assert.NotContains(t, text, "Lingering")
	metrics := string(c.Leader().Get("/metrics"))
	for _, line := range []string{"reeve_leader 1", "reeve_hard_stops_total 1", "reeve_lingering_frameworks 0", `reeve_tasks_ended_total{state="TASK_FAILED"} 1`, `reeve_agents{state="active"} 1`} {
		assert.Contains(t, metrics, "\n"+line+"\n")
	}
}

func TestNamesStayTextInCommandsAndLogs(t *testing.T) {
	t.Parallel()
	const name = "<script>\nFORGED \x1b[2J\u009b\u202e"
	c := harness.Start(t, harness.Options{Agents: 1})
	marker, f := harness.NewMarker(t), c.Framework(func(config *client.SchedulerConfig) { config.Framework.Name = new(name) })
	task, unstartable := stubbornTask("odd", marker), harness.Task("unstartable", name)
	task.Name, unstartable.Command.Shell = new(name), new(false)
	f.Run(task)
	f.Launch(unstartable)
	f.WaitEnd("unstartable")
	marker.WaitSleepers(1)
	assert.Equal(t, name, statusOf(t, c).Tasks[0].Name)

	table := printedBy(t, c, "status")
	assert.Contains(t, table, `<script>\nFORGED \x1b[2J`)
	for _, text := range []string{
		table, printedBy(t, c, "status", "--json"), printedBy(t, c, "why", f.ID), printedBy(t, c, "teardown", f.ID), printedBy(t, c, "status"),
		printedBy(t, c, "teardown", f.ID, "--force", "--wait"), printedBy(t, c, "status"), c.Masters[0].Log(), c.Agents[0].Log(),
	} {
		assert.NotRegexp(t, "\x1b|\u009b|\u202e|(?m)^FORGED", text)
	}
}

func TestJSONLogsAndProfiles(t *testing.T) {
	t.Parallel()
	flags := []string{"--log-json", "--log-level", "debug"}
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: flags, AgentFlags: flags})
	f := c.Framework()
	f.Launch(harness.Task("brief", "true"))
	f.WaitEnd("brief")
	f.Teardown("wait=true")
	for _, node := range []*harness.Node{c.Agents[0], c.Masters[0]} {
		assert.Contains(t, string(node.Get("/debug/pprof/goroutine?debug=1")), "guard.(*Router).Serve")
		node.Stop()
		require.NotEmpty(t, node.Log())
		for line := range strings.Lines(node.Log()) {
			var record struct {
				Message string `json:"@message"`
			}
			require.NoError(t, json.Unmarshal([]byte(line), &record), line)
			assert.NotEmpty(t, record.Message, line)
		}
	}
}

func TestWhyAndDrain(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	marker, f := harness.NewMarker(t), c.Framework(func(config *client.SchedulerConfig) { config.Framework.Name = new("web") })
	f.Run(stubbornTask("stubborn", marker))
	marker.WaitSleepers(1)
	assert.Regexp(t, "(?i)suppress", printedBy(t, c, "why", "web"))
	f.TakeOffers(nil)
	assert.Contains(t, printedBy(t, c, "why", "web", "--need", "cpus:64", "--json"), report.CauseTooSmall)
	f.Release()

	assertRefused(t, c.CLI("drain", "agent9"), `no agent is called "agent9"`)
	assert.Contains(t, printedBy(t, c, "drain", "agent0", "--max-grace", "100ms", "--wait"), "is drained")
	assert.Empty(t, marker.PIDs())
	assert.Equal(t, mesos.TaskStatus_REASON_AGENT_DRAINING, f.WaitEnd("stubborn").GetReason())
	assert.Equal(t, report.AgentDrained, statusOf(t, c).Agents[0].State)

	printedBy(t, c, "drain", c.Agents[0].Address, "--reactivate")
	f.Launch(harness.Task("after", "true"))
	f.WaitState("after", mesos.TaskState_TASK_FINISHED)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	keys, other := harness.NewKeys(t), harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{}))
	master := c.Masters[0]
	_, port, _ := strings.Cut(master.Address, ":")

	healthy := printedBy(t, c, "doctor", "--cluster-key", keys.Agent, "--ip", master.IP, "--ports", "0,"+port, "--work-dir", c.Dir+"/new")
	for _, line := range []string{`(ok|warn) +cgroups`, `ok +key .* for agents`, `ok +port .* is free`, `warn +port +` + port + ` is in use\n +Fix: `, `ok +master`, `(ok|warn) +clock`, `(ok|warn) +work dir`} {
		assert.Regexp(t, line, healthy)
	}

	require.NoError(t, os.Chmod(other.Agent, 0o644))
	ill := c.CLI("doctor", "--cluster-key", other.Agent, "--ports", "0", "--work-dir", keys.CA)
	assertRefused(t, ill, "3 of ")
	for _, line := range []string{`fail +key .*\n +Fix: chmod 600`, `fail +master .*different cluster key`, `fail +work dir .*not a directory`} {
		assert.Regexp(t, line, ill.Stdout)
	}
}
