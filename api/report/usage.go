package report

import (
	"time"

	"github.com/reeve/reeve/api/resources"
)

// UsagePath answers GET with a Usage. Its parameter span, such as "1h", says how far back to go.
const UsagePath = "/master/usage"

// Usage is the cluster's use over time.
type Usage struct {
	// Points are oldest first. The last is the present; each of the others is the mean of an interval.
	Points []UsagePoint `json:"points"`
}

// UsagePoint has the tasks that have not ended, and the cpus, mem, disk and gpus of the reachable agents.
type UsagePoint struct {
	Time  time.Time            `json:"time"`
	Tasks int64                `json:"tasks"`
	Total resources.Quantities `json:"total"`
	Used  resources.Quantities `json:"used"`
}
