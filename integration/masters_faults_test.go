package integration

import (
	"errors"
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
	"github.com/reeve/reeve/master"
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

// mastersBesides returns the other masters, and a client that calls only them.
func mastersBesides(c *harness.Cluster, excluded *harness.Node) (others []*harness.Node, via *client.Client) {
	var addresses []string
	for _, master := range c.Masters {
		if master != excluded {
			others, addresses = append(others, master), append(addresses, master.Address)
		}
	}
	return others, c.NewClient(client.Config{Masters: addresses, Patience: harness.Patience})
}

func TestALeaderCutOffWithAnUncommittedTeardownCatchesUpBySnapshot(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: append([]string{"--test-snapshot-bytes", "2048"}, unforgiving...)})
	cutOff := c.Leader()
	others, via := mastersBesides(c, cutOff)
	service := startBystander(t, c, c.FrameworkVia(via))
	for _, master := range others {
		master.Kill()
	}
	assert.Equal(t, http.StatusServiceUnavailable, cutOff.PostForm("/master/teardown", "frameworkId="+service.ID).Code)
	cutOff.Kill()
	for _, master := range others {
		master.Start()
	}
	load := startLaunchLoad(t, c, via)
	for range 8 {
		load.waitProgress()
	}

	cutOff.Start()
	waitVoters(t, c, c.Masters...)
	installs := func() int { return strings.Count(others[0].Log()+others[1].Log(), "sent a snapshot") }
	harness.Eventually(t, "a snapshot to be sent", func() error {
		if installs() == 0 {
			return errors.New("none was")
		}
		return nil
	})
	load.finish()
	waitVoters(t, c, c.Masters...)
	settled := installs()
	assertUndisturbed(service)
	assert.Equal(t, settled, installs())
	makeLeader(t, c, cutOff)
	service.waitListed(c)
}

func TestADeposedLeaderWakesAndHarmsNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	deposed := c.Leader()
	_, via := mastersBesides(c, deposed)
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
	assertEqualStates(t, c)
}

// assertEqualStates kills the masters of an idle cluster, and compares the frameworks and tasks that each has stored.
func assertEqualStates(t *testing.T, c *harness.Cluster) {
	waitVoters(t, c, c.Masters...)
	for _, stop := range []func(*harness.Node){(*harness.Node).Pause, (*harness.Node).Kill} {
		for _, node := range c.Masters {
			stop(node)
		}
	}
	states := make([][]string, len(c.Masters))
	for i, node := range c.Masters {
		stored, err := master.Recover(node.WorkDir)
		require.NoError(t, err)
		for app := range stored.State.Apps() {
			states[i] = append(states[i], fmt.Sprint(app.ID, " ", app.Live()))
			for _, task := range slices.AppendSeq(slices.Collect(stored.State.Tasks(app.ID, "")), stored.State.History(app.ID)) {
				states[i] = append(states[i], fmt.Sprint(task.ID, " ", task.Key, " ", task.Latest.State))
			}
		}
		require.NotEmpty(t, states[i])
		assert.ElementsMatch(t, states[0], states[i], node.Name)
	}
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
		assert.Contains(t, []mesos.TaskState{mesos.TaskState_TASK_STARTING, mesos.TaskState_TASK_RUNNING}, update.GetState())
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
