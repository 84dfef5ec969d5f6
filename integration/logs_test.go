//go:build linux

package integration

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func numberedLines(from, to int) string {
	var text strings.Builder
	for i := from; i <= to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

// requireSameLog keeps a failure's message short.
func requireSameLog(t *testing.T, want, got string) {
	t.Helper()
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	require.True(t, want == got, "got %d bytes, want %d; from byte %d, got %.80q, want %.80q", len(got), len(want), same, got[same:], want[same:])
}

func printedLog(t *testing.T, c *harness.Cluster, args ...string) string {
	t.Helper()
	result := c.CLI(append([]string{"logs"}, args...)...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

// logGate is a shell command that waits, and a function that lets it go on.
func logGate(t *testing.T, c *harness.Cluster, name string) (command string, open func()) {
	path := filepath.Join(c.Dir, name)
	return untilFileExists(path), func() { require.NoError(t, os.WriteFile(path, nil, 0o644)) }
}

func sandboxOf(t *testing.T, agent *harness.Node, f *harness.Framework, task string) string {
	dir, err := filepath.EvalSymlinks(filepath.Join(agent.WorkDir, "slaves", agent.AgentID().GetValue(), "frameworks", f.ID, "executors", task, "runs", "latest"))
	require.NoError(t, err)
	return dir
}

func TestLogsOutliveTheAgentAndAnyOneMaster(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	binary := make([]byte, 3<<20)
	rand.Read(binary)
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "binary"), binary, 0o644))
	f := c.Framework()
	f.Launch(harness.Task("ended", "cat "+c.Dir+"/binary; seq 500000 >&2; rm stdout"), harness.Task("silent", "true"))
	f.WaitEnd("ended")
	f.Run(harness.Task("stopped", "trap 'echo last words; exit' TERM; echo ready; while :; do sleep 0.02; done"))
	follower := c.StartCLI("logs", "-f", "stopped")
	follower.Stdout.WaitFor("ready")

	require.Contains(t, f.Teardown("wait=true"), "stored")
	require.Equal(t, harness.Result{Stdout: "ready\nlast words\n"}, follower.Wait())
	c.Agents[0].Wipe()

	for _, lost := range c.Masters {
		lost.Kill()
		for _, master := range c.Masters {
			if master != lost {
				requireSameLog(t, string(binary), string(master.Get("/logs?task=ended")))
			}
		}
		require.Equal(t, numberedLines(300001, 500000), printedLog(t, c, "--stderr", "--tail", "200000", "ended"))
		require.Equal(t, "ready\nlast words\n", printedLog(t, c, "stopped"))
		require.Empty(t, printedLog(t, c, "--framework", f.ID, "silent"))
		lost.Start()
	}
}

func TestAnUploadGoesOnAfterAFailover(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, AgentFlags: []string{"--log-upload-rate=12MiB"}})
	noise := make([]byte, 24<<20)
	rand.Read(noise)
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "noise"), noise, 0o644))
	f := c.Framework()
	f.Launch(harness.Task("web", "cat "+c.Dir+"/noise"))
	f.WaitEnd("web")
	f.Teardown()
	harness.Eventually(t, "the upload has begun", func() error {
		if chunks, _ := filepath.Glob(c.Dir + "/master*/logs/*.chunks"); len(chunks) < 2 {
			return fmt.Errorf("the masters have %v", chunks)
		}
		return nil
	})
	c.Leader().Kill()
	require.Contains(t, f.Teardown("wait=true"), "stored")
	c.Agents[0].Wipe()
	requireSameLog(t, string(noise), printedLog(t, c, "web"))
}

func TestFollowingALogRidesOutEveryRestart(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	first, openFirst := logGate(t, c, "first")
	second, openSecond := logGate(t, c, "second")
	f := c.Framework()
	agentID := c.Agents[0].AgentID()
	task := harness.Task("web", "seq 1 1000; "+first+"; seq 1001 2000; "+second+"; seq 2001 3000")
	task.AgentId = agentID
	c.Agents[0].Pause()
	f.Launch(task)
	follower := c.StartCLI("logs", "-f", "web")
	c.Agents[0].Resume()
	follower.Stdout.WaitFor("\n1000\n")
	require.Equal(t, "999\n1000\n", printedLog(t, c, "--tail", "2", "web"))
	require.Equal(t, "000\n", string(c.Follower().Get(fmt.Sprint("/logs?task=web&offset=", len(numberedLines(1, 1000))-4))))

	for _, master := range c.Masters {
		master.Restart()
	}
	openFirst()
	follower.Stdout.WaitFor("\n2000\n")
	c.Agents[0].Kill()
	openSecond()
	c.Agents[0].Start()
	require.Equal(t, harness.Result{Stdout: numberedLines(1, 3000)}, follower.Wait())
}

func TestAFollowerStartsAgainWhenATaskTruncatesItsLog(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	lines := []string{"the first line", "shorter", "as long", "longer than any line before it", "the last line, which is longer again"}
	var script string
	var gates []func()
	for i, line := range lines {
		gate, open := logGate(t, c, fmt.Sprint("gate", i))
		script, gates = script+gate+"; echo "+line+" >stderr; ", append(gates, open)
	}
	f := c.Framework()
	f.Run(harness.Task("web", script))
	follower := c.StartCLI("logs", "-f", "--stderr", "web")
	for i, open := range gates {
		open()
		follower.Stdout.WaitFor(lines[i] + "\n")
	}
	require.Equal(t, harness.Result{Stdout: strings.Join(lines, "\n") + "\n"}, follower.Wait())
	require.Contains(t, f.Teardown("wait=true"), "stored")
	require.Equal(t, lines[len(lines)-1]+"\n", printedLog(t, c, "--stderr", "web"))

	busy := c.CLI("run", "--", "sh", "-c", `for i in $(seq 3000); do echo "line $i end" >stdout; done`)
	require.Zero(t, busy.Code, busy.Stderr)
	require.Regexp(t, `^(line \d+ end\n)*line 3000 end\n$`, busy.Stdout)

	f = c.Framework()
	f.Run(harness.Task("unsaved", "echo out; "+harness.NewMarker(t).Sleep()))
	c.Agents[0].Wipe()
	c.Agents[0].Start()
	f.WaitEnd("unsaved")
	require.Contains(t, c.CLI("logs", "unsaved").Stderr, "its agent is gone")
}

func TestLogsAreFoundByTaskID(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:200;mem:100000;disk:10000"})
	master, f, other := c.Masters[0], c.Framework(), c.Framework()
	var end *mesos.TaskStatus
	for _, word := range []string{"older", "newer"} {
		f.Launch(harness.Task("reused", "echo "+word))
		end = f.WaitUpdate("reused", func(s *mesos.TaskStatus) bool { return s.GetState().Terminal() && !bytes.Equal(s.Uuid, end.GetUuid()) })
		require.Equal(t, mesos.TaskState_TASK_FINISHED, end.GetState(), "%v", end)
		// The ID is free only once its end is acknowledged, which the framework would do in its own time.
		f.Call(client.Acknowledge(end))
	}
	require.Equal(t, "newer\n", printedLog(t, c, "reused"))

	f.LaunchGroup("group", []*mesos.TaskInfo{harness.Task("left", "echo left"), harness.Task("right", "echo right")})
	require.Equal(t, "left\n", printedLog(t, c, "-f", "left"))
	require.Equal(t, "right\n", printedLog(t, c, "-f", "right"))

	// A framework's history holds its last 1,000 tasks.
	var many []*mesos.TaskInfo
	for i := range 1001 {
		many = append(many, harness.Task(fmt.Sprint("filler-", i), fmt.Sprint("echo ", i)))
	}
	f.Launch(many...)
	harness.Eventually(t, "the record is pruned", func() error {
		if strings.Contains(string(master.Get("/master/state")), `"reused"`) {
			return fmt.Errorf("it is still in the state")
		}
		return nil
	})
	require.Contains(t, f.Teardown("wait=true"), "stored")
	require.Equal(t, "newer\n", printedLog(t, c, "reused"))
	for i := 0; i < 900; i += 45 {
		require.Equal(t, fmt.Sprintln(i), string(master.Get(fmt.Sprint("/logs?task=filler-", i))))
	}

	other.Launch(harness.Task("reused", "echo other"))
	require.Equal(t, "other\n", printedLog(t, c, "-f", "--framework", other.ID, "reused"))
	ambiguous := c.CLI("logs", "reused")
	require.NotZero(t, ambiguous.Code)
	for _, word := range []string{"--framework", f.ID, other.ID} {
		require.Contains(t, ambiguous.Stderr, word)
	}

	for query, status := range map[string]int{
		"task=reused": http.StatusConflict, "task=unheard-of": http.StatusNotFound, "task=left&framework=none": http.StatusNotFound,
		"": http.StatusBadRequest, "task=../x": http.StatusBadRequest, "task=left&stream=stdin": http.StatusBadRequest,
		"task=left&offset=-1": http.StatusBadRequest, "task=left&tail=1&offset=1": http.StatusBadRequest, "task=left&folow=true": http.StatusBadRequest,
	} {
		answer := master.HTTP(http.MethodGet, "/logs?"+query, nil, "")
		require.Equal(t, status, answer.Code, "%s: %s", query, answer.Body)
	}
	err := c.Client.Logs(context.Background(), client.LogRequest{Task: "unheard-of"}, os.Stderr)
	require.Equal(t, http.StatusNotFound, client.StatusCode(err))
}
