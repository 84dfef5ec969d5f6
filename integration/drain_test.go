package integration

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

func waitAgentStatus(t *testing.T, c *harness.Cluster, agent *harness.Node, state string) {
	t.Helper()
	harness.Eventually(t, agent.Name+" to be "+state, func() error {
		var status report.Status
		result := c.CLI("status", "agents", "--json", "--agent", agent.Name)
		if json.Unmarshal([]byte(result.Stdout), &status) != nil || len(status.Agents) != 1 || status.Agents[0].State != state {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
}

func TestADrainOutlastsRestartsAndSparesOtherAgents(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 2})
	drained, spared := c.Agents[0], c.Agents[1]
	f := c.Framework()
	doomed, kept := harness.NewMarker(t), harness.NewMarker(t)
	deaf, other := stubbornTask("deaf", doomed), harness.Task("other", kept.Sleep())
	deaf.AgentId, other.AgentId = drained.AgentID(), spared.AgentID()
	f.Run(deaf)
	f.Run(other)
	doomedPIDs, keptPIDs := doomed.WaitSleepers(1), kept.WaitSleepers(1)

	late := c.CLI("drain", drained.Name, "--timeout", "500ms")
	assert.Equal(t, 1, late.Code)
	assert.Contains(t, late.Stderr, "--max-grace")
	assert.NotZero(t, c.CLI("drain", drained.Name, "--reactivate").Code, "its task is still being killed")

	c.Leader().Restart()
	drained.Restart()
	waitAgentStatus(t, c, drained, report.AgentDraining)
	assert.Equal(t, doomedPIDs, doomed.Sleepers(), "the kill policy is honoured")

	assert.Contains(t, mustRunCLI(t, c, "drain", drained.Address, "--max-grace", "0", "--wait"), "is drained")
	assert.Empty(t, doomed.PIDs())
	end := f.WaitEnd("deaf")
	assert.Equal(t, mesos.TaskState_TASK_KILLED, end.GetState())
	assert.Equal(t, mesos.TaskStatus_REASON_AGENT_DRAINING, end.GetReason())

	drained.Restart()
	waitAgentStatus(t, c, drained, report.AgentDrained)
	// Only the drained agent has this much free.
	waiting := c.StartCLI("run", "--cpus", "4", "--", "echo", "ran")
	waiting.Stderr.WaitFor("reeve:")
	assert.Empty(t, waiting.Stdout.String())
	mustRunCLI(t, c, "drain", deaf.GetAgentId().GetValue(), "--reactivate")
	result := waiting.Wait()
	require.Zero(t, result.Code, result.Stderr)
	assert.Equal(t, "ran\n", result.Stdout)

	assert.Contains(t, mustRunCLI(t, c, "drain", drained.Name, "--mark-gone", "--wait"), "is gone")
	assert.NotZero(t, c.CLI("drain", drained.Name, "--reactivate").Code, "gone is final")
	assert.Equal(t, keptPIDs, kept.Sleepers())
}

func TestAnAgentThatWasAwayIsDrainedWhenItReturns(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, f, marker := c.Agents[0], c.Framework(), harness.NewMarker(t)
	f.Run(harness.Task("a", marker.Sleep()))
	marker.WaitSleepers(1)
	agent.Stop()

	assert.Equal(t, 1, c.CLI("drain", agent.Name, "--timeout", "500ms").Code, "its task still runs")
	drain := c.StartCLI("drain", agent.Name, "--wait")
	drain.Stdout.WaitFor("draining")
	agent.Start()
	result := drain.Wait()
	assert.Zero(t, result.Code, result.Stderr)
	assert.Empty(t, marker.PIDs())
}
