//go:build linux

package agentapi

import (
	"encoding/json"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/httpapi/exchange"
)

// The agent keeps no history: the masters have it. Scripts still index the lists that would hold it.
type noHistory [0]struct{}

type legacyAgent struct {
	Version      string                     `json:"version"`
	ReeveVersion string                     `json:"reeve_version"`
	ID           string                     `json:"id"`
	PID          string                     `json:"pid"`
	Hostname     string                     `json:"hostname"`
	StartTime    float64                    `json:"start_time"`
	Master       string                     `json:"master_hostname,omitempty"`
	Resources    resources.Set              `json:"resources"`
	Attributes   map[string]json.RawMessage `json:"attributes"`
	Flags        map[string]string          `json:"flags,omitempty"`
	Frameworks   []*legacyFramework         `json:"frameworks"`
	Completed    noHistory                  `json:"completed_frameworks"`
}

type legacyFramework struct {
	ID              string           `json:"id"`
	Name            string           `json:"name"`
	User            string           `json:"user"`
	Principal       string           `json:"principal,omitempty"`
	Role            string           `json:"role,omitempty"`
	Roles           []string         `json:"roles,omitempty"`
	Hostname        string           `json:"hostname"`
	FailoverTimeout float64          `json:"failover_timeout"`
	Checkpoint      bool             `json:"checkpoint"`
	Executors       []legacyExecutor `json:"executors"`
	Completed       noHistory        `json:"completed_executors"`
}

type legacyExecutor struct {
	ID        string        `json:"id"`
	Name      string        `json:"name"`
	Source    string        `json:"source"`
	Container string        `json:"container"`
	Directory string        `json:"directory"`
	Resources resources.Set `json:"resources"`
	Tasks     []legacyTask  `json:"tasks"`
	Queued    noHistory     `json:"queued_tasks"`
	Completed noHistory     `json:"completed_tasks"`
}

type legacyTask struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	FrameworkID string            `json:"framework_id"`
	ExecutorID  string            `json:"executor_id"`
	AgentID     string            `json:"slave_id"`
	State       string            `json:"state"`
	Resources   resources.Set     `json:"resources"`
	Labels      []json.RawMessage `json:"labels,omitempty"`
	Discovery   json.RawMessage   `json:"discovery,omitempty"`
	Statuses    []legacyStatus    `json:"statuses"`
}

type legacyStatus struct {
	State           string          `json:"state"`
	Timestamp       float64         `json:"timestamp"`
	Healthy         *bool           `json:"healthy,omitempty"`
	ContainerStatus json.RawMessage `json:"container_status,omitempty"`
}

func raw(m proto.Message) json.RawMessage {
	if !m.ProtoReflect().IsValid() {
		return nil
	}
	return codec.AppendJSON(nil, m)
}

func (s *server) legacyState(w http.ResponseWriter, r *http.Request) {
	state := s.visibleState(r)
	agent := legacyAgent{
		Version: version.Mesos, ReeveVersion: version.Reeve, ID: state.Info.GetId().GetValue(), PID: "slave(1)@" + r.Host,
		Hostname: state.Info.GetHostname(), StartTime: mesos.Timestamp(s.started), Master: hostOf(state.Leader),
		Resources: setOf(state.Info.GetResources()), Attributes: resources.LegacyAttributes(state.Info.GetAttributes()),
		Frameworks: []*legacyFramework{},
	}
	if access.From(r.Context()).Operator {
		agent.Flags = s.flags
	}
	var framework *legacyFramework
	for _, c := range state.Containers {
		if framework == nil || framework.ID != appOf(c) {
			framework = newLegacyFramework(c.Framework)
			agent.Frameworks = append(agent.Frameworks, framework)
		}
		framework.Executors = append(framework.Executors, newLegacyExecutor(c))
	}
	exchange.JSON(w, agent)
}

func hostOf(address string) string { return (&url.URL{Host: address}).Hostname() }

func newLegacyFramework(info *mesos.FrameworkInfo) *legacyFramework {
	framework := &legacyFramework{
		ID: info.GetId().GetValue(), Name: info.GetName(), User: info.GetUser(), Principal: info.GetPrincipal(), Roles: info.GetRoles(),
		Hostname: info.GetHostname(), FailoverTimeout: mesos.Seconds(info.GetFailoverTimeout()).Seconds(), Checkpoint: info.GetCheckpoint(),
	}
	if len(framework.Roles) == 0 {
		framework.Role = info.GetRole()
	}
	return framework
}

func newLegacyExecutor(c view.Container) legacyExecutor {
	info := executorOf(c)
	executor := legacyExecutor{
		ID: info.GetExecutorId().GetValue(), Name: info.GetName(), Source: info.GetSource(),
		Container: c.ID, Directory: c.Directory, Resources: heldBy(c), Tasks: []legacyTask{},
	}
	for _, task := range c.Tasks {
		executor.Tasks = append(executor.Tasks, newLegacyTask(taskOf(c, task)))
	}
	return executor
}

func newLegacyTask(task *mesos.Task) legacyTask {
	out := legacyTask{
		ID: task.TaskId.GetValue(), Name: task.GetName(), FrameworkID: task.FrameworkId.GetValue(), ExecutorID: task.ExecutorId.GetValue(),
		AgentID: task.AgentId.GetValue(), State: task.GetState().String(), Resources: setOf(task.Resources),
		Discovery: raw(task.Discovery), Statuses: []legacyStatus{},
	}
	for _, label := range task.Labels.GetLabels() {
		out.Labels = append(out.Labels, raw(label))
	}
	for _, status := range task.Statuses {
		out.Statuses = append(out.Statuses, legacyStatus{status.GetState().String(), status.GetTimestamp(), status.Healthy, raw(status.ContainerStatus)})
	}
	return out
}

type legacyUsage struct {
	FrameworkID  string          `json:"framework_id"`
	ExecutorID   string          `json:"executor_id"`
	ExecutorName string          `json:"executor_name"`
	Source       string          `json:"source"`
	ContainerID  string          `json:"container_id"`
	Status       json.RawMessage `json:"status"`
	Statistics   json.RawMessage `json:"statistics"`
}

func (s *server) legacyStatistics(w http.ResponseWriter, r *http.Request) {
	list := []legacyUsage{}
	for _, c := range s.containers(r) {
		list = append(list, legacyUsage{
			c.FrameworkId.GetValue(), c.ExecutorId.GetValue(), c.GetExecutorName(), c.source,
			c.ContainerId.GetValue(), raw(c.ContainerStatus), raw(c.ResourceStatistics),
		})
	}
	exchange.JSON(w, list)
}

func (s *server) legacyMetrics(w http.ResponseWriter, _ *http.Request) { exchange.JSON(w, s.metrics()) }

func (s *server) legacyFlags(w http.ResponseWriter, _ *http.Request) {
	exchange.JSON(w, map[string]map[string]string{"flags": s.flags})
}
