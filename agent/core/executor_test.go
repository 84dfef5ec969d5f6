package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

const (
	builtIn = mesos.ExecutorInfo_DEFAULT
	custom  = mesos.ExecutorInfo_CUSTOM
	dropped = "TASK_DROPPED REASON_EXECUTOR_TERMINATED SOURCE_AGENT: The executor ended before the task reached it"
)

func TestAFailedTaskEndsItsOwnGroupOnly(t *testing.T) {
	w := newWorld(t)
	executor, keys := w.runGroup(task("a"), task("b"), task("c"))
	_, later := w.launchUnder("app", builtIn, executor, task("d"))
	w.exit(keys[0], 0)
	w.restart()
	require.True(t, w.alive(keys[1]) && w.alive(keys[2]))
	w.exit(keys[1], 3<<8)
	assert.Equal(t, "TASK_KILLED SOURCE_EXECUTOR: Command terminated with signal Terminated; killed because task 'b' of its group ended with TASK_FAILED", w.ending(keys[2]))
	w.pass(time.Second)
	require.True(t, w.alive(later[0]))
	require.Nil(t, w.end(executor))

	w.exit(later[0], 0)
	w.settle()
	assert.Zero(t, w.end(executor).ExecutorEnd.WaitStatus)
	_, late := w.launchUnder("app", builtIn, executor, task("e"))
	assert.Equal(t, dropped, w.ending(late[0]))
}

func TestAGroupForAnExecutorThatIsEndingIsDropped(t *testing.T) {
	w := newWorld(t)
	executor, keys := w.runGroup(task("a"))
	w.holdBack = func(e core.Effect) bool { sweep, ok := e.(core.Sweep); return ok && sweep.Spec.Key == executor }
	w.exit(keys[0], 0)
	w.settle()
	_, late := w.launchUnder("app", builtIn, executor, task("b"), task("c"))
	w.holdBack = nil
	assert.Equal(t, dropped, w.ending(late[0]))
	assert.Equal(t, dropped, w.ending(late[1]))
}

func TestAGroupStartsWholeOrNotAtAll(t *testing.T) {
	w := newWorld(t)
	executor, keys := w.launchUnder("app", builtIn, link.UnitKey{}, task("a"), task("b"))
	w.failures[keys[1]] = "404"
	assert.Contains(t, w.ending(keys[1]), "Failed to launch container: 404")
	assert.Contains(t, w.ending(keys[0]), "task 'b' of its group ended with TASK_FAILED")
	assert.NotNil(t, w.end(executor))
	assert.Empty(t, w.processes)
	w.requireEmpty()
}

func TestALimitationEndsEveryRunningTaskOfAGroupAlike(t *testing.T) {
	w := newWorld(t)
	_, keys := w.runGroup(task("done"), task("greedy"), patient(task("idle"), time.Hour))
	w.exit(keys[0], 0)
	w.settle()
	w.limited[w.processes[keys[1]].container] = outOfMemory
	w.exit(keys[1], sigkill)
	assert.Contains(t, w.ending(keys[0]), "TASK_FINISHED")
	for _, key := range keys[1:] {
		assert.Equal(t, memoryEnd, w.ending(key))
		assert.Equal(t, outOfMemory.Resources, w.end(key).Status.Limitation.Resources)
	}
}

func TestAContainerGrowsBeforeATaskJoinsAndKeepsItsMemory(t *testing.T) {
	w := newWorld(t)
	executor, _ := w.runGroup(task("a"))
	w.holdBack = holding[core.Resize]
	_, later := w.launchUnder("app", builtIn, executor, task("b"))
	w.settle()
	require.False(t, w.alive(later[0]))
	w.holdBack = nil
	w.settle()
	w.exit(later[0], 0)
	w.settle()
	resizes := effects[core.Resize](w)
	require.Len(t, resizes, 2)
	assert.Equal(t, core.Size{CPUs: 2.1, MemoryBytes: 232 << 20}, *resizes[0].Size)
	assert.Equal(t, core.Size{CPUs: 1.1, MemoryBytes: 232 << 20}, *resizes[1].Size)
}

// runCustom gives an executor that has subscribed and reported task "a" running.
func (w *world) runCustom() (executor, key link.UnitKey, stream core.CallID) {
	executor, keys := w.launchUnder("app", custom, link.UnitKey{}, task("a"))
	w.settle()
	stream = w.subscribe(executor, nil)
	w.settle()
	w.update(executor, executorUpdate("a", mesos.TaskState_TASK_RUNNING, 1))
	require.Equal(w.t, []string{"SUBSCRIBED", "LAUNCH", "ACKNOWLEDGED"}, w.told(stream))
	return executor, keys[0], stream
}

func TestHowACustomExecutorsTaskEnds(t *testing.T) {
	failed := func() *executorpb.Call_Update { return executorUpdate("a", mesos.TaskState_TASK_FAILED, 2) }
	for name, c := range map[string]struct {
		act  func(w *world, executor link.UnitKey)
		want string
	}{
		"the executor says so":     {func(w *world, e link.UnitKey) { w.update(e, failed()) }, "TASK_FAILED"},
		"it says so, then exits":   {func(w *world, e link.UnitKey) { w.update(e, failed()); w.exit(e, 0) }, "TASK_FAILED"},
		"it reports an OOM victim": {func(w *world, e link.UnitKey) { w.limited[e] = outOfMemory; w.update(e, failed()) }, memoryEnd},
		"it is the OOM victim":     {func(w *world, e link.UnitKey) { w.limited[e] = outOfMemory; w.exit(e, sigkill) }, memoryEnd},
		"it exits": {
			func(w *world, e link.UnitKey) { w.exit(e, 2<<8) },
			"TASK_FAILED REASON_EXECUTOR_TERMINATED SOURCE_AGENT: Executor terminated: it exited with status 2",
		},
		"it does not return after a restart": {
			func(w *world, _ link.UnitKey) { w.restart(); w.pass(time.Minute) },
			"TASK_GONE REASON_EXECUTOR_REREGISTRATION_TIMEOUT SOURCE_AGENT: Executor did not reregister within 1mins",
		},
		"the host restarts": {func(w *world, _ link.UnitKey) { w.reboot() }, "TASK_GONE REASON_AGENT_RESTARTED SOURCE_AGENT: The agent's host restarted"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			executor, key, _ := w.runCustom()
			c.act(w, executor)
			assert.Equal(t, c.want, w.ending(key))
			assert.Equal(t, c.want == "TASK_FAILED" && name == "the executor says so", w.alive(executor))
		})
	}
}

func TestAnExecutorThatNeverSubscribes(t *testing.T) {
	w := newWorld(t)
	executor, keys := w.launchUnder("app", custom, link.UnitKey{}, task("a"))
	w.pass(59 * time.Second)
	call := w.update(executor, executorUpdate("a", mesos.TaskState_TASK_RUNNING, 1))
	require.Nil(t, w.states(keys[0]))
	require.ErrorIs(t, w.answers[call], view.ErrNotSubscribed)
	w.pass(time.Second)
	assert.Contains(t, w.ending(keys[0]), "TASK_FAILED REASON_EXECUTOR_REGISTRATION_TIMEOUT")
	assert.False(t, w.alive(executor))
}

func TestAnExecutorWhoseOnlyTaskIsKilledEarlyIsStopped(t *testing.T) {
	w := newWorld(t)
	executor, keys := w.launchUnder("app", custom, link.UnitKey{}, task("a"))
	w.settle()
	w.kill(keys[0])
	assert.Contains(t, w.ending(keys[0]), "REASON_TASK_KILLED_DURING_LAUNCH")
	assert.NotNil(t, w.end(executor))
}

func TestResubscription(t *testing.T) {
	w := newWorld(t)
	executor, a, _ := w.runCustom()
	_, received := w.launchUnder("app", custom, executor, task("received"))
	_, lost := w.launchUnder("app", custom, executor, task("lost"))
	w.settle()
	w.restart()
	_, later := w.launchUnder("app", custom, executor, task("later"))
	w.kill(received[0])
	w.settle()
	stream := w.subscribe(executor, &executorpb.Call_Subscribe{
		UnacknowledgedTasks: []*mesos.TaskInfo{task("received")},
		UnacknowledgedUpdates: []*executorpb.Call_Update{
			executorUpdate("a", mesos.TaskState_TASK_RUNNING, 1), executorUpdate("a", mesos.TaskState_TASK_FINISHED, 2),
		},
	})
	assert.ElementsMatch(t, []string{"SUBSCRIBED", "ACKNOWLEDGED", "ACKNOWLEDGED", "KILL", "LAUNCH"}, w.told(stream))
	assert.Equal(t, []string{"TASK_RUNNING", "TASK_FINISHED"}, w.states(a))
	assert.Contains(t, w.ending(lost[0]), "TASK_DROPPED REASON_AGENT_RESTARTED")
	w.pass(2 * time.Minute)
	assert.Empty(t, append(w.states(received[0]), w.states(later[0])...))
	assert.True(t, w.alive(executor))
}

func TestAFinishedAppsExecutorIsShutDownThenKilled(t *testing.T) {
	w := newWorld(t)
	executor, key, stream := w.runCustom()
	w.order(&link.Orders{Stop: []string{"app"}})
	w.pass(4 * time.Second)
	require.Equal(t, "SHUTDOWN", w.told(stream)[3])
	require.True(t, w.alive(executor))
	w.pass(time.Second)
	assert.NotNil(t, w.end(key))
	assert.EqualValues(t, sigkill, w.end(executor).ExecutorEnd.WaitStatus)
	assert.Equal(t, []core.CloseStream{{Stream: stream}}, effects[core.CloseStream](w))
}

func TestAnExecutorCannotPileUpUpdates(t *testing.T) {
	w := newWorld(t)
	executor, key, _ := w.runCustom()
	w.leaderDeaf = true
	var last core.CallID
	for serial := range 300 {
		last = w.update(executor, executorUpdate("a", mesos.TaskState_TASK_RUNNING, serial+2))
	}
	w.update(executor, executorUpdate("a", mesos.TaskState_TASK_FINISHED, 999))
	assert.Equal(t, "TASK_FINISHED", w.ending(key))
	assert.ErrorContains(t, w.answers[last], "try again")
}
