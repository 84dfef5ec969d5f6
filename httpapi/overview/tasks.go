package overview

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/fsm"
)

// tasks scans every task once, but holds and describes only the page.
func (s selection) tasks(byState map[string]int) ([]report.TaskStatus, int) {
	var agents map[string]bool
	if s.query.Agent != "" {
		agents = map[string]bool{}
		for node := range s.State.Nodes() {
			agents[node.ID] = s.wantsAgent(node.ID)
		}
	}
	wanted, oneState := mesos.TaskState_value[s.query.State]
	states := s.taskStates()
	best, counts, matched := shortlist{size: s.query.Offset + s.query.Limit}, map[mesos.TaskState]int{}, 0
	consider := func(task *fsm.Unit) {
		if (agents != nil && !agents[task.Node]) || !s.wantsTask(task) {
			return
		}
		state := states(task)
		counts[state]++
		if !oneState || state == mesos.TaskState(wanted) {
			matched++
			best.add(task)
		}
	}
	for app := range s.State.Apps() {
		if !s.wantsApp(app.ID, app.Info.GetName()) {
			continue
		}
		for task := range s.State.Tasks(app.ID, "") {
			consider(task)
		}
		for task := range s.State.History(app.ID) {
			consider(task)
		}
	}
	for state, count := range counts {
		byState[state.String()] = count
	}
	shown, _ := page(best.sorted(), s.query)
	return describeAll(shown, func(task *fsm.Unit) report.TaskStatus { return s.describeTask(task, states(task)) }), matched
}

func (s selection) wantsTask(task *fsm.Unit) bool {
	return named(s.query.Task, task.ID) && (s.query.Run == "" || s.query.Run == runOf(task)) && s.found(task.ID, task.Name)
}

func runOf(task *fsm.Unit) string {
	return (&logwire.Run{Key: task.Key.Proto(), Agent: task.Node}).Name()
}

// taskStates returns a function that gives a task's state, which for a live task depends on its agent's.
func (v View) taskStates() func(*fsm.Unit) mesos.TaskState {
	unreachable := map[string]bool{}
	for node := range v.State.Nodes() {
		if node.Status == fsm.Unreachable {
			unreachable[node.ID] = true
		}
	}
	return func(task *fsm.Unit) mesos.TaskState {
		if unreachable[task.Node] && !task.Ended() {
			return mesos.TaskState_TASK_UNREACHABLE
		}
		return task.Latest.State
	}
}

func (s selection) describeTask(task *fsm.Unit, state mesos.TaskState) report.TaskStatus {
	latest := task.Status(task.Latest)
	described := report.TaskStatus{
		ID: task.ID, Run: runOf(task), Name: clip(task.Name), FrameworkID: task.App, Framework: clip(s.State.App(task.App).Info.GetName()), AgentID: task.Node,
		State: state.String(), Message: clip(latest.GetMessage()), Healthy: latest.Healthy,
		Resources: task.Resources.Quantities(), Launched: task.Launched.Time(),
	}
	if node := s.State.Node(task.Node); node != nil {
		described.Hostname = node.Info.GetHostname()
	}
	if latest.Reason != nil {
		described.Reason = latest.Reason.String()
	}
	if task.Ended() {
		// An executor may report any time, and JSON has no years past 9999.
		described.Ended = time.UnixMicro(int64(min(max(latest.GetTimestamp(), task.Launched.Seconds()), 1e11) * 1e6)).UTC()
	}
	if task.Usage != nil {
		described.PeakMemoryBytes, described.CPUSeconds = task.Usage.PeakMemoryBytes, task.Usage.CPU.Seconds()
	}
	return described
}

// shortlist keeps the first tasks in listing order, in memory that follows its size and not the number added.
type shortlist struct {
	size  int
	tasks []*fsm.Unit
	// last, once known, is a task that at least size others precede or equal.
	last *fsm.Unit
}

func (l *shortlist) add(task *fsm.Unit) {
	if l.last != nil && listingOrder(task, l.last) >= 0 {
		return
	}
	if l.tasks = append(l.tasks, task); len(l.tasks) > 2*l.size {
		l.tasks = l.sorted()
		l.last = l.tasks[len(l.tasks)-1]
	}
}

func (l *shortlist) sorted() []*fsm.Unit {
	slices.SortFunc(l.tasks, listingOrder)
	return l.tasks[:min(l.size, len(l.tasks))]
}

// listingOrder is total, so that pages neither overlap nor skip.
func listingOrder(a, b *fsm.Unit) int {
	if order := cmp.Or(trueFirst(!a.Ended(), !b.Ended()), cmp.Compare(b.Launched, a.Launched)); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.Node, b.Node), a.Key.Compare(b.Key))
}
