package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/integration/harness"
)

func postToAgent(agent *harness.Node, path, body string) harness.Answer {
	return agent.HTTP(http.MethodPost, path, http.Header{"Content-Type": {"application/json"}}, body)
}

func agentJSON[T any](t *testing.T, agent *harness.Node, path string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(agent.Get(path), &value))
	return value
}

func TestTheAgentDescribesItsTasksAndServesTheirFiles(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent, marker := c.Framework(), c.Agents[0], harness.NewMarker(t)
	f.Run(harness.Task("a", "echo hello; head -c 100000 /dev/zero >big; ln -s /etc/passwd out; mkfifo pipe; "+marker.Sleep()))
	marker.WaitSleepers(1)
	sandbox := "/frameworks/" + f.ID + "/executors/a/runs/latest"

	call := func(body string) *agentpb.Response {
		answer := postToAgent(agent, "/api/v1", body)
		require.Equal(t, http.StatusOK, answer.Code, "%s: %s", body, answer.Body)
		response := new(agentpb.Response)
		require.NoError(t, codec.JSON.Unmarshal([]byte(answer.Body), response))
		require.Contains(t, body, response.GetType().String())
		return response
	}
	state := call(`{"type":"GET_STATE"}`).GetState
	require.Len(t, state.GetTasks.LaunchedTasks, 1)
	assert.Equal(t, mesos.TaskState_TASK_RUNNING, state.GetTasks.LaunchedTasks[0].GetState())
	assert.Equal(t, f.ID, state.GetFrameworks.Frameworks[0].FrameworkInfo.Id.GetValue())
	assert.Equal(t, agent.AgentID().GetValue(), call(`{"type":"GET_AGENT"}`).GetAgent.AgentInfo.Id.GetValue())
	assert.Len(t, call(`{"type":"GET_CONTAINERS"}`).GetContainers.Containers, 1)
	assert.Len(t, call(`{"type":"LIST_FILES","list_files":{"path":"`+sandbox+`"}}`).ListFiles.FileInfos, 5)
	big := call(`{"type":"READ_FILE","read_file":{"path":"` + sandbox + `/big","offset":0}}`).ReadFile
	assert.EqualValues(t, 100000, big.GetSize())
	assert.Len(t, big.Data, 16*4096)
	for _, name := range agentpb.Call_Type_name {
		if answer := postToAgent(agent, "/api/v1", `{"type":"`+name+`"}`); answer.Code == http.StatusOK {
			assert.Contains(t, answer.Body, `"`+strings.ToLower(name)+`"`)
		} else if !strings.Contains(name, "_FILE") {
			assert.Equal(t, http.StatusNotImplemented, answer.Code, name)
			assert.Contains(t, answer.Body, name+" is not supported: ")
		}
	}

	legacy := agentJSON[struct {
		Frameworks []struct {
			Executors []struct {
				ID, Directory string
				Tasks         []harness.TaskState
			}
		}
	}](t, agent, "/slave(1)/state")
	executor := legacy.Frameworks[0].Executors[0]
	assert.Equal(t, "TASK_RUNNING", executor.Tasks[0].State)
	usage := agentJSON[[]struct {
		Source     string
		Statistics map[string]json.RawMessage
	}](t, agent, "/monitor/statistics")
	require.Len(t, usage, 1)
	assert.Equal(t, "a", usage[0].Source)
	assert.Contains(t, usage[0].Statistics, "timestamp")
	metrics := agentJSON[map[string]float64](t, agent, "/metrics/snapshot")
	assert.Subset(t, metrics, map[string]float64{"slave/registered": 1, "slave/tasks_running": 1, "slave/cpus_used": 0.1, "slave/cpus_total": 4})
	assert.Equal(t, agent.WorkDir, agentJSON[struct{ Flags map[string]string }](t, agent, "/flags").Flags["work_dir"])
	assert.Contains(t, string(agent.Get("/version")), `"version":"1.11.0"`)

	for _, dir := range []string{sandbox, executor.Directory} {
		stdout := "?path=" + url.QueryEscape(dir+"/stdout")
		assert.JSONEq(t, `{"data":"","offset":6}`, string(agent.Get("/files/read"+stdout+"&offset=-1")))
		assert.JSONEq(t, `{"data":"ell","offset":1}`, string(agent.Get("/files/read"+stdout+"&offset=1&length=3")))
		assert.Equal(t, "hello\n", string(agent.Get("/files/download"+stdout)))
	}
	assert.Contains(t, string(agent.Get("/files/browse?path="+sandbox)), `"mode":"lrwxrwxrwx"`)
	for path, code := range map[string]int{
		"": 400, sandbox: 400, sandbox + "/pipe": 400, sandbox + "/out": 400, sandbox + "/stdout&offset=x": 400,
		sandbox + "/absent": 404, "/etc/passwd": 404, sandbox + strings.Repeat("/..", 12) + "/etc/passwd": 404,
	} {
		assert.Equal(t, code, agent.HTTP(http.MethodGet, "/files/read?path="+path, nil, "").Code, path)
	}
}

func TestOnlyAnExecutorsOwnContainerMakesItsCalls(t *testing.T) {
	t.Parallel()
	checkExecutorAdmission(t, nil)
}

func TestOnlyAnIsolatedExecutorsOwnContainerMakesItsCalls(t *testing.T) {
	if inOwnNetwork(t) {
		checkExecutorAdmission(t, bridgeContainer())
	}
}

func checkExecutorAdmission(t *testing.T, container *mesos.ContainerInfo) {
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent := c.Framework(), c.Agents[0]
	subscribe := func(id string) string {
		return fmt.Sprintf(`{"type":"SUBSCRIBE","subscribe":{},"framework_id":{"value":%q},"executor_id":{"value":%q}}`, f.ID, id)
	}
	// The executor subscribes as each of names in turn, and keeps the answers in files of its own name.
	launch := func(id string, names ...string) string {
		out := filepath.Join(c.Dir, id)
		script := fmt.Sprintf(`curl -s -o /dev/null -w '%%{http_code}\n' "$MESOS_AGENT_ENDPOINT/state" >%s.state; `, out)
		for _, name := range names {
			script += fmt.Sprintf(`curl -sN -H 'Content-Type: application/json' -d '%s' "$MESOS_AGENT_ENDPOINT/api/v1/executor" >%s.%s; `, subscribe(name), out, name)
		}
		task := harness.Task(id, "")
		task.Command, task.Executor = nil, &mesos.ExecutorInfo{
			ExecutorId: &mesos.ExecutorID{Value: &id}, Command: &mesos.CommandInfo{Value: &script},
			Resources: harness.Resources("cpus:0.1;mem:64"), Container: container,
		}
		f.Launch(task)
		harness.Eventually(t, id+" to subscribe", func() error {
			if events, _ := os.ReadFile(out + "." + id); !strings.Contains(string(events), `"LAUNCH"`) {
				return fmt.Errorf("it received %q", events)
			}
			return nil
		})
		return out
	}
	launch("first", "first")
	second := launch("second", "first", "second")
	assert.Contains(t, harness.WaitFile(t, second+".first"), "outside its container")
	if container != nil {
		assert.Equal(t, "403\n", harness.WaitFile(t, second+".state"), "its way to the agent opens the executor API only")
	}

	assert.Equal(t, http.StatusForbidden, postToAgent(agent, "/api/v1/executor", subscribe("first")).Code)
	for body, cause := range map[string]string{
		subscribe("third"): "Executor cannot be found", "{": "Failed to parse",
		strings.Replace(subscribe("first"), "SUBSCRIBE", "UPDATE", 1): "'update'",
	} {
		answer := postToAgent(agent, "/api/v1/executor", body)
		assert.Equal(t, http.StatusBadRequest, answer.Code)
		assert.Contains(t, answer.Body, cause)
	}
}
