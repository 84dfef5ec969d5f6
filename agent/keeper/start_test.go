//go:build linux

package keeper_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/keeper/keepertest"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

func TestMain(m *testing.M) {
	keeper.ServeIfAsked()
	// What a careless parent of the agent leaves behind, and no task may get.
	signal.Ignore(syscall.SIGHUP, syscall.SIGTTOU)
	if _, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func needRoot(t testing.TB) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

func program(r *keepertest.Rig, args ...string) *keepertest.Task {
	task := r.Task("", cgroups.Limits{})
	task.Path, task.Args = args[0], args
	return task
}

var fewFiles = []*mesos.RLimitInfo_RLimit{{Type: mesos.RLimitInfo_RLimit_RLMT_NOFILE.Enum(), Soft: proto.Uint64(77), Hard: proto.Uint64(99)}}

func TestExitStatusIsThatOfTheMainProcess(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		assert.Equal(r, 137, r.Run("exit 137").Exit().Status.ExitStatus())
		assert.Equal(r, syscall.SIGKILL, r.Run("kill -9 $$").Exit().Status.Signal())
		assert.Equal(r, 3, r.Run("(sh -c 'exit 9' &); sleep 600 & exit 3").Exit().Status.ExitStatus())
	})
}

func TestCommandInheritsNothing(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		for _, rlimits := range [][]*mesos.RLimitInfo_RLimit{nil, fewFiles} {
			output := func(args ...string) string {
				task := program(r, args...)
				task.Env, task.RLimits = []string{"A=b c\n\xff"}, rlimits
				return task.Start().Output()
			}
			assert.Equal(r, "A=b c\n\xff\n", output("env"))
			assert.Equal(r, "0\n1\n10\n11\n2\n3\n", output("ls", "/proc/self/fd"), "3 is the directory being listed, and 10 and 11 are spares")
			// Signal 32 is the C library's own, which its posix_spawn leaves ignored in all that make starts.
			assert.Regexp(r, "SigBlk:\t0{16}\nSigIgn:\t0{8}[08]0{7}\n", output("cat", "/proc/self/status"))
			stat := strings.Fields(output("cat", "/proc/self/stat"))
			assert.Equal(r, stat[0], stat[5], "it leads its session")
		}
	})
}

func TestOutputIsAppended(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		task := r.Run("echo 1111; echo err >&2;" + keepertest.AwaitGo + "echo 2")
		task.Number("stdout")
		require.NoError(r, os.Truncate(task.Stdout, 0))
		task.Touch("go")
		assert.Equal(r, "2\n", task.Output())
		assert.Equal(r, "err\n", task.File("stderr"))
	})
}

func TestUserAndRLimits(t *testing.T) {
	needRoot(t)
	keepertest.Each(t, func(r *keepertest.Rig) {
		for _, rlimits := range [][]*mesos.RLimitInfo_RLimit{nil, fewFiles} {
			task := r.Task("id -u; id -G; pwd; ulimit -Sn >/dev/stderr; ulimit -Hn >&2", cgroups.Limits{})
			task.User, task.RLimits = &keeper.User{UID: 4321, GID: 4322, Groups: []uint32{4323}}, rlimits
			assert.Equal(r, "4321\n4322 4323\n"+task.Dir+"\n", task.Start().Output())
			assert.Equal(r, rlimits != nil, task.File("stderr") == "77\n99\n")
		}
	})
}

func TestCommandJoinsANetworkAndTheNextDoesNot(t *testing.T) {
	needRoot(t)
	keepertest.Each(t, func(r *keepertest.Rig) {
		holder := exec.Command("sleep", "600")
		holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		require.NoError(r, holder.Start())
		defer func() { _ = holder.Process.Kill(); _ = holder.Wait() }()
		for _, path := range []string{fmt.Sprintf("/proc/%d/ns/net", holder.Process.Pid), "", ""} {
			want, err := os.Readlink(cmp.Or(path, "/proc/self/ns/net"))
			require.NoError(r, err)
			task := program(r, "readlink", "/proc/self/ns/net")
			task.NetNS = path
			assert.Equal(r, want+"\n", task.Start().Output())
		}
	})
}

func TestStartFailureNamesItsCause(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		file := func(content string, mode os.FileMode) func(*keepertest.Task) {
			return func(task *keepertest.Task) {
				// Written by another process, so that no fork of this one holds it open.
				require.NoError(r, exec.Command("sh", "-c", `printf "$1" >"$0"`, task.Dir+"/program", content).Run())
				require.NoError(r, os.Chmod(task.Dir+"/program", mode))
				task.Path = "./program"
			}
		}
		for want, spoil := range map[string]func(*keepertest.Task){
			"no such program in PATH (/usr/bin:/bin)": func(task *keepertest.Task) { task.Path = "no-such-program" },
			`"/no/such": no such file`:                func(task *keepertest.Task) { task.Path = "/no/such" },
			"cannot enter the working directory":      func(task *keepertest.Task) { task.Dir += "/missing" },
			"NUL byte":                                func(task *keepertest.Task) { task.Env = append(task.Env, "A=\x00") },
			"argument list too long":                  func(task *keepertest.Task) { task.Args = []string{strings.Repeat("x", 1<<20)} },
			"cannot enter the container":              func(task *keepertest.Task) { task.Leaf.Container.Seq += 1000 },
			"cannot join the container's network":     func(task *keepertest.Task) { task.NetNS = "/no/such" },
			"give both soft and hard": func(task *keepertest.Task) {
				task.RLimits = []*mesos.RLimitInfo_RLimit{{Type: fewFiles[0].Type, Soft: fewFiles[0].Soft}}
			},
			"not executable":         file("#!/bin/sh\n", 0o644),
			"interpreter is missing": file("#!/bin/sh\r\n", 0o755),
			"exec format error":      file(`\177ELF\0\0`, 0o755),
		} {
			task := r.Task("true", cgroups.Limits{})
			spoil(task)
			assert.Contains(r, task.Start().Exit().StartError, want)
		}
		script := r.Task("", cgroups.Limits{})
		file("echo no first line", 0o755)(script)
		assert.Equal(r, "no first line\n", script.Start().Output())
	})
}

func TestEveryStartOfABurstRunsOnce(t *testing.T) {
	t.Parallel()
	r := keepertest.WithCgroups(t)
	var tasks []*keepertest.Task
	for i := range 100 {
		tasks = append(tasks, r.Run(fmt.Sprintf("echo ran; exit %d", i)).Start())
	}
	for i, task := range tasks {
		assert.Equal(t, i, task.End().Status.ExitStatus())
		assert.Equal(t, "ran\n", task.File("stdout"))
	}
}

func TestKillRightBehindStartEndsTheTask(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		for range 10 {
			task := program(r, "sleep", "600").Start()
			r.Client.Kill(task.Key)
			exit := task.Exit()
			assert.True(r, exit.Status.Signal() == syscall.SIGKILL || exit.StartError == "killed before it started", "%+v", exit)
		}
	})
}

func TestHelperRunsInTheTasksContainerAndLeavesNothing(t *testing.T) {
	keepertest.Each(t, func(r *keepertest.Rig) {
		task := r.Run("exec sleep 600")
		main := task.Pid()
		helper := task.Command
		helper.Args = []string{"sh", "-c", "setsid sleep 600 & echo $! >first; exit 4"}
		status, err := r.Client.Run(r.Deadline(), helper)
		require.NoError(r, err)
		assert.Equal(r, 4, status.ExitStatus())
		assert.False(r, keepertest.Alive(task.Number("first")))

		ctx, cancel := context.WithCancel(r.Deadline())
		defer cancel()
		result := make(chan error)
		helper.Args = []string{"sh", "-c", "setsid sleep 600 & echo $! >second; wait"}
		go func() { _, err := r.Client.Run(ctx, helper); result <- err }()
		second := task.Number("second")
		container, _ := r.Tree.ContainerOf(second)
		assert.Equal(r, task.Key, container)
		cancel()
		assert.ErrorIs(r, <-result, context.Canceled)
		r.Eventually("the helper's child is gone", func() bool { return !keepertest.Alive(second) })
		assert.True(r, keepertest.Alive(main))

		helper.Path = filepath.Join(task.Dir, "missing")
		_, err = r.Client.Run(r.Deadline(), helper)
		assert.ErrorContains(r, err, "no such file")
	})
}

// BenchmarkTaskCycle is the whole life of a limited container that runs true, eight at a time.
func BenchmarkTaskCycle(b *testing.B) {
	r := keepertest.WithCgroups(b)
	r.Client.Close()
	var exits sync.Map
	config := r.Config()
	config.Notify = func(event keeper.Event) {
		if waiting, _ := exits.Load(event.Key); event.Exit != nil {
			waiting.(chan keeper.Exit) <- *event.Exit
		}
	}
	client, _, err := keeper.Connect(config)
	require.NoError(b, err)
	defer client.Close()
	var seq atomic.Uint64
	b.SetParallelism(4)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		exit := make(chan keeper.Exit, 1)
		for pb.Next() {
			key := link.UnitKey{Epoch: 1, Seq: seq.Add(1)}
			leaf := cgroups.Leaf{Container: key}
			exits.Store(key, exit)
			assert.NoError(b, r.Tree.Create(key, cgroups.Limits{MemoryBytes: 64 << 20, CPUs: 0.1, Pids: 100}))
			client.Start(key, keeper.Command{Leaf: leaf, Path: "/bin/sh", Args: []string{"sh", "-c", "true"}})
			assert.Zero(b, <-exit)
			assert.NoError(b, r.Tree.Kill(b.Context(), leaf))
			_, err := r.Tree.OOM(key)
			assert.NoError(b, err)
			r.Tree.Totals(leaf)
			assert.NoError(b, r.Tree.Destroy(b.Context(), key))
			client.Forget(key)
		}
	})
}
