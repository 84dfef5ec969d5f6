//go:build linux

package agentapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/api/redact"
	"github.com/reeve/reeve/api/resources"
)

// visibleState has only the containers of the caller's own frameworks, ordered by framework.
func (s *server) visibleState(r *http.Request) view.State {
	state, caller := s.agent.Snapshot(), access.From(r.Context())
	state.Containers = slices.DeleteFunc(slices.Clone(state.Containers), func(c view.Container) bool {
		return !caller.Owns(c.Framework.GetPrincipal())
	})
	slices.SortFunc(state.Containers, func(a, b view.Container) int {
		return cmp.Or(cmp.Compare(appOf(a), appOf(b)), a.Key.Compare(b.Key))
	})
	return state
}

func appOf(c view.Container) string { return c.Framework.GetId().GetValue() }

// executorOf gives a command task the executor that it would have in Mesos, which bears the task's ID.
func executorOf(c view.Container) *mesos.ExecutorInfo {
	if c.Executor != nil || len(c.Tasks) == 0 {
		return redact.Executor(c.Executor)
	}
	task := c.Tasks[0].Info
	return &mesos.ExecutorInfo{
		ExecutorId:  &mesos.ExecutorID{Value: task.TaskId.Value},
		FrameworkId: c.Framework.GetId(),
		Name:        new("Command Executor (Task: " + task.TaskId.GetValue() + ")"),
		Source:      task.TaskId.Value,
		Labels:      task.Labels,
	}
}

func stateOf(task view.Task) mesos.TaskState {
	if task.Status == nil {
		return mesos.TaskState_TASK_STAGING
	}
	return task.Status.GetState()
}

func taskOf(c view.Container, task view.Task) *mesos.Task {
	info := task.Info
	out := &mesos.Task{
		Name: info.Name, TaskId: info.TaskId, FrameworkId: c.Framework.GetId(), ExecutorId: c.Executor.GetExecutorId(),
		AgentId: info.AgentId, State: stateOf(task).Enum(), Resources: info.Resources, Labels: info.Labels,
		Discovery: info.Discovery, Container: info.Container, HealthCheck: redact.HealthCheck(info.HealthCheck), KillPolicy: info.KillPolicy,
		Limits: info.Limits,
	}
	if user := info.GetCommand().GetUser(); user != "" {
		out.User = &user
	}
	if task.Status != nil {
		out.Statuses = []*mesos.TaskStatus{proto.CloneOf(task.Status)}
		out.Statuses[0].Data = nil
	}
	return out
}

// setOf reads resources that a master or the agent's flags have already checked.
func setOf(list []*mesos.Resource) resources.Set {
	set, _ := resources.FromProto(list)
	return set
}

func heldBy(c view.Container) resources.Set {
	held := setOf(c.Executor.GetResources())
	for _, task := range c.Tasks {
		if !stateOf(task).Terminal() {
			held = held.Add(setOf(task.Info.Resources))
		}
	}
	return held
}

// usage is a running container, with the one field that only the legacy endpoint has.
type usage struct {
	*agentpb.Response_GetContainers_Container
	source string
}

func (s *server) containers(r *http.Request) []usage {
	var list []usage
	for _, c := range s.visibleState(r).Containers {
		statistics, err := s.agent.Statistics(c.Key)
		if err != nil {
			continue // it has not started, or has just ended
		}
		id, executor := &mesos.ContainerID{Value: new(c.ID)}, executorOf(c)
		status := &mesos.ContainerStatus{ContainerId: id}
		if len(c.Tasks) > 0 {
			status.NetworkInfos = c.Tasks[0].Status.GetContainerStatus().GetNetworkInfos()
		}
		list = append(list, usage{&agentpb.Response_GetContainers_Container{
			FrameworkId: c.Framework.GetId(), ExecutorId: executor.GetExecutorId(), ExecutorName: new(executor.GetName()),
			ContainerId: id, ContainerStatus: status, ResourceStatistics: statistics,
		}, executor.GetSource()})
	}
	return list
}

// metrics are the gauges of Mesos's agent that have a meaning here.
func (s *server) metrics() map[string]float64 {
	state := s.agent.Snapshot()
	metrics := map[string]float64{
		"slave/uptime_secs": time.Since(s.started).Seconds(), "slave/executors_running": float64(len(state.Containers)),
		"slave/registered": 0, "slave/tasks_staging": 0, "slave/tasks_starting": 0, "slave/tasks_running": 0, "slave/tasks_killing": 0,
	}
	if state.Leader != "" {
		metrics["slave/registered"] = 1
	}
	apps, used := map[string]bool{}, map[string]int64{}
	total := setOf(state.Info.GetResources())
	names := []string{"cpus", "mem", "disk", "gpus"}
	for _, c := range state.Containers {
		apps[appOf(c)] = true
		held := heldBy(c)
		for _, name := range names {
			used[name] += held.Scalar(name)
		}
		for _, task := range c.Tasks {
			if taskState := stateOf(task); !taskState.Terminal() {
				metrics["slave/tasks_"+strings.ToLower(strings.TrimPrefix(taskState.String(), "TASK_"))]++
			}
		}
	}
	metrics["slave/frameworks_active"] = float64(len(apps))
	for _, name := range names {
		maps.Copy(metrics, map[string]float64{
			"slave/" + name + "_total":   resources.Float(total.Scalar(name)),
			"slave/" + name + "_used":    resources.Float(used[name]),
			"slave/" + name + "_percent": float64(used[name]) / float64(max(total.Scalar(name), 1)),
		})
	}
	return metrics
}
