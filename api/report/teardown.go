package report

import "time"

// TeardownPath takes the form fields frameworkId, force, wait and timeout, and answers with a Teardown.
const TeardownPath = "/master/teardown"

// LingeringPath answers with Lingering.
const LingeringPath = "/master/lingering"

// The values of Teardown.Logs.
const (
	LogsPending   = "pending"
	LogsStored    = "stored"
	LogsAbandoned = "abandoned"
	// LogsUnknown is for a framework whose record was pruned.
	LogsUnknown = "unknown"
)

// Teardown says what is left of a finished framework, and where.
type Teardown struct {
	FrameworkID string `json:"framework_id"`
	Name        string `json:"name"`
	// Message says all of this in a sentence.
	Message string `json:"message"`
	// Done says that every agent has confirmed that nothing is left.
	Done bool `json:"done"`
	// Cause is why the framework finished.
	Cause      string    `json:"cause,omitempty"`
	Forced     bool      `json:"forced"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// HardStopIn is the seconds left of the grace; 0 once it has passed.
	HardStopIn float64   `json:"hard_stop_in_seconds"`
	HardStopAt time.Time `json:"hard_stop_at,omitzero"`
	Logs       string    `json:"logs"`
	Left       []Holding `json:"left"`
}

// The values of Holding.Phase.
const (
	PhaseRunning       = "running"
	PhaseStopping      = "stopping"
	PhaseUploadingLogs = "uploading logs"
	PhaseHardStopping  = "hard stopping"
	// PhaseConfirming is for an agent that is in touch, and has yet to say what it holds.
	PhaseConfirming = "confirming"
	PhaseOutOfTouch = "out of touch"
)

// Holding is what one agent may still hold of a finished framework.
type Holding struct {
	AgentID  string `json:"agent_id"`
	Hostname string `json:"hostname"`
	Address  string `json:"address"`
	Phase    string `json:"phase"`
	// Tasks counts the tasks and executors whose end is not confirmed. TaskIDs names the first few.
	Tasks   int      `json:"tasks"`
	TaskIDs []string `json:"task_ids"`
}

// Lingering lists the finished frameworks of which something may be left, and the newest hard stops.
type Lingering struct {
	Frameworks []Teardown `json:"frameworks"`
	HardStops  []HardStop `json:"hard_stops"`
}

// HardStop is the record of one framework's hard stop on one agent.
type HardStop struct {
	Time        time.Time `json:"time"`
	FrameworkID string    `json:"framework_id"`
	Name        string    `json:"name"`
	AgentID     string    `json:"agent_id"`
	Hostname    string    `json:"hostname"`
	// Phase and Tasks are what the agent reported last.
	Phase string `json:"phase"`
	Tasks int    `json:"tasks"`
	Why   string `json:"why"`
}
