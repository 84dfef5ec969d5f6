// Package mesos has the common messages of the Mesos v1 API.
package mesos

import (
	"math"
	"time"
)

// Terminal reports whether a task in this state has ended for good.
func (s TaskState) Terminal() bool {
	switch s {
	case TaskState_TASK_FINISHED, TaskState_TASK_FAILED, TaskState_TASK_KILLED, TaskState_TASK_ERROR,
		TaskState_TASK_LOST, TaskState_TASK_DROPPED, TaskState_TASK_GONE, TaskState_TASK_GONE_BY_OPERATOR:
		return true
	default:
		return false
	}
}

// Timestamp gives a time as Mesos does: seconds since 1970.
func Timestamp(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// MaxDuration is where durations saturate. Several can be added without overflow.
const MaxDuration = 50 * 365 * 24 * time.Hour

// Seconds converts a count of seconds from the wire. It saturates at zero and at MaxDuration.
func Seconds(seconds float64) time.Duration {
	if math.IsNaN(seconds) {
		return 0
	}
	return time.Duration(min(max(seconds, 0), MaxDuration.Seconds()) * float64(time.Second))
}

// Duration saturates like Seconds.
func (d *DurationInfo) Duration() time.Duration {
	return min(max(time.Duration(d.GetNanoseconds()), 0), MaxDuration)
}
