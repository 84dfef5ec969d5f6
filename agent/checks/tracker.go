// Package checks probes tasks, and decides what the results mean. The trackers do no I/O and read no clock.
package checks

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
)

// Result is the outcome of one probe.
type Result struct {
	// Answered is false when there is no code: the probe timed out, could not start, or found nothing listening.
	Answered bool
	// Code is the command's exit code or the HTTP status.
	Code int
	// TimedOut tells a probe that hung from one that was turned away.
	TimedOut bool
	// Failure says why the probe did not pass, and is empty if it did.
	Failure string
	// Elapsed runs from the start of the watch to the end of this probe.
	Elapsed time.Duration
}

// Health follows one task's health check.
type Health struct {
	grace    time.Duration
	limit    uint32
	failures uint32
	passed   bool
}

// Verdict is what to do about one result of a health check.
type Verdict struct {
	// Report asks for an update with Healthy and REASON_TASK_HEALTH_CHECK_STATUS_UPDATED.
	Report  bool
	Healthy bool
	// Kill asks for the task to be killed, ending with healthy set to false.
	Kill bool
}

// NewHealth starts following a health check. wasHealthy is the task's last reported health, for one that is
// recovered: it gets no second grace period, and no update until something changes.
func NewHealth(check *mesos.HealthCheck, wasHealthy bool) *Health {
	return &Health{grace: mesos.Seconds(check.GetGracePeriodSeconds()), limit: check.GetConsecutiveFailures(), passed: wasHealthy}
}

// Observe takes the next result.
func (h *Health) Observe(result Result) Verdict {
	if result.Failure == "" {
		changed := !h.passed || h.failures > 0
		h.passed, h.failures = true, 0
		return Verdict{Report: changed, Healthy: true}
	}
	if !h.passed && h.grace > 0 && result.Elapsed <= h.grace {
		return Verdict{}
	}
	h.failures++
	return Verdict{Report: true, Kill: h.failures >= h.limit}
}

// Check follows one task's plain check, which never kills.
type Check struct{ status *mesos.CheckStatusInfo }

// NewCheck starts following a check. last is the status last reported, or nil.
func NewCheck(check *mesos.CheckInfo, last *mesos.CheckStatusInfo) *Check {
	if last == nil {
		last = statusOf(check.GetType(), nil)
	}
	return &Check{status: last}
}

// Status is the check_status that each of the task's updates carries. It is empty until the first result.
func (c *Check) Status() *mesos.CheckStatusInfo { return c.status }

// Observe takes the next result, and says whether to send an update with REASON_TASK_CHECK_STATUS_UPDATED.
func (c *Check) Observe(result Result) (changed bool) {
	status := statusOf(c.status.GetType(), &result)
	changed = !proto.Equal(status, c.status)
	c.status = status
	return changed
}

func statusOf(kind mesos.CheckInfo_Type, result *Result) *mesos.CheckStatusInfo {
	status := &mesos.CheckStatusInfo{Type: kind.Enum()}
	answered := result != nil && result.Answered
	switch kind {
	case mesos.CheckInfo_COMMAND:
		status.Command = &mesos.CheckStatusInfo_Command{}
		if answered {
			status.Command.ExitCode = new(int32(result.Code))
		}
	case mesos.CheckInfo_HTTP:
		status.Http = &mesos.CheckStatusInfo_Http{}
		if answered {
			status.Http.StatusCode = new(uint32(result.Code))
		}
	case mesos.CheckInfo_TCP:
		status.Tcp = &mesos.CheckStatusInfo_Tcp{}
		if result != nil && !result.TimedOut {
			status.Tcp.Succeeded = new(answered)
		}
	}
	return status
}
