//go:build linux

package agentapi

import (
	"fmt"
	"net/http"

	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/httpapi/exchange"
)

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (s *server) operatorCall(w http.ResponseWriter, r *http.Request) {
	call := new(agentpb.Call)
	if !exchange.ReadCall(w, r, call) {
		return
	}
	out, ok := exchange.Accepted(w, r)
	if !ok {
		return
	}
	response, err := s.answer(r, call)
	if err != nil {
		writeError(w, err)
		return
	}
	response.Type = agentpb.Response_Type(agentpb.Response_Type_value[call.GetType().String()]).Enum()
	exchange.Message(w, out, response)
}

func (s *server) answer(r *http.Request, call *agentpb.Call) (response *agentpb.Response, err error) {
	if call.Type == nil {
		return nil, refuse(http.StatusBadRequest, "Expecting 'type' to be present, and to name a call of the agent's API")
	}
	response = new(agentpb.Response)
	switch call.GetType() {
	case agentpb.Call_GET_HEALTH:
		response.GetHealth = &agentpb.Response_GetHealth{Healthy: new(true)}
	case agentpb.Call_GET_VERSION:
		response.GetVersion = &agentpb.Response_GetVersion{VersionInfo: &mesos.VersionInfo{Version: new(version.Mesos)}}
	case agentpb.Call_GET_FLAGS:
		if !access.From(r.Context()).Operator {
			return nil, refuse(http.StatusForbidden, "Only an operator may read the agent's flags")
		}
		response.GetFlags = &agentpb.Response_GetFlags{Flags: exchange.Flags(s.flags)}
	case agentpb.Call_GET_METRICS:
		response.GetMetrics = &agentpb.Response_GetMetrics{Metrics: exchange.Metrics(s.metrics())}
	case agentpb.Call_GET_AGENT:
		response.GetAgent = &agentpb.Response_GetAgent{AgentInfo: s.agent.Snapshot().Info}
	case agentpb.Call_GET_STATE:
		response.GetState = getState(s.visibleState(r))
	case agentpb.Call_GET_FRAMEWORKS:
		response.GetFrameworks = getState(s.visibleState(r)).GetFrameworks
	case agentpb.Call_GET_EXECUTORS:
		response.GetExecutors = getState(s.visibleState(r)).GetExecutors
	case agentpb.Call_GET_TASKS:
		response.GetTasks = getState(s.visibleState(r)).GetTasks
	case agentpb.Call_GET_CONTAINERS:
		response.GetContainers = &agentpb.Response_GetContainers{}
		for _, c := range s.containers(r) {
			response.GetContainers.Containers = append(response.GetContainers.Containers, c.Response_GetContainers_Container)
		}
	case agentpb.Call_GET_OPERATIONS:
		// The masters apply operations, so none is ever pending here.
		response.GetOperations = &agentpb.Response_GetOperations{}
	case agentpb.Call_GET_RESOURCE_PROVIDERS:
		response.GetResourceProviders = &agentpb.Response_GetResourceProviders{}
	case agentpb.Call_LIST_FILES:
		response.ListFiles, err = s.listFiles(r, call.ListFiles.GetPath())
	case agentpb.Call_READ_FILE:
		response.ReadFile, err = s.readFile(r, call.ReadFile)
	default:
		err = refuse(http.StatusNotImplemented, "%s is not supported: %s", call.GetType(), instead(call.GetType()))
	}
	return response, err
}

func instead(kind agentpb.Call_Type) string {
	switch kind {
	case agentpb.Call_UNKNOWN:
		return "name a call of the agent's API"
	case agentpb.Call_GET_LOGGING_LEVEL, agentpb.Call_SET_LOGGING_LEVEL:
		return "start the agent with --log-level; a restart keeps its tasks"
	case agentpb.Call_ATTACH_CONTAINER_INPUT, agentpb.Call_ATTACH_CONTAINER_OUTPUT:
		return "tasks have no input, and `reeve logs -f` follows their output"
	case agentpb.Call_PRUNE_IMAGES:
		return "reeve runs no container images"
	case agentpb.Call_ADD_RESOURCE_PROVIDER_CONFIG, agentpb.Call_UPDATE_RESOURCE_PROVIDER_CONFIG,
		agentpb.Call_REMOVE_RESOURCE_PROVIDER_CONFIG, agentpb.Call_MARK_RESOURCE_PROVIDER_GONE:
		return "reeve has no resource providers; declare resources with --resources"
	default:
		return "reeve has no nested or standalone containers; launch a task group through a master"
	}
}

func getState(state view.State) *agentpb.Response_GetState {
	tasks, executors, frameworks := &agentpb.Response_GetTasks{}, &agentpb.Response_GetExecutors{}, &agentpb.Response_GetFrameworks{}
	for i, c := range state.Containers {
		if i == 0 || appOf(c) != appOf(state.Containers[i-1]) {
			frameworks.Frameworks = append(frameworks.Frameworks, &agentpb.Response_GetFrameworks_Framework{FrameworkInfo: c.Framework})
		}
		executors.Executors = append(executors.Executors, &agentpb.Response_GetExecutors_Executor{ExecutorInfo: executorOf(c)})
		for _, task := range c.Tasks {
			if stateOf(task).Terminal() {
				tasks.TerminatedTasks = append(tasks.TerminatedTasks, taskOf(c, task))
			} else {
				tasks.LaunchedTasks = append(tasks.LaunchedTasks, taskOf(c, task))
			}
		}
	}
	return &agentpb.Response_GetState{GetTasks: tasks, GetExecutors: executors, GetFrameworks: frameworks}
}
