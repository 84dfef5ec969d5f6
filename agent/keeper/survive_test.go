//go:build linux

package keeper_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/agent/keeper/keepertest"
	"github.com/reeve/reeve/api/frame"
)

func parentOf(r *keepertest.Rig, pid int) int {
	process, ok := cgroups.ReadProcess(pid)
	require.True(r, ok)
	return process.Parent
}

func keeperOf(r *keepertest.Rig, task *keepertest.Task) int {
	parent := parentOf(r, task.Pid())
	if r.Tree.HasCgroups() {
		return parent
	}
	return parentOf(r, parent)
}

func awaitDeath(r *keepertest.Rig, pid int) {
	r.Helper()
	r.Eventually("the process is gone", func() bool { return !keepertest.Alive(pid) })
}

func TestStatusWaitsForTheAgentUntilItIsForgotten(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		task := r.Run("echo ran;" + keepertest.AwaitGo + "exit 7")
		pid, first := task.Pid(), keeperOf(r, task)
		r.Client.Close()
		assert.Equal(r, []keeper.Event{{Key: task.Key, Pid: pid}}, r.Connect())
		task.Start()

		r.Client.Close()
		task.Touch("go")
		if awaitDeath(r, pid); !r.Tree.IsTransient() {
			awaitDeath(r, first)
		}
		r.Connect()
		assert.Equal(r, 7, task.Start().End().Status.ExitStatus())

		r.Client.Forget(task.Key)
		last := r.Run("true")
		last.Exit()
		r.Client.Close()
		assert.Equal(r, []keeper.Event{last.Latest()}, r.Connect())
		assert.Equal(r, "ran\n", task.File("stdout"))
	})
}

func TestTasksOutliveTheirKeeper(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		ends, stays := r.Run("echo ran;"+keepertest.AwaitGo), r.Run("exec sleep 600")
		ends.Pid()
		require.NoError(r, syscall.Kill(keeperOf(r, stays), syscall.SIGKILL))
		// The next start may die with the old keeper, but it is never left unanswered.
		r.Run("true").Exit()
		assert.Equal(r, 5, r.Run("exit 5").Exit().Status.ExitStatus())
		assert.Nil(r, ends.Start().Latest().Exit)

		ends.Touch("go")
		assert.Equal(r, keeper.Exit{Lost: true}, ends.End())
		assert.Equal(r, "ran\n", ends.File("stdout"))
		assert.Nil(r, stays.Latest().Exit)
		require.NoError(r, r.Tree.Destroy(r.Deadline(), stays.Key))
		assert.Equal(r, keeper.Exit{Lost: true}, stays.Exit())
	})
}

func TestATaskWhosePidWasNeverRecordedOutlivesItsKeeper(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		const leaveSome = "sleep 600 & setsid sh -c 'echo $$ >left; exec sleep 600' & "
		runs, ended := r.Run(leaveSome+"exec sleep 600"), r.Run(leaveSome+keepertest.AwaitGo)
		member := r.Member(r.Task("true", cgroups.Limits{}).Key, "exec sleep 600").Start()
		want := []keeper.Event{{Key: runs.Key, Pid: runs.Pid()}, {Key: member.Key, Pid: member.Pid()}, {Key: ended.Key, Exit: &keeper.Exit{Lost: true}}}
		runs.Number("left")
		ended.Number("left")
		endedPid, doomed := ended.Pid(), keeperOf(r, runs)
		r.Client.Close()
		require.NoError(r, syscall.Kill(doomed, syscall.SIGKILL))
		awaitDeath(r, doomed)
		ended.Touch("go")
		awaitDeath(r, endedPid)

		records := []byte("reeve keeper records 1\n")
		for _, event := range want {
			records, _ = frame.Append(records, &keeperpb.Report{Key: event.Key.Proto(), State: keeperpb.Report_STARTING})
		}
		files, _ := filepath.Glob(filepath.Join(r.WorkDir, keeper.Dir, "records-*"))
		require.NoError(r, os.WriteFile(files[0], records, 0o600))
		assert.ElementsMatch(r, want, r.Connect())
	})
}

func TestNoStartIsRepeatedWhenTheKeeperDiesInABurst(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	doomed := keeperOf(r, r.Run("exec sleep 600"))
	var tasks []*keepertest.Task
	for range 60 {
		tasks = append(tasks, r.Task("echo ran >>runs", cgroups.Limits{}))
	}
	for _, task := range tasks {
		task.Start()
	}
	tasks[5].Pid()
	require.NoError(t, syscall.Kill(doomed, syscall.SIGKILL))
	for _, task := range tasks {
		if exit := task.Exit(); exit.Lost {
			require.NoError(t, r.Tree.WaitEmpty(r.Deadline(), task.Leaf))
			assert.Contains(t, []string{"", "ran\n"}, task.File("runs"))
		} else {
			assert.Zero(t, exit)
			assert.Equal(t, "ran\n", task.File("runs"))
		}
	}
}

func TestKilledSubreaperTakesOnlyItsTaskWithIt(t *testing.T) {
	t.Parallel()
	r := keepertest.New(t, cgroups.NoCgroups)
	other, task := r.Run("exec sleep 600"), r.Run("(setsid sleep 600 & echo $! >orphan); exec sleep 600")
	orphan, bystander := task.Number("orphan"), other.Pid()
	require.NoError(t, syscall.Kill(parentOf(r, task.Pid()), syscall.SIGKILL))
	assert.True(t, task.Exit().Lost)
	assert.False(t, keepertest.Alive(orphan))
	assert.False(t, keepertest.Alive(task.Pid()))
	assert.True(t, keepertest.Alive(bystander))
}

func TestWipedWorkDirGetsANewKeeperAndTheOldOneLeaves(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		orphan := r.Run("exec sleep 600")
		pid, old := orphan.Pid(), keeperOf(r, orphan)
		r.Client.Close()
		require.NoError(r, os.RemoveAll(r.WorkDir))
		require.NoError(r, os.Mkdir(r.WorkDir, 0o755))

		assert.Empty(r, r.Connect())
		require.NoError(r, r.Tree.Destroy(r.Deadline(), orphan.Key))
		assert.False(r, keepertest.Alive(pid))
		awaitDeath(r, old)
		r.Client.Close()
		assert.Empty(r, r.Connect(), "the old keeper wrote nothing into the new work dir")
	})
}

func TestDamagedRecordsAreRefusedAndKept(t *testing.T) {
	t.Parallel()
	r := keepertest.New(t, cgroups.NoCgroups)
	task := r.Run("exec sleep 600")
	pid, first := task.Pid(), keeperOf(r, task)
	r.Client.Close()
	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	awaitDeath(r, first)
	files, _ := filepath.Glob(filepath.Join(r.WorkDir, keeper.Dir, "records-*"))
	require.Len(t, files, 1)
	require.NoError(t, os.Truncate(files[0], 0))

	_, _, err := keeper.Connect(r.Config())
	assert.ErrorContains(t, err, "is damaged (it has no header): delete it")
	assert.FileExists(t, files[0])
	assert.True(t, keepertest.Alive(pid))
}
