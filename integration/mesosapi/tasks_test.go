package mesosapi

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
	"github.com/reeve/reeve/netiso/netnstest"
)

func health(t *testing.T, probe string) *mesos.HealthCheck {
	t.Helper()
	return parse[*mesos.HealthCheck](t, `{%s,"delay_seconds":0,"interval_seconds":0.05,"grace_period_seconds":600,"consecutive_failures":2}`, probe)
}

func isHealthy(s *mesos.TaskStatus) bool { return s.GetHealthy() }

// server serves its sandbox over HTTP, with a file named ok in it.
func server(t *testing.T, id string, port int) *mesos.TaskInfo {
	t.Helper()
	return sized(id, "touch ok; "+selfWith(t, serverVariable, strconv.Itoa(port)), "cpus:0.1;mem:96")
}

func sandboxOf(c *harness.Cluster, f *harness.Framework, task string) string {
	return filepath.Join(c.Agents[0].WorkDir, "slaves", c.Agents[0].AgentID().GetValue(), "frameworks", f.ID, "executors", task, "runs", "latest")
}

func TestChecksOnTheHostsNetwork(t *testing.T) {
	t.Parallel()
	checkProbes(t, func(task *mesos.TaskInfo, port int) {
		task.Resources = append(task.Resources, harness.Resources(fmt.Sprintf("ports:[%d-%[1]d]", port))...)
	})
}

func TestChecksInATasksOwnNetwork(t *testing.T) {
	if netnstest.Inside(t, "REEVE_BINARY="+harness.Binary(t)) {
		checkProbes(t, func(task *mesos.TaskInfo, _ int) {
			task.Container = parse[*mesos.ContainerInfo](t, `{"type":"MESOS","network_infos":[{"name":"bridge"}]}`)
		})
	}
}

func checkProbes(t *testing.T, connect func(task *mesos.TaskInfo, port int)) {
	c := harness.Start(t, harness.Options{Agents: 1})
	f, port := c.Framework(), c.Agents[0].FirstPort()
	web, command, tcp := server(t, "http", port), server(t, "command", port+1), server(t, "tcp", port+2)
	web.HealthCheck = health(t, fmt.Sprintf(`"type":"HTTP","http":{"port":%d,"path":"/ok"}`, port))
	// It passes only in the task's sandbox, and where the task's socket can be seen.
	command.HealthCheck = health(t, fmt.Sprintf(`"command":{"value":"test -e ok && grep -q ':%04X 00000000:0000 0A' /proc/net/tcp"}`, port+1))
	tcp.HealthCheck = health(t, fmt.Sprintf(`"type":"TCP","tcp":{"port":%d}`, port+2))
	tcp.Check = parse[*mesos.CheckInfo](t, `{"type":"HTTP","http":{"port":%d,"path":"/ok"},"delay_seconds":0,"interval_seconds":0.05}`, port+2)
	tasks := []*mesos.TaskInfo{web, command, tcp}
	for i, task := range tasks {
		connect(task, port+i)
	}
	f.Launch(tasks...)
	answered := func(code uint32) *mesos.TaskStatus {
		return f.WaitUpdate("tcp", func(s *mesos.TaskStatus) bool { return s.CheckStatus.GetHttp().GetStatusCode() == code })
	}
	answered(http.StatusOK)
	for _, task := range tasks {
		assertEnd(t, f.WaitUpdate(task.GetName(), isHealthy), running, mesos.TaskStatus_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED, "")
		require.NoError(t, os.Remove(filepath.Join(sandboxOf(c, f, task.GetName()), "ok")))
	}
	for id, why := range map[string]string{"http": "answered 404", "command": "exited with status 1"} {
		end := f.WaitState(id, killed)
		assert.Equal(t, new(false), end.Healthy)
		assert.Contains(t, end.GetMessage(), why)
	}
	assertEnd(t, answered(http.StatusNotFound), running, mesos.TaskStatus_REASON_TASK_CHECK_STATUS_UPDATED, "")
	assert.True(t, answered(http.StatusNotFound).GetHealthy(), "a plain check has no say in health")
}

func TestTaskFeatures(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	states := func(f *harness.Framework, id string) (names []string) {
		for _, status := range f.Updates(id) {
			names = append(names, strings.TrimPrefix(status.GetState().String(), "TASK_"))
		}
		return slices.Compact(names)
	}

	t.Run("TASK_KILLING is for those who ask", func(t *testing.T) {
		aware := c.Framework(harness.With(mesos.FrameworkInfo_Capability_TASK_KILLING_STATE))
		for _, owner := range []*harness.Framework{f, aware} {
			owner.Run(harness.Task("a", harness.NewMarker(t).Sleep()))
			owner.Kill("a")
			owner.WaitState("a", killed)
		}
		assert.Equal(t, []string{"STARTING", "RUNNING", "KILLED"}, states(f, "a"))
		assert.Equal(t, []string{"STARTING", "RUNNING", "KILLING", "KILLED"}, states(aware, "a"))
	})

	t.Run("max_completion_time has no grace", func(t *testing.T) {
		marker := harness.NewMarker(t)
		task := harness.Task("slow", "trap '' TERM; "+marker.Sleep())
		task.MaxCompletionTime = &mesos.DurationInfo{Nanoseconds: new(int64(300 * time.Millisecond))}
		task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(time.Hour))}}
		quick := harness.Task("quick", "true")
		quick.MaxCompletionTime = &mesos.DurationInfo{Nanoseconds: new(int64(math.MaxInt64))}
		began := time.Now()
		f.Launch(task, quick)
		assertEnd(t, f.WaitEnd("slow"), failed, mesos.TaskStatus_REASON_MAX_COMPLETION_TIME_REACHED, "")
		assert.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)
		assert.Empty(t, marker.PIDs())
		f.WaitState("quick", finished)
	})

	t.Run("a probe that hangs is killed and counts as a failure", func(t *testing.T) {
		probe := harness.NewMarker(t)
		task := harness.Task("hung", harness.NewMarker(t).Sleep())
		task.HealthCheck = health(t, fmt.Sprintf(`"type":"COMMAND","command":{"value":"setsid sleep %s & wait"},"timeout_seconds":0.1`, probe))
		task.HealthCheck.GracePeriodSeconds = new(0.0)
		f.Launch(task)
		assert.Contains(t, f.WaitState("hung", killed).GetMessage(), "timed out")
		assert.Empty(t, probe.PIDs())
	})

	t.Run("a command check reports its exit code in a group", func(t *testing.T) {
		task := harness.Task("member", harness.NewMarker(t).Sleep())
		task.Command.Environment = parse[*mesos.Environment](t, `{"variables":[{"name":"CODE","value":"3"}]}`)
		task.Check = parse[*mesos.CheckInfo](t, `{"type":"COMMAND","command":{"command":{"value":"exit $CODE"}},"delay_seconds":0}`)
		f.LaunchGroup("pod", []*mesos.TaskInfo{task})
		f.WaitUpdate("member", func(s *mesos.TaskStatus) bool { return s.CheckStatus.GetCommand().GetExitCode() == 3 })
		assert.NotNil(t, f.WaitState("member", mesos.TaskState_TASK_STARTING).CheckStatus.GetCommand())
	})

	t.Run("what would be ignored is refused", func(t *testing.T) {
		ran := filepath.Join(c.Dir, "ran")
		for field, message := range map[string]string{
			`"container":{"type":"DOCKER","docker":{"image":"debian"}}`:                                   "Docker containers",
			`"container":{"type":"MESOS","mesos":{"image":{"type":"DOCKER","docker":{"name":"debian"}}}}`: "container images",
			`"container":{"type":"MESOS","volumes":[{"mode":"RO","container_path":"/x"}]}`:                "container.volumes",
			`"health_check":{"type":"HTTP"}`:                                                              "invalid health check",
			`"health_check":{"type":"HTTP","http":{"port":1,"path":"/%zz"}}`:                              "invalid health check",
		} {
			task := parse[*mesos.TaskInfo](t, `{"name":"","task_id":{"value":""},"agent_id":{"value":""},%s}`, field)
			id := fmt.Sprint("refused", len(field))
			proto.Merge(task, harness.Task(id, "touch "+ran))
			task.AgentId = nil
			f.Launch(task)
			assertEnd(t, f.WaitEnd(id), mesos.TaskState_TASK_ERROR, mesos.TaskStatus_REASON_TASK_INVALID, message)
		}
		assert.NoFileExists(t, ran)
	})

	t.Run("reeve run takes a URI, a role and a timeout", func(t *testing.T) {
		file := filepath.Join(c.Dir, "greeting")
		require.NoError(t, os.WriteFile(file, []byte("hello "), 0o644))
		result := c.CLI("run", "--uri", "file://"+file, "--role", "eng/web", "--", "sh", "-c", "cat greeting; echo $MESOS_ALLOCATION_ROLE")
		assert.Equal(t, "hello eng/web\n", result.Stdout, result.Stderr)
		assert.Equal(t, 124, c.CLI("run", "--timeout", "100ms", "--", "sleep", harness.NewMarker(t).String()).Code)
	})
}

func TestAHealthCheckOutlivesItsAgent(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, sick := c.Framework(), filepath.Join(c.Dir, "sick")
	task := harness.Task("a", harness.NewMarker(t).Sleep())
	task.HealthCheck = health(t, `"command":{"value":"test ! -e `+sick+`"}`)
	f.Launch(task)
	f.WaitUpdate("a", isHealthy)
	c.Agents[0].Restart()
	require.NoError(t, os.WriteFile(sick, nil, 0o644))
	assert.Equal(t, new(false), f.WaitState("a", killed).Healthy)
}
