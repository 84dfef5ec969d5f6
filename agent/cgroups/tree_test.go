//go:build linux

package cgroups_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/keeper/keepertest"
	"github.com/reeve/reeve/api/link"
)

func TestMain(m *testing.M) {
	keeper.ServeIfAsked()
	os.Exit(m.Run())
}

type hierarchies struct{ Unified, Memory, CPU, Pids, Freezer string }

func dirsOf(r *keepertest.Rig) (dirs hierarchies) {
	require.NoError(r, json.Unmarshal([]byte(r.Tree.Describe()), &dirs))
	return dirs
}

func destroyAndExpectNothing(r *keepertest.Rig, task *keepertest.Task, pids ...int) {
	r.Helper()
	require.NoError(r, r.Tree.Destroy(r.Deadline(), task.Key))
	for _, pid := range pids {
		// A process leaves its cgroup a moment before it turns zombie.
		r.Eventually("the process is gone", func() bool { return !keepertest.Alive(pid) })
	}
	left, err := r.Tree.List()
	require.NoError(r, err)
	assert.NotContains(r, left, task.Key)
	assert.NoError(r, r.Tree.Destroy(r.Deadline(), task.Key), "again")
}

func TestDestroyKillsDetachedAndForkingProcesses(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		bystander := r.Run("exec sleep 600")
		// Each link of the chain forks the next and exits. It ends by itself after 3000.
		task := r.Run(`echo 'trap "" TERM; echo $$ >>chain; [ $1 -lt 3000 ] && sh link $(($1 + 1)) &' >link
			(env -i setsid sh -c 'trap "" TERM; echo $$ >detached; sh link 0; exec sleep 600' &)`)
		detached := task.Number("detached")
		task.Output()
		r.Eventually("the chain grows", func() bool { return strings.Count(task.File("chain"), "\n") > 5 })
		container, _ := r.Tree.ContainerOf(detached)
		assert.Equal(r, task.Key, container)
		_, found := r.Tree.ContainerOf(os.Getpid())
		assert.False(r, found)

		destroyAndExpectNothing(r, task, detached)
		links := task.File("chain")
		assert.Less(r, strings.Count(links, "\n"), 3000)
		r.Run("sleep 0.2").Output()
		assert.Equal(r, links, task.File("chain"))
		assert.True(r, keepertest.Alive(bystander.Pid()))
	})
}

func TestLeavesOfOneContainerAreSignalledApart(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		container := r.Task("", cgroups.Limits{}).Key
		const script = "setsid sleep 600 & echo $! >child; exec sleep 600"
		first, second, third := r.Member(container, script).Start(), r.Member(container, script).Start(), r.Member(container, script).Start()
		first.Number("child")
		killed, spared := second.Number("child"), third.Number("child")

		require.NoError(r, r.Tree.Signal(first.Leaf, syscall.SIGTERM))
		require.NoError(r, r.Tree.WaitEmpty(r.Deadline(), first.Leaf))
		assert.Equal(r, syscall.SIGTERM, first.Exit().Status.Signal())
		require.NoError(r, r.Tree.Kill(r.Deadline(), second.Leaf))
		assert.Equal(r, syscall.SIGKILL, second.Exit().Status.Signal())

		assert.True(r, keepertest.Alive(spared))
		stats, err := r.Tree.Statistics(container)
		require.NoError(r, err)
		assert.EqualValues(r, 2, stats.GetProcesses())
		assert.NotZero(r, stats.GetMemRssBytes())
		destroyAndExpectNothing(r, &keepertest.Task{Key: container}, killed, spared)
	})
}

func TestTaskIsInEveryHierarchyFromItsStart(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	task := r.Task("", cgroups.Limits{})
	task.Path, task.Args = "cat", []string{"cat", "/proc/self/cgroup"}
	dirs := dirsOf(r)
	distinct := map[string]bool{dirs.Unified: true, dirs.Memory: true, dirs.CPU: true, dirs.Pids: true}
	delete(distinct, "")
	assert.Equal(t, len(distinct), strings.Count(task.Start().Output(), "/"+task.Key.String()+"\n"))
}

func TestRootTaskCannotBreakCleanup(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	dirs := dirsOf(r)
	// Each script places the process $child. It writes only within the agent's subtree.
	scripts := map[string]string{
		"child cgroups": `for dir in $unified $memory $cpu $pids; do mkdir -p $dir/a/b $dir/c; echo $child >$dir/a/b/cgroup.procs; done`,
	}
	if dirs.Unified != "" {
		scripts["frozen"] = `mkdir $unified/a; echo $child >$unified/a/cgroup.procs; echo 1 >$unified/a/cgroup.freeze`
		scripts["threaded"] = `mkdir -p $unified/a/b; echo threaded >$unified/a/b/cgroup.type; echo $child >$unified/a/b/cgroup.procs`
	}
	if dirs.Unified != "" && dirs.Unified != dirs.Memory {
		scripts["left v2"] = `echo $child >$unified/../cgroup.procs`
		scripts["left all but memory"] = `for dir in $unified $cpu $pids; do echo $child >$dir/../cgroup.procs; done`
	}
	if dirs.Freezer != "" {
		ice := dirs.Freezer + "-ice"
		require.NoError(t, os.Mkdir(ice, 0o755))
		defer func() {
			assert.NoError(t, os.WriteFile(ice+"/freezer.state", []byte("THAWED"), 0))
			r.Eventually("the freezer is empty", func() bool { return os.Remove(ice) == nil })
		}()
		scripts["frozen in v1"] = fmt.Sprintf(`echo $child >%s/cgroup.procs; echo FROZEN >%[1]s/freezer.state`, ice)
	}
	for name, script := range scripts {
		t.Log(name)
		task := r.Task("set -e; sleep 600 & child=$!;"+script+"; echo $child >child", cgroups.Limits{})
		for name, dir := range map[string]string{"unified": dirs.Unified, "memory": dirs.Memory, "cpu": dirs.CPU, "pids": dirs.Pids} {
			if dir != "" {
				task.Env = append(task.Env, name+"="+filepath.Join(dir, task.Key.String()))
			}
		}
		task.Start().Output()
		destroyAndExpectNothing(r, task, task.Number("child"))
	}
}

func TestLimitsAreSetAndMemoryOnlyGrows(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	dirs := dirsOf(r)
	task := r.Task("for i in 1 2 3 4 5 6 7 8; do sleep 600 & done", cgroups.Limits{MemoryBytes: 64 << 20, CPUs: 0.5, MaxCPUs: 1.5, Pids: 5})
	expect := func(dir, v2File, v2, v1File, v1 string) {
		t.Helper()
		if dir != dirs.Unified {
			v2File, v2 = v1File, v1
		}
		value, err := os.ReadFile(filepath.Join(dir, task.Key.String(), v2File))
		require.NoError(t, err)
		assert.Equal(t, v2, strings.TrimSpace(string(value)))
	}
	expect(dirs.CPU, "cpu.weight", "50", "cpu.shares", "512")
	expect(dirs.CPU, "cpu.max", "150000 100000", "cpu.cfs_quota_us", "150000")
	expect(dirs.Memory, "memory.max", "67108864", "memory.limit_in_bytes", "67108864")
	assert.NotZero(t, task.Start().Exit().Status)
	r.Eventually("the shell's complaint is in", func() bool { return strings.Contains(task.File("stderr"), "fork") })

	require.NoError(t, r.Tree.Resize(task.Key, cgroups.Limits{MemoryBytes: 128 << 20, CPUs: 1e9}))
	require.NoError(t, r.Tree.Create(task.Key, cgroups.Limits{MemoryBytes: 32 << 20}))
	expect(dirs.CPU, "cpu.weight", "10000", "cpu.shares", "262144")
	expect(dirs.CPU, "cpu.max", "max 100000", "cpu.cfs_quota_us", "-1")
	expect(dirs.Memory, "memory.max", "134217728", "memory.limit_in_bytes", "134217728")
	expect(dirs.Pids, "pids.max", "max", "pids.max", "max")
}

func TestTotalsOutliveTheProcesses(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	task := r.Run("dd if=/dev/zero of=/dev/null bs=16M count=1")
	task.Output()
	totals := r.Tree.Totals(task.Leaf)
	assert.InDelta(t, 24<<20, totals.PeakMemoryBytes, 8<<20)
	assert.NotZero(t, totals.CPUNanos)
}

func TestSubtreeAndIdentityAreFoundAfterAWipe(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		task := r.Run("exec sleep 600")
		pid := task.Pid()
		require.NoError(r, r.Tree.SetIdentity("first"))
		r.Client.Close()
		require.NoError(r, os.RemoveAll(r.WorkDir))

		// Another spelling of the path, and another root, lead to the same tasks.
		alias := filepath.Join(r.TempDir(), "alias")
		require.NoError(r, os.Symlink(filepath.Dir(r.WorkDir), alias))
		tree, err := cgroups.Open(cgroups.Config{WorkDir: filepath.Join(alias, filepath.Base(r.WorkDir)), Root: "/elsewhere"})
		require.NoError(r, err)
		defer tree.Close()
		assert.Equal(r, "first", tree.Identity())
		assert.Contains(r, strings.Join(tree.Warnings(), "\n"), "--cgroup-root is ignored")
		keys, err := tree.List()
		require.NoError(r, err)
		assert.Equal(r, []link.UnitKey{task.Key}, keys)

		require.NoError(r, tree.Remove(r.Deadline()))
		r.Eventually("the task is gone", func() bool { return !keepertest.Alive(pid) })
		found, err := cgroups.Find(r.WorkDir)
		require.NoError(r, err)
		assert.Nil(r, found)
	})
}

func TestMissingLimitsAreNamed(t *testing.T) {
	t.Parallel()
	assert.Equal(t, []string{"memory, cpu and pids limits are off: --cgroup-root is none"}, keepertest.New(t, cgroups.NoCgroups).Tree.Warnings())
}
