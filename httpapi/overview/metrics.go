package overview

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/httpapi/metrics"
)

// Measure adds the cluster's figures. No label names a framework, an agent or a task.
func Measure(view View, scrape *metrics.Scrape) {
	byState := func(name, help string, counts map[string]int, always ...string) {
		for _, state := range always {
			counts[state] += 0
		}
		for state, count := range counts {
			scrape.Gauge(name, help, float64(count), prometheus.Labels{"state": state})
		}
	}
	masters, agents, frameworks, tasks := map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}
	for _, master := range view.Masters {
		masters[master.State]++
	}
	for node := range view.State.Nodes() {
		agents[view.agentState(node)]++
	}
	for app := range view.State.Apps() {
		frameworks[view.frameworkState(app)]++
	}
	stateOf := view.taskStates()
	for unit := range view.State.Units() {
		if !unit.IsExecutor && !unit.Ended() {
			tasks[mesos.TaskState_name[int32(stateOf(unit))]]++
		}
	}
	byState("masters", "Masters by state.", masters, report.MasterLeader, report.MasterFollower, report.MasterJoining, report.MasterDown)
	byState("agents", "Agents by state.", agents, agentStates...)
	byState("frameworks", "Frameworks by state.", frameworks, report.FrameworkConnected, report.FrameworkDisconnected, report.FrameworkStopping, report.FrameworkFinished)
	byState("tasks", "Tasks that have not ended, by state.", tasks, "TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING", "TASK_UNREACHABLE")
	for number, count := range view.State.EndedTasks {
		if state := mesos.TaskState(number); state.Terminal() {
			scrape.Counter("tasks_ended_total", "Tasks that have ended, by state.", float64(count), prometheus.Labels{"state": state.String()})
		}
	}

	total, used := view.capacity()
	for name, amount := range total {
		labels := prometheus.Labels{"resource": name}
		scrape.Gauge("resources_capacity", "Scalar resources of the agents in touch; mem and disk are in MB.", resources.Float(amount), labels)
		scrape.Gauge("resources_used", "Scalar resources that tasks hold on the agents in touch.", resources.Float(used[name]), labels)
	}

	overdue := 0
	for _, app := range view.Lingering.Frameworks {
		if app.HardStopIn == 0 {
			overdue++
		}
	}
	scrape.Gauge("lingering_frameworks", "Finished frameworks of which something may be left.", float64(len(view.Lingering.Frameworks)), nil)
	scrape.Gauge("overdue_frameworks", "Lingering frameworks whose grace has passed.", float64(overdue), nil)
	scrape.Counter("hard_stops_total", "Hard stops, one for each framework and agent.", float64(view.State.HardStopCount), nil)
}
