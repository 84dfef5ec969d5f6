package report

import "github.com/reeve/reeve/api/resources"

// WhyPath answers GET with a Why. Its parameters are framework (an ID) and,
// optionally, need: the resources of one task, as in "cpus:4;mem:1024".
const WhyPath = "/reeve/v1/why"

// Why explains what a framework is being offered, and what it is not.
type Why struct {
	FrameworkID string `json:"framework_id"`
	// Reasons is never empty. Those that concern the whole framework come first.
	Reasons []Reason   `json:"reasons"`
	Roles   []RoleInfo `json:"roles"`
}

// Cause is the kind of a Reason.
type Cause string

// The causes. From CauseInactive on, each agent counts under the first that applies to it.
const (
	CauseFinished     Cause = "finished"
	CauseDisconnected Cause = "disconnected"
	CausePaused       Cause = "paused"
	CauseNoRoles      Cause = "no_roles"
	CauseNoAgents     Cause = "no_agents"
	CauseSuppressed   Cause = "suppressed"

	CauseInactive    Cause = "agent_inactive"
	CauseGPUs        Cause = "gpu_agent"
	CauseConstraints Cause = "constraints"
	CauseTooSmall    Cause = "agent_too_small"
	CauseReserved    Cause = "reserved"
	CauseOffered     Cause = "offered"
	CauseInUse       Cause = "in_use"
	CauseHeld        Cause = "held"
	CauseQuota       Cause = "quota"
	CauseFiltered    Cause = "filtered"
	CauseSaving      Cause = "saving_up"
	CauseAvailable   Cause = "available"
)

// Reason is one thing that stands between a framework and some agents.
type Reason struct {
	Cause Cause  `json:"cause"`
	Role  string `json:"role,omitempty"`
	// Message says it all in a sentence, with the remedy if there is one.
	Message string `json:"message"`
	// Agents counts the agents concerned, and Hostnames names the first few.
	Agents    int      `json:"agents,omitempty"`
	Hostnames []string `json:"hostnames,omitempty"`
	// Frameworks has the first few that hold the offers, or for which agents are saving up.
	Frameworks []string `json:"frameworks,omitempty"`
	// Seconds is how long it is until the first filter ends.
	Seconds float64 `json:"seconds,omitempty"`
}

// RoleInfo is a framework's standing in one of its roles.
type RoleInfo struct {
	Role   string  `json:"role"`
	Weight float64 `json:"weight"`
	// Share is the framework's dominant share of the cluster in this role, offers included.
	Share     float64              `json:"share"`
	Allocated resources.Quantities `json:"allocated"`
	// Limits and Consumed are those of the role's own quota.
	Limits   resources.Quantities `json:"limits,omitempty"`
	Consumed resources.Quantities `json:"consumed,omitempty"`
}
