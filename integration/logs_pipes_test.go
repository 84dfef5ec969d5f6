//go:build linux

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

// reopening prints 1 to 7 on stdout and 1 to 5 on stderr.
const reopening = `set -e; echo 1; echo 1 >&2; echo 2 >/dev/stdout; echo 2 >/dev/stderr; echo 3 | tee /dev/stderr
	echo 4 >>/dev/stdout; echo 4 >>/dev/stderr; echo 5 >/dev/fd/1; echo 6 >/proc/self/fd/1
	exec >/dev/stdout 2>/dev/stderr; echo 7; echo 5 >&2`

func expectReopenedLogs(t *testing.T, c *harness.Cluster, id string) {
	t.Helper()
	assert.Equal(t, numberedLines(1, 7), printedLog(t, c, id), id)
	assert.Equal(t, numberedLines(1, 5), printedLog(t, c, "--stderr", id), id)
}

func expectReopeningToLoseNothing(t *testing.T, c *harness.Cluster, id string, adjust func(*mesos.TaskInfo)) {
	t.Helper()
	f, task := c.Framework(), harness.Task(id, reopening)
	adjust(task)
	f.Launch(task)
	f.WaitState(id, mesos.TaskState_TASK_FINISHED)
	expectReopenedLogs(t, c, id)
}

func TestReopeningStdoutLosesNoLog(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, c *harness.Cluster) {
		expectReopeningToLoseNothing(t, c, "plain", func(*mesos.TaskInfo) {})
		if os.Geteuid() == 0 {
			expectReopeningToLoseNothing(t, c, "as-nobody", func(task *mesos.TaskInfo) { task.Command.User = new("nobody") })
		}

		f, custom := c.Framework(), harness.Task("custom", "")
		f.LaunchGroup("group", []*mesos.TaskInfo{harness.Task("first", reopening), harness.Task("second", reopening)})
		custom.Command, custom.Executor = nil, &mesos.ExecutorInfo{
			ExecutorId: &mesos.ExecutorID{Value: new("executor")}, Command: &mesos.CommandInfo{Value: new(reopening)},
			Resources: harness.Resources("cpus:0.1;mem:32"),
		}
		f.Launch(custom)
		for _, id := range []string{"first", "second", "custom"} {
			f.WaitEnd(id)
			expectReopenedLogs(t, c, id)
		}

		run := c.CLI("run", "--", "sh", "-c", `for i in $(seq 3000); do echo $i >/dev/stdout; done`)
		require.Zero(t, run.Code, run.Stderr)
		requireSameLog(t, numberedLines(1, 3000), run.Stdout)
	})
}

func TestReopeningStdoutOnTheBridgeLosesNoLog(t *testing.T) {
	if inOwnNetwork(t) {
		expectReopeningToLoseNothing(t, harness.Start(t, harness.Options{Agents: 1}), "isolated", func(task *mesos.TaskInfo) { onBridge(task) })
	}
}

func TestALogIsWholeWhenItsEndIsReported(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, c *harness.Cluster) {
		first, openFirst := logGate(t, c, "first")
		second, openSecond := logGate(t, c, "second")
		f, marker, agent := c.Framework(), harness.NewMarker(t), c.Agents[0]
		f.Run(harness.Task("web", "echo $$ >pid; ("+second+"; seq 11 100000; "+marker.Sleep()+") & seq 10; "+first))
		sandbox := sandboxOf(t, agent, f, "web")
		main := "/proc/" + strings.TrimSpace(harness.WaitFile(t, filepath.Join(sandbox, "pid")))

		// With no agent to end the container, the child prints after the main process has gone.
		agent.Kill()
		openFirst()
		harness.WaitRemoved(t, main)
		openSecond()
		marker.WaitSleepers(1)
		agent.Start()
		f.WaitState("web", mesos.TaskState_TASK_FINISHED)
		printed, err := os.ReadFile(filepath.Join(sandbox, "stdout"))
		require.NoError(t, err)
		requireSameLog(t, numberedLines(1, 100000), string(printed))
		require.Contains(t, f.Teardown("wait=true"), "stored")
		agent.Wipe()
		requireSameLog(t, numberedLines(1, 100000), printedLog(t, c, "web"))
	})
}

func expectOutputToOutliveAgentAndKeeper(t *testing.T, c *harness.Cluster) {
	gate, open := logGate(t, c, "gap")
	f, marker, agent := c.Framework(), harness.NewMarker(t), c.Agents[0]
	f.Run(harness.Task("survivor", "exec >/dev/stdout 2>/dev/stderr; echo $PPID >parent; seq 10; "+gate+"; seq 11 20; echo >printed; seq 21 100000; "+marker.Sleep()))
	brief := harness.NewMarker(t)
	f.Run(harness.Task("brief", gate+"; echo "+brief.String()))
	sandbox := sandboxOf(t, agent, f, "survivor")
	keeper, err := strconv.Atoi(strings.TrimSpace(harness.WaitFile(t, filepath.Join(sandbox, "parent"))))
	require.NoError(t, err)
	if parent := parentProcess(t, keeper); parent != agent.PID() {
		keeper = parent // that was the task's subreaper
	}
	require.Equal(t, agent.PID(), parentProcess(t, keeper))

	agent.Pause()
	require.NoError(t, syscall.Kill(keeper, syscall.SIGKILL))
	agent.Kill()
	open()
	harness.WaitFile(t, filepath.Join(sandbox, "printed"))
	brief.WaitGone()
	agent.Start()
	agent.WaitLog("while no keeper ran")
	marker.WaitSleepers(1)
	f.Kill("survivor")
	f.WaitState("survivor", mesos.TaskState_TASK_KILLED)
	requireSameLog(t, numberedLines(1, 100000), printedLog(t, c, "survivor"))
}

func TestALogOutlivesTheAgentAndKeeperTogether(t *testing.T) {
	withAndWithoutCgroups(t, expectOutputToOutliveAgentAndKeeper)
}

// The keeper would refuse every task under this soft limit, had it not raised its own.
func TestTasksKeepTheSoftLimitOnFilesAndTheKeeperDoesNot(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1})
	c.Agents[0].Prepare = func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -Sn 64 && exec "$@"`, "sh", cmd.Path}, cmd.Args[1:]...)
	}
	c.Start()
	assert.Equal(t, "64\n", stdoutOfFinished(t, c, c.Framework(), harness.Task("limit", "ulimit -Sn")))
}
