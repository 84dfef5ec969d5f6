package run

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/reeve/reeve/api/mesos"
)

// The exit codes that are not the task's own follow timeout(1) and the shell.
const (
	codeTimedOut = 124
	// CodeFailure is for a run that failed without an exit status.
	CodeFailure  = 125
	codeNotRun   = 126
	codeNotFound = 127
	codeSignal   = 128
)

// The API has no field for an exit status, only these messages.
var (
	exitedWith  = regexp.MustCompile(`^Command exited with status (\d+)`)
	signalledBy = regexp.MustCompile(`^Command terminated with signal ([^;]+)`)
	notExecuted = regexp.MustCompile(`^Failed to launch container: cannot execute `)
)

// exitCode is what the run exits with for a task's end. Only TASK_FINISHED gives 0.
func exitCode(end *mesos.TaskStatus) int {
	message := end.GetMessage()
	if end.GetState() == mesos.TaskState_TASK_FINISHED {
		return 0
	}
	switch end.GetReason() {
	case mesos.TaskStatus_REASON_MAX_COMPLETION_TIME_REACHED:
		return codeTimedOut
	case mesos.TaskStatus_REASON_CONTAINER_LIMITATION, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_DISK, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY:
		return codeSignal + 9
	default:
	}
	if match := exitedWith.FindStringSubmatch(message); match != nil {
		if code, err := strconv.ParseUint(match[1], 10, 8); err == nil && code > 0 {
			return int(code)
		}
	}
	if match := signalledBy.FindStringSubmatch(message); match != nil {
		for signal := 1; signal <= 64; signal++ {
			if strings.EqualFold(syscall.Signal(signal).String(), match[1]) {
				return codeSignal + signal
			}
		}
	}
	switch {
	case !notExecuted.MatchString(message):
		return CodeFailure
	case strings.Contains(message, ": no such "):
		return codeNotFound
	default:
		return codeNotRun
	}
}

// endedByItself reports whether a command would have ended the same way outside reeve, and so needs no remark.
func endedByItself(end *mesos.TaskStatus) bool {
	return end.GetState() == mesos.TaskState_TASK_FINISHED ||
		end.GetState() == mesos.TaskState_TASK_FAILED && end.Reason == nil && exitedWith.MatchString(end.GetMessage())
}

// describe puts an update on one line.
func describe(status *mesos.TaskStatus) string {
	var details []string
	if status.Reason != nil {
		details = append(details, status.GetReason().String())
	}
	if status.Source != nil {
		details = append(details, status.GetSource().String())
	}
	if status.Healthy != nil {
		details = append(details, fmt.Sprint("healthy: ", status.GetHealthy()))
	}
	text := status.GetTaskId().GetValue() + ": " + status.GetState().String()
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	if status.GetMessage() != "" {
		text += ": " + status.GetMessage()
	}
	return text
}
