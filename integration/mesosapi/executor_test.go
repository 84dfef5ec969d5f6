package mesosapi

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

func messageCall(t *testing.T, agent *harness.Node, p *puppet, data string) *schedulerpb.Call {
	t.Helper()
	return &schedulerpb.Call{Type: schedulerpb.Call_MESSAGE.Enum(), Message: &schedulerpb.Call_Message{
		AgentId: agent.AgentID(), ExecutorId: p.info.ExecutorId, Data: []byte(data),
	}}
}

func shutdownCall(agent *harness.Node, p *puppet) *schedulerpb.Call {
	return &schedulerpb.Call{Type: schedulerpb.Call_SHUTDOWN.Enum(), Shutdown: &schedulerpb.Call_Shutdown{AgentId: agent.AgentID(), ExecutorId: p.info.ExecutorId}}
}

func TestACustomExecutorRunsTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent := c.Framework(), c.Agents[0]
	p := newPuppet(t, c, f)
	p.run(f, "a")
	id := p.info.ExecutorId.GetValue()

	subscribed := p.waitEvent(executorpb.Event_SUBSCRIBED).Subscribed
	assert.Equal(t, f.ID, subscribed.FrameworkInfo.Id.GetValue())
	assert.Equal(t, agent.AgentID().GetValue(), subscribed.AgentInfo.Id.GetValue())
	assert.Equal(t, "for a", string(p.waitLaunch("a").Data))
	assert.Equal(t, "from a", string(f.WaitState("a", running).Data))
	assert.Equal(t, id, f.WaitState("a", running).ExecutorId.GetValue())
	sandbox := strings.TrimSpace(p.sh("pwd"))
	assert.Subset(t, strings.Fields(p.sh("env")), []string{
		"MESOS_FRAMEWORK_ID=" + f.ID, "MESOS_EXECUTOR_ID=" + id, "MESOS_SLAVE_ID=" + agent.AgentID().GetValue(), "MESOS_SLAVE_PID=slave(1)@" + agent.Address,
		"MESOS_DIRECTORY=" + sandbox, "MESOS_SANDBOX=" + sandbox, "MESOS_AGENT_ENDPOINT=" + agent.Address, "MESOS_CHECKPOINT=1",
		"MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD=5secs", "MESOS_RECOVERY_TIMEOUT=15mins", "MESOS_SUBSCRIPTION_BACKOFF_MAX=2secs",
	})

	// A second task joins the executor, whose resources are charged once.
	offers := f.TakeOffers(nil)
	assert.Equal(t, id, offers[0].ExecutorIds[0].GetValue())
	f.Release()
	f.Accept(offers, client.Launch(on(offers[0], p.task("b"))))
	p.waitLaunch("b")
	assert.InDelta(t, 0.3, getJSON[map[string]float64](t, c.Masters[0], "/metrics/snapshot")["master/cpus_used"], 1e-9)
	assert.Len(t, operate(t, c, `{"type":"GET_EXECUTORS"}`).GetExecutors.Executors, 1)
	p.report("b", finished)
	f.WaitState("b", finished)

	unlike := p.task("unlike")
	unlike.Executor = proto.CloneOf(p.info)
	unlike.Executor.Command.Value = new("true")
	f.Launch(unlike)
	assertEnd(t, f.WaitEnd("unlike"), mesos.TaskState_TASK_ERROR, mesos.TaskStatus_REASON_TASK_INVALID, "not compatible")

	f.Call(messageCall(t, agent, p, "ping"))
	assert.Equal(t, "ping", string(p.waitEvent(executorpb.Event_MESSAGE).Message.Data))
	require.NoError(t, p.call(&executorpb.Call{Type: executorpb.Call_MESSAGE.Enum(), Message: &executorpb.Call_Message{Data: []byte("pong")}}))
	assert.Equal(t, "pong", string(f.WaitEvents(schedulerpb.Event_MESSAGE, 1)[0].Message.Data))

	f.Call(parse[*schedulerpb.Call](t, `{"type":"KILL","kill":{"task_id":{"value":"a"},"kill_policy":{"grace_period":{"nanoseconds":600000000000}}}}`))
	assert.InDelta(t, 600, p.waitEvent(executorpb.Event_KILL).Kill.KillPolicy.GracePeriod.Duration().Seconds(), 60)
	p.report("a", killed)
	f.WaitState("a", killed)

	f.Call(shutdownCall(agent, p))
	p.waitEvent(executorpb.Event_SHUTDOWN)
	p.exit()
	failure := f.WaitEvents(schedulerpb.Event_FAILURE, 1)[0].Failure
	assert.Equal(t, id, failure.ExecutorId.GetValue())
	assert.EqualValues(t, 7<<8, failure.GetStatus())
	f.WaitAllOffered()
}

func TestHowACustomExecutorEnds(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()

	t.Run("it exits", func(t *testing.T) {
		p := newPuppet(t, c, f)
		p.run(f, "orphan")
		marker := p.daemon()
		p.exit()
		assertEnd(t, f.WaitEnd("orphan"), failed, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, "exited with status 7")
		assert.Empty(t, marker.PIDs())
	})
	t.Run("it ignores SHUTDOWN", func(t *testing.T) {
		p := newPuppet(t, c, f)
		p.info.ShutdownGracePeriod = &mesos.DurationInfo{Nanoseconds: new(int64(300 * time.Millisecond))}
		p.run(f, "deaf")
		marker := p.daemon()
		f.Call(shutdownCall(c.Agents[0], p))
		assertEnd(t, f.WaitEnd("deaf"), failed, mesos.TaskStatus_REASON_EXECUTOR_TERMINATED, "signal Killed")
		assert.Empty(t, marker.PIDs())
	})
	t.Run("it exceeds its memory", func(t *testing.T) {
		harness.NeedRoot(t, "it needs a memory cgroup")
		p := newPuppet(t, c, f)
		p.run(f, "greedy")
		f.Launch(p.task("neighbour"))
		p.waitLaunch("neighbour")
		p.sh("head -c 400m /dev/zero | tail")
		for _, id := range []string{"greedy", "neighbour"} {
			assertEnd(t, f.WaitEnd(id), failed, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, "Memory limit exceeded")
		}
	})
	t.Run("its framework finishes", func(t *testing.T) {
		owner := c.Framework()
		p := newPuppet(t, c, owner)
		p.info.ShutdownGracePeriod = &mesos.DurationInfo{Nanoseconds: new(int64(time.Hour))}
		p.run(owner, "done")
		p.report("done", finished)
		marker := p.daemon()
		owner.Teardown()
		p.waitEvent(executorpb.Event_SHUTDOWN)
		owner.Teardown("force=true", "wait=true")
		assert.Empty(t, marker.PIDs())
	})
	f.WaitAllOffered()
}

func TestAnExecutorThatNeverSubscribesIsEnded(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--executor-registration-timeout", "300ms"}})
	f, marker := c.Framework(), harness.NewMarker(t)
	p := newPuppet(t, c, f)
	p.info.Command.Value = new(marker.Sleep())
	f.Launch(p.task("a"))
	assertEnd(t, f.WaitEnd("a"), failed, mesos.TaskStatus_REASON_EXECUTOR_REGISTRATION_TIMEOUT, "did not register within 300ms")
	assert.Empty(t, marker.PIDs())
	f.WaitAllOffered()
}

func TestAnExecutorResubscribesAfterItsAgentRestarts(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent := c.Framework(harness.With(mesos.FrameworkInfo_Capability_PARTITION_AWARE)), c.Agents[0]
	p := newPuppet(t, c, f)
	p.run(f, "stays")
	f.Launch(p.task("ends"), p.task("listed"), p.task("missed"))
	listed := p.waitLaunch("listed")
	p.waitLaunch("missed")
	p.waitLaunch("ends")
	p.report("ends", running)
	marker := p.daemon()
	pids := marker.Sleepers()

	agent.Restart()
	end := executorUpdate("ends", finished)
	p.subscribe(&executorpb.Call_Subscribe{UnacknowledgedTasks: []*mesos.TaskInfo{listed}, UnacknowledgedUpdates: []*executorpb.Call_Update{end}})
	p.waitAcknowledged(end)
	f.WaitState("ends", finished)
	assertEnd(t, f.WaitEnd("missed"), mesos.TaskState_TASK_DROPPED, mesos.TaskStatus_REASON_AGENT_RESTARTED, "")
	p.report("listed", finished)
	f.WaitState("listed", finished)
	assert.Equal(t, pids, marker.Sleepers())

	agent.Flags = append(agent.Flags, "--executor-reregistration-timeout", "200ms")
	agent.Restart()
	assertEnd(t, f.WaitEnd("stays"), mesos.TaskState_TASK_GONE, mesos.TaskStatus_REASON_EXECUTOR_REREGISTRATION_TIMEOUT, "")
	assert.Empty(t, marker.PIDs())
}

func TestAnExecutorsBadCallsAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	p := newPuppet(t, c, f)
	f.Launch(p.task("a"))
	waitUntil(t, "the executor to start", func() bool { return p.sh("echo") != "" })
	send := func(update *executorpb.Call_Update) int {
		return client.StatusCode(p.call(&executorpb.Call{Type: executorpb.Call_UPDATE.Enum(), Update: update}))
	}
	assert.Equal(t, http.StatusForbidden, send(executorUpdate("a", running)))
	p.subscribe(&executorpb.Call_Subscribe{})
	assert.Equal(t, http.StatusBadRequest, send(executorUpdate("a", mesos.TaskState_TASK_STAGING)))
	bare := executorUpdate("a", running)
	bare.Status.Uuid = nil
	assert.Equal(t, http.StatusBadRequest, send(bare))
	assert.Empty(t, f.Updates("a"))
}

func TestMessagesThatNobodyReadsAreDropped(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Codec: codec.Protobuf})
	f, agent := c.Framework(), c.Agents[0]
	p := newPuppet(t, c, f)
	p.run(f, "a")
	message := messageCall(t, agent, p, strings.Repeat("x", 4<<20))
	grown := func(node *harness.Node, afterEach func(round int)) int {
		before := liveHeap(t, node)
		for round := range 24 {
			f.Call(message)
			afterEach(round)
		}
		return liveHeap(t, node) - before
	}

	executor := int(f.WaitState("a", running).ContainerStatus.GetExecutorPid())
	require.Greater(t, executor, 1)
	require.NoError(t, syscall.Kill(executor, syscall.SIGSTOP))
	assert.Less(t, grown(agent, func(round int) {
		if round%6 == 5 {
			// The launch follows the messages, so the agent has them all.
			f.Launch(harness.Task(fmt.Sprint(round), "true"))
			f.WaitState(fmt.Sprint(round), finished)
		}
	}), 72<<20, "for a stalled executor")

	agent.Pause()
	assert.Less(t, grown(c.Masters[0], func(int) {}), 88<<20, "for a stalled agent")
}
