package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

// makeLeader stops and starts leaders until the wanted master leads. Each hands over to one that is up.
func makeLeader(t *testing.T, c *harness.Cluster, wanted *harness.Node) {
	t.Helper()
	harness.Eventually(t, wanted.Name+" to lead", func() error {
		waitVoters(t, c, c.Masters...)
		leader := c.Leader()
		if leader == wanted {
			return nil
		}
		third := c.Masters[slices.IndexFunc(c.Masters, func(m *harness.Node) bool { return m != leader && m != wanted })]
		third.Kill()
		leader.Stop()
		leader.Start()
		third.Start()
		return fmt.Errorf("%s led", leader.Name)
	})
}

func TestADeposedLeaderWakesAndHarmsNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	deposed := c.Leader()
	var others []string
	for _, master := range c.Masters {
		if master != deposed {
			others = append(others, master.Address)
		}
	}
	via := c.NewClient(client.Config{Masters: others, Patience: harness.Patience})
	old, load := startBystander(t, c, c.FrameworkVia(via)), startLaunchLoad(t, c, via)

	// When it wakes, this framework's failover timeout has passed by its own timers.
	hangsUp := startBystander(t, c, c.FrameworkVia(via, harness.FailoverTimeout(8)))
	hangsUp.HangUp()
	due := time.Now().Add(8 * time.Second)
	harness.Eventually(t, "the leader to see the hang-up", func() error {
		if slices.ContainsFunc(c.State().Frameworks, func(f harness.FrameworkState) bool { return f.ID == hangsUp.ID && f.Connected }) {
			return fmt.Errorf("%s is connected", hangsUp.ID)
		}
		return nil
	})
	deposed.Pause()
	c.Leader()
	c.FrameworkVia(via, harness.Resuming(hangsUp.ID), harness.FailoverTimeout(8))
	load.waitProgress()
	unknownToIt := startBystander(t, c, c.FrameworkVia(via))
	time.Sleep(time.Until(due))

	deposed.Resume()
	load.waitProgress()
	waitVoters(t, c, c.Masters...)
	makeLeader(t, c, deposed)
	load.finish()
	for _, b := range []*bystander{old, hangsUp, unknownToIt} {
		b.waitListed(c)
	}
	assertUndisturbed(old, hangsUp, unknownToIt)
}

func TestAnAgentThatDiesWithTheLeaderIsTheOnlyOneLost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 2, MasterFlags: []string{"--agent-timeout", "5s"}})
	f, marker := c.Framework(harness.With(mesos.FrameworkInfo_Capability_PARTITION_AWARE)), harness.NewMarker(t)
	for _, agent := range c.Agents {
		task := harness.Task(agent.Name, marker.Sleep())
		task.AgentId = agent.AgentID()
		f.Run(task)
	}
	leader, dead, alive := c.Leader(), c.Agents[0], c.Agents[1]
	leader.Kill()
	dead.Kill()
	f.WaitUpdate(dead.Name, func(s *mesos.TaskStatus) bool { return s.GetState() == mesos.TaskState_TASK_UNREACHABLE })
	time.Sleep(link.HeartbeatInterval)
	alive.AgentID()
	for _, update := range f.Updates(alive.Name) {
		assert.Equal(t, mesos.TaskState_TASK_RUNNING, update.GetState())
	}
}

func TestMastersRestartInAnyOrder(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	var bystanders []*bystander
	for _, stop := range []func(*harness.Node){(*harness.Node).Stop, (*harness.Node).Kill} {
		bystanders = append(bystanders, startBystander(t, c, c.Framework()))
		for _, master := range c.Masters {
			stop(master)
		}
		slices.Reverse(c.Masters)
		c.Masters[0].Start()
		harness.Eventually(t, "the lone master to say why it waits", func() error {
			if listed := mustRunCLI(t, c, "peers"); !strings.Contains(listed, "needs 2 of the 3 masters") {
				return fmt.Errorf("it says %q", listed)
			}
			return nil
		})
		c.Start()
	}
	for _, b := range bystanders {
		b.waitListed(c)
	}
	assertUndisturbed(bystanders...)
}

func TestIdlingAndOversizedCallsAddNothingToTheLog(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	service := startBystander(t, c, f)
	offer := f.TakeOffers(nil)[0]
	assertUndisturbed(service) // The last acknowledgement has been stored by now.
	before := peersAt(t, c.Masters[0])[0].LastIndex

	task := harness.Task("huge", "true")
	task.AgentId, task.Data = offer.AgentId, make([]byte, 50<<20)
	err := f.Scheduler.Call(harness.Context(t), client.Accept(offer, 0, client.Launch(task)))
	assert.Equal(t, http.StatusRequestEntityTooLarge, client.StatusCode(err), "%v", err)
	time.Sleep(3 * link.HeartbeatInterval)
	assert.Equal(t, before, peersAt(t, c.Masters[0])[0].LastIndex)
	require.Len(t, f.Events(schedulerpb.Event_SUBSCRIBED), 1)
}
