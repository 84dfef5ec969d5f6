package report

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// StatusPath answers GET with a Status. Its parameters are a StatusQuery's.
const StatusPath = "/master/status"

// Status is the cluster at a glance. Of frameworks, tasks and hard stops it has
// only those that the caller owns. Each list is one page.
type Status struct {
	ClusterID string    `json:"cluster_id"`
	Version   string    `json:"version"`
	Time      time.Time `json:"time"`
	// Total and Used are summed over the agents that are in touch.
	Total   resources.Quantities `json:"total"`
	Used    resources.Quantities `json:"used"`
	Masters []MasterStatus       `json:"masters"`
	// Agents has first those that need attention, then the others by host name.
	Agents []AgentStatus `json:"agents"`
	// Frameworks and Tasks have the live ones first, newest first.
	Frameworks []FrameworkStatus `json:"frameworks"`
	Tasks      []TaskStatus      `json:"tasks"`
	Lingering  []Teardown        `json:"lingering"`
	// HardStops has the newest first.
	HardStops []HardStop `json:"hard_stops"`
	// Matched gives the length that each list would have without paging.
	Matched map[Section]int `json:"matched"`
	// TaskStates counts the matching tasks by state, whatever the query's State.
	TaskStates map[string]int `json:"task_states"`
}

// The values of MasterStatus.State.
const (
	MasterLeader   = "leader"
	MasterFollower = "follower"
	MasterJoining  = "joining"
	MasterDown     = "down"
)

// MasterStatus is one master, as the leader sees it.
type MasterStatus struct {
	Address string `json:"address"`
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
}

// The values of AgentStatus.State.
const (
	AgentActive       = "active"
	AgentDeactivated  = "deactivated"
	AgentDraining     = "draining"
	AgentDrained      = "drained"
	AgentDisconnected = "disconnected"
	AgentUnreachable  = "unreachable"
	AgentGone         = "gone"
)

// AgentStatus is one agent.
type AgentStatus struct {
	ID       string               `json:"id"`
	Hostname string               `json:"hostname"`
	Address  string               `json:"address"`
	Version  string               `json:"version"`
	State    string               `json:"state"`
	Total    resources.Quantities `json:"total"`
	Used     resources.Quantities `json:"used"`
	// Tasks counts the tasks and executors that have not ended.
	Tasks int `json:"tasks"`
	// Warnings says what the agent cannot enforce.
	Warnings []string `json:"warnings,omitempty"`
}

// The values of FrameworkStatus.State.
const (
	FrameworkConnected    = "connected"
	FrameworkDisconnected = "disconnected"
	FrameworkStopping     = "stopping"
	FrameworkFinished     = "finished"
)

// FrameworkStatus is one framework.
type FrameworkStatus struct {
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	User       string    `json:"user"`
	Principal  string    `json:"principal,omitempty"`
	Roles      []string  `json:"roles"`
	State      string    `json:"state"`
	Registered time.Time `json:"registered"`
	// Tasks and Used are of what has not ended.
	Tasks int                  `json:"tasks"`
	Used  resources.Quantities `json:"used"`
}

// TaskStatus is one task.
type TaskStatus struct {
	ID string `json:"id"`
	// Run tells this launch from others with the same ID. The log routes take it too.
	Run         string               `json:"run"`
	Name        string               `json:"name"`
	FrameworkID string               `json:"framework_id"`
	Framework   string               `json:"framework"`
	AgentID     string               `json:"agent_id"`
	Hostname    string               `json:"hostname"`
	State       string               `json:"state"`
	Reason      string               `json:"reason,omitempty"`
	Message     string               `json:"message,omitempty"`
	Healthy     *bool                `json:"healthy,omitempty"`
	Resources   resources.Quantities `json:"resources"`
	Launched    time.Time            `json:"launched"`
	Ended       time.Time            `json:"ended,omitzero"`
	// PeakMemoryBytes and CPUSeconds are set for an ended task, where they were measured.
	PeakMemoryBytes uint64  `json:"peak_memory_bytes,omitempty"`
	CPUSeconds      float64 `json:"cpu_seconds,omitempty"`
}

// Section names one of a Status's lists.
type Section string

// The sections.
const (
	Masters    Section = "masters"
	Agents     Section = "agents"
	Frameworks Section = "frameworks"
	Tasks      Section = "tasks"
	Lingerers  Section = "lingering"
	HardStops  Section = "hard_stops"
)

// Sections lists them all.
var Sections = []Section{Masters, Agents, Frameworks, Tasks, Lingerers, HardStops}

// The bounds of StatusQuery.Limit.
const (
	DefaultLimit = 100
	MaxLimit     = 10_000
)

// StatusQuery selects part of a Status.
type StatusQuery struct {
	// Show has the sections to fill; all if empty.
	Show []Section
	// Framework is an ID or a name. Agent is an ID, a host name or an address.
	Framework, Agent string
	// Task is a task's whole ID, and Run one TaskStatus.Run.
	Task, Run string
	// State keeps the tasks in one state, such as TASK_FAILED.
	State string
	// Search keeps what has this text in its ID or name, in any case.
	Search string
	// Limit and Offset page every list. A Limit of zero is DefaultLimit.
	Limit, Offset int
}

// Shows reports whether q asks for a section.
func (q StatusQuery) Shows(section Section) bool {
	return len(q.Show) == 0 || slices.Contains(q.Show, section)
}

// Values returns q as the parameters of StatusPath.
func (q StatusQuery) Values() url.Values {
	values := url.Values{
		"framework": {q.Framework}, "agent": {q.Agent}, "task": {q.Task}, "run": {q.Run}, "state": {q.State}, "search": {q.Search},
		"limit": {strconv.Itoa(q.Limit)}, "offset": {strconv.Itoa(q.Offset)},
	}
	for _, section := range q.Show {
		values.Add("show", string(section))
	}
	return values
}

// ParseStatusQuery reverses Values. It also takes sections joined by commas, and a state such as "failed".
func ParseStatusQuery(values url.Values) (StatusQuery, error) {
	q := StatusQuery{Framework: values.Get("framework"), Agent: values.Get("agent"), Task: values.Get("task"), Run: values.Get("run"), Search: values.Get("search")}
	for name := range strings.FieldsFuncSeq(strings.Join(values["show"], ","), func(r rune) bool { return r == ',' }) {
		section := Section(strings.ReplaceAll(strings.TrimSpace(name), "-", "_"))
		if !slices.Contains(Sections, section) {
			return q, fmt.Errorf("%q is not a section; the sections are %v", name, Sections)
		}
		q.Show = append(q.Show, section)
	}
	if state := values.Get("state"); state != "" {
		q.State = "TASK_" + strings.TrimPrefix(strings.ToUpper(state), "TASK_")
		if _, known := mesos.TaskState_value[q.State]; !known {
			return q, fmt.Errorf("%q is not a task state; the states are %v", state, slices.Sorted(maps.Keys(mesos.TaskState_value)))
		}
	}
	for name, target := range map[string]*int{"limit": &q.Limit, "offset": &q.Offset} {
		if text := values.Get(name); text != "" {
			number, err := strconv.ParseUint(text, 10, 31)
			if err != nil {
				return q, fmt.Errorf("%s must be a whole number from 0 up, not %q", name, text)
			}
			*target = int(number)
		}
	}
	if q.Limit > MaxLimit {
		return q, fmt.Errorf("limit must be at most %d; use offset for the rest", MaxLimit)
	}
	if q.Limit == 0 {
		q.Limit = DefaultLimit
	}
	return q, nil
}
