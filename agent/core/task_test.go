package core_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/checks"
	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

func TestHowACommandEnds(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*world, link.UnitKey)
		want string
	}{
		"exit 0":   {func(w *world, k link.UnitKey) { w.exit(k, 0) }, "TASK_FINISHED SOURCE_EXECUTOR: Command exited with status 0"},
		"exit 137": {func(w *world, k link.UnitKey) { w.exit(k, 137<<8) }, "TASK_FAILED SOURCE_EXECUTOR: Command exited with status 137"},
		"a signal": {func(w *world, k link.UnitKey) { w.exit(k, sigkill) }, "TASK_FAILED SOURCE_EXECUTOR: Command terminated with signal Killed"},
		"a lost status": {
			func(w *world, k link.UnitKey) { w.exit(k, core.LostStatus) },
			"TASK_FAILED REASON_EXECUTOR_TERMINATED SOURCE_AGENT: Command ended, but its exit status was lost",
		},
		"a kill": {(*world).kill, "TASK_KILLED SOURCE_EXECUTOR: Command terminated with signal Terminated"},
		"exit 0 after a kill": {
			func(w *world, k link.UnitKey) { w.deaf = true; w.kill(k); w.settle(); w.exit(k, 0) },
			"TASK_KILLED SOURCE_EXECUTOR: Command exited with status 0",
		},
		"a kill after exit 0": {
			func(w *world, k link.UnitKey) { w.exit(k, 0); w.kill(k) },
			"TASK_FINISHED SOURCE_EXECUTOR: Command exited with status 0",
		},
		"a drain": {
			func(w *world, k link.UnitKey) {
				w.order(&link.Orders{Kills: []*link.Kill{{Key: k.Proto(), Revision: 1, Cause: link.Kill_DRAIN}}})
			},
			"TASK_KILLED REASON_AGENT_DRAINING SOURCE_EXECUTOR: Command terminated with signal Terminated",
		},
		"an OOM kill that only the counters show": {func(w *world, k link.UnitKey) { w.limited[k] = outOfMemory; w.exit(k, 0) }, memoryEnd},
		"an OOM kill while the agent is down":     {func(w *world, k link.UnitKey) { w.limited[k] = outOfMemory; w.die(k, sigkill); w.crash() }, memoryEnd},
		"a limitation, and a crash after the kill": {
			func(w *world, k link.UnitKey) {
				w.holdBack = holding[core.Sweep]
				w.handle(core.Limited{Container: k, Limitation: *outOfMemory})
				w.settle()
				w.die(k, sigkill)
				w.holdBack = nil
				w.crash()
			},
			memoryEnd,
		},
		"exit 7 while the agent is down": {
			func(w *world, k link.UnitKey) { w.die(k, 7<<8); w.crash() }, "TASK_FAILED SOURCE_EXECUTOR: Command exited with status 7",
		},
		"a reboot": {func(w *world, _ link.UnitKey) { w.reboot() }, "TASK_GONE REASON_AGENT_RESTARTED SOURCE_AGENT: The agent's host restarted"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			key := w.run("app", task("a"))
			require.Equal(t, []string{"TASK_STARTING", "TASK_RUNNING"}, w.states(key))
			c.act(w, key)
			assert.Equal(t, c.want, w.ending(key))
			w.handle(core.Uploaded{App: "app", Keys: []link.UnitKey{key}})
			w.requireEmpty()
		})
	}
}

func TestNothingHappensBeforeItIsJournalled(t *testing.T) {
	w := newWorld(t)
	step := func(act func(), done func() bool) {
		t.Helper()
		w.holdBack = holding[core.Write]
		act()
		w.pass(2 * time.Second)
		require.False(t, done())
		w.holdBack = nil
		w.pass(time.Second)
		require.True(t, done())
	}
	var key link.UnitKey
	step(func() { key = w.launch("app", patient(task("a"), time.Hour)) }, func() bool { return w.containers[key] || w.watermark == key })
	w.deaf = true
	step(func() { w.kill(key) }, func() bool { return len(effects[core.Terminate](w)) > 0 })
	step(func() { w.exit(key, 0) }, func() bool { return w.end(key) != nil || !w.containers[key] })
}

func TestABurstOfTasksSharesItsWrites(t *testing.T) {
	w := newWorld(t)
	before := len(effects[core.Write](w))
	var keys []link.UnitKey
	for range 100 {
		keys = append(keys, w.launch("app", task("a")))
	}
	w.settle()
	for _, key := range keys {
		w.exit(key, 0)
	}
	require.Contains(t, w.ending(keys[99]), "TASK_FINISHED")
	assert.Equal(t, 4, len(effects[core.Write](w))-before, "the first and then all other launches, and likewise the ends")
}

func TestTheGraceOnlyComesForwardAndSurvivesARestart(t *testing.T) {
	w := newWorld(t)
	w.deaf = true
	key := w.run("app", patient(task("a"), time.Hour))
	w.kill(key)
	w.pass(time.Minute)
	for revision, grace := range []time.Duration{10 * time.Second, 2 * time.Hour} {
		w.order(&link.Orders{Kills: []*link.Kill{{Key: key.Proto(), Revision: uint32(revision + 2), GraceNanos: new(int64(grace))}}})
	}
	w.pass(5 * time.Second)
	w.restart()
	w.pass(5*time.Second - time.Millisecond)
	require.True(t, w.alive(key))
	assert.Equal(t, link.UnitDigest(key, 3), w.list.Apps[0].Digest)
	w.pass(time.Millisecond)
	assert.Equal(t, []string{"TASK_STARTING", "TASK_RUNNING", "TASK_KILLING", "TASK_KILLED"}, w.states(key))
	assert.Len(t, effects[core.Terminate](w), 1)
}

func TestAKillDuringTheFetch(t *testing.T) {
	w := newWorld(t)
	w.holdBack = holding[core.Prepare]
	key := w.run("app", task("a"))
	w.kill(key)
	w.settle()
	require.Len(t, effects[core.CancelPrepare](w), 1)
	w.holdBack, w.failures[key] = nil, "cancelled"
	assert.Equal(t, "TASK_KILLED REASON_TASK_KILLED_DURING_LAUNCH SOURCE_AGENT: Killed before delivery to the executor", w.ending(key))
	assert.Empty(t, w.processes)
	w.requireEmpty()
}

func TestALaunchThatFails(t *testing.T) {
	w := newWorld(t)
	w.holdBack = holding[core.Start]
	key := w.run("app", task("a"))
	w.pending = nil
	w.handle(core.Exited{Key: key, StartFailure: "no such file"})
	assert.Equal(t, "TASK_FAILED REASON_CONTAINER_LAUNCH_FAILED SOURCE_AGENT: Failed to launch container: no such file", w.ending(key))
	assert.Len(t, w.updates[key], 1)
	w.requireEmpty()
}

func TestAFailedReleaseIsRepeatedWithoutHoldingBackTheEnd(t *testing.T) {
	w := newWorld(t)
	key := w.run("app", task("a"))
	w.holdBack = holding[core.Release]
	w.order(&link.Orders{Stop: []string{"app"}})
	w.settle()
	require.Nil(t, w.end(key))
	w.pending, w.holdBack = nil, nil
	clear(w.containers)
	w.handle(core.Released{Key: key, Failed: true})
	w.pass(2 * time.Second)
	assert.NotNil(t, w.end(key))
	assert.Equal(t, link.Phase_STOPPING, w.list.Apps[0].Phase)
	w.pass(5 * time.Second)
	assert.Equal(t, link.Phase_UPLOADING_LOGS, w.list.Apps[0].Phase)
}

func TestMaxCompletionTimeGivesNoGrace(t *testing.T) {
	w := newWorld(t)
	info := patient(task("a"), time.Hour)
	info.MaxCompletionTime = &mesos.DurationInfo{Nanoseconds: new(int64(10 * time.Second))}
	key := w.run("app", info)
	w.pass(9 * time.Second)
	w.restart()
	require.True(t, w.alive(key))
	w.pass(time.Second)
	assert.Equal(t, "TASK_FAILED REASON_MAX_COMPLETION_TIME_REACHED SOURCE_EXECUTOR: Command terminated with signal Killed", w.ending(key))
	assert.NotContains(t, w.states(key), "TASK_KILLING")
}

func TestCheckResultsDoNotPileUpWithoutALeader(t *testing.T) {
	w := newWorld(t)
	info := task("a")
	info.Check = &mesos.CheckInfo{Type: mesos.CheckInfo_COMMAND.Enum()}
	key := w.run("app", info)
	w.away = true
	for code := range 1000 {
		w.handle(core.Probed{Key: key, Result: checks.Result{Answered: true, Code: code}})
		w.settle()
	}
	w.away = false
	w.restart()
	updates := w.updates[key]
	assert.Less(t, len(updates), 300)
	assert.EqualValues(t, 999, updates[len(updates)-1].Status.CheckStatus.Command.GetExitCode())
}

func TestContainerSizes(t *testing.T) {
	for name, c := range map[string]struct {
		resources string
		limits    map[string]float64
		want      core.Size
	}{
		"a command gets its executor's 32 MB": {"cpus:0.5;mem:100;disk:10", nil, core.Size{CPUs: 0.5, MemoryBytes: 132 << 20, DiskBytes: 10 << 20}},
		"no request is no limit":              {"cpus:1", nil, core.Size{CPUs: 1}},
		"limits cap":                          {"cpus:1;mem:100", map[string]float64{"cpus": 2, "mem": 200}, core.Size{CPUs: 1, MaxCPUs: 2, MemoryBytes: 232 << 20}},
		"infinite limits":                     {"cpus:1;mem:100", map[string]float64{"cpus": math.Inf(1), "mem": math.Inf(1)}, core.Size{CPUs: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			w, info := newWorld(t), task("a")
			info.Resources, info.Limits = resourcesOf(c.resources), map[string]*mesos.Value_Scalar{}
			for resource, limit := range c.limits {
				info.Limits[resource] = &mesos.Value_Scalar{Value: &limit}
			}
			w.run("app", info)
			assert.Equal(t, c.want, *effects[core.Prepare](w)[0].Size)
		})
	}
}

func TestAVolumeIsRemovedOnceAndBeforeItsNextUse(t *testing.T) {
	w := newWorld(t)
	w.holdBack = holding[core.DestroyVolume]
	removal := &link.DestroyVolume{Key: w.nextKey().Proto(), Role: "db", PersistenceId: "v"}
	w.down(&link.Down{Body: &link.Down_Launches{Launches: &link.Launches{Through: 1, DestroyVolumes: []*link.DestroyVolume{removal}}}})
	info := task("user")
	info.Resources = append(resourcesOf("cpus:1"), resourcesOf("disk(db):10")...)
	info.Resources[1].Disk = &mesos.Resource_DiskInfo{
		Persistence: &mesos.Resource_DiskInfo_Persistence{Id: new("v")},
		Volume:      &mesos.Volume{Mode: mesos.Volume_RW.Enum(), ContainerPath: new("data")},
	}
	user, other := w.run("app", info), w.run("app", task("other"))
	w.restart()
	require.True(t, w.alive(other))
	require.False(t, w.containers[user])
	w.holdBack = nil
	w.settle()
	require.True(t, w.alive(user))
	w.restart()
	assert.Len(t, effects[core.DestroyVolume](w), 1)
}
