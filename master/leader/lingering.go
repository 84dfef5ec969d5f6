package leader

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// namedTasks and namedAgents bound what a report spells out.
const (
	namedTasks  = 10
	namedAgents = 5
)

// Lingering lists the caller's finished apps of which something may be left, and their newest hard stops first.
func (l *Leader) Lingering(caller access.Principal) report.Lingering {
	all := report.Lingering{Frameworks: []report.Teardown{}, HardStops: []report.HardStop{}}
	for app := range l.state.FinishedApps() {
		if app.Bookings > 0 && caller.Owns(app.Info.GetPrincipal()) {
			all.Frameworks = append(all.Frameworks, l.Left(app.ID))
		}
	}
	for _, record := range slices.Backward(l.state.HardStops) {
		if app := l.state.App(record.App); caller.Operator || app != nil && caller.Owns(app.Info.GetPrincipal()) {
			all.HardStops = append(all.HardStops, hardStopReport(record))
		}
	}
	return all
}

// Left says what is left of a finished app.
func (l *Leader) Left(id string) report.Teardown {
	left := report.Teardown{FrameworkID: id, Done: true, Logs: report.LogsUnknown, Left: []report.Holding{}}
	if app := l.state.App(id); app != nil && app.Finish != nil {
		l.describeFinish(app, &left)
	}
	left.Message = leftMessage(left)
	return left
}

func (l *Leader) describeFinish(app *fsm.App, left *report.Teardown) {
	finish, until := app.Finish, app.Finish.HardStopAt-l.now.Log
	left.Name, left.Cause, left.Forced = app.Info.GetName(), causeText(finish.Cause), finish.Forced
	left.FinishedAt, left.Done = finish.Wall.Time(), app.Bookings == 0
	switch {
	case app.LogsAbandoned:
		left.Logs = report.LogsAbandoned
	case left.Done:
		left.Logs = report.LogsStored
	default:
		left.Logs = report.LogsPending
	}
	if left.Done {
		return
	}
	left.HardStopIn, left.HardStopAt = max(until, 0).Round(time.Millisecond).Seconds(), l.now.Wall.Add(until).UTC()
	names, counts := map[string][]string{}, map[string]int{}
	for task := range l.state.Tasks(app.ID, "") {
		if task.Ended() {
			continue
		}
		if counts[task.Node]++; counts[task.Node] <= namedTasks {
			names[task.Node] = append(names[task.Node], task.ID)
		}
	}
	for id := range l.state.NodesOf(app.ID) {
		node := l.state.Node(id)
		booking, _ := l.state.Booking(id, app.ID)
		left.Left = append(left.Left, report.Holding{
			AgentID: id, Hostname: node.Info.GetHostname(), Address: node.Address, Phase: l.phaseOf(booking),
			Tasks: counts[id], TaskIDs: append([]string{}, names[id]...),
		})
	}
}

func (l *Leader) phaseOf(booking fsm.Booking) string {
	switch {
	case !l.InTouch(booking.Node):
		return report.PhaseOutOfTouch
	case booking.HardStopped:
		return report.PhaseHardStopping
	}
	for _, entry := range l.sessions[booking.Node].list.GetApps() {
		if entry.App == booking.App && entry.Phase != link.Phase_RUNNING {
			return phaseText(entry.Phase)
		}
	}
	if booking.Units > 0 {
		return report.PhaseStopping
	}
	return report.PhaseConfirming
}

func leftMessage(left report.Teardown) string {
	if left.Done {
		return "The framework is finished, and nothing of it is left." + map[string]string{
			report.LogsStored: " Its logs are stored.",
			report.LogsAbandoned: " A hard stop or the loss of an agent abandoned the storing of its logs, so some may be only on their agents." +
				" `reeve logs` reads them there: save those that you need before the agents or their sandboxes go.",
		}[left.Logs]
	}
	var places []string
	for _, h := range left.Left[:min(len(left.Left), namedAgents)] {
		places = append(places, fmt.Sprintf("%s at %s (%s, tasks: %d)", h.Hostname, h.Address, h.Phase, h.Tasks))
	}
	if more := len(left.Left) - len(places); more > 0 {
		places = append(places, fmt.Sprintf("%d more agents", more))
	}
	due := "The hard stop is due, and lands as soon as an agent is in touch."
	if slices.ContainsFunc(left.Left, func(h report.Holding) bool { return h.Phase == report.PhaseHardStopping }) {
		due = "The hard stop was ordered. If it lasts, look on the agent for a process that is stuck in the kernel, or a stopped reeve-keeper."
	} else if left.HardStopIn > 0 {
		due = fmt.Sprintf("The hard stop is due in %s.", time.Duration(left.HardStopIn*float64(time.Second)).Round(100*time.Millisecond))
	}
	return fmt.Sprintf("The framework is finished, and is still held by %s. %s", strings.Join(places, ", "), due)
}

func hardStopReport(record *fsmpb.HardStop) report.HardStop {
	why := "the grace had passed"
	if record.Forced {
		why = "it was forced"
	}
	return report.HardStop{
		Time: fsm.WallTime(record.Wall).Time(), FrameworkID: record.App, Name: record.AppName,
		AgentID: record.Node, Hostname: record.Hostname, Phase: phaseText(record.Phase), Tasks: int(record.Units),
		Why: fmt.Sprintf("%s: the framework finished %s earlier (%s)", why, time.Duration(record.After).Round(time.Millisecond), causeText(record.Cause)),
	}
}

func phaseText(phase link.Phase) string {
	switch phase {
	case link.Phase_STOPPING:
		return report.PhaseStopping
	case link.Phase_UPLOADING_LOGS:
		return report.PhaseUploadingLogs
	default:
		return report.PhaseRunning
	}
}

func causeText(cause fsmpb.FinishCause) string {
	switch cause {
	case fsmpb.FinishCause_TEARDOWN_CALL:
		return "its scheduler called TEARDOWN"
	case fsmpb.FinishCause_OPERATOR:
		return "it was torn down by request"
	case fsmpb.FinishCause_FAILOVER_TIMEOUT:
		return "its scheduler did not return within the failover timeout"
	default:
		return "an agent held it, and it was not a live framework"
	}
}
