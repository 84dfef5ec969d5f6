package listing

import (
	"strings"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

type agentCounts struct{ reachable, connected, active int }

func (v *View) countAgents() (counts agentCounts) {
	for node := range v.nodes() {
		counts.reachable++
		if v.InTouch[node.ID] {
			counts.connected++
		}
		if v.isActive(node) {
			counts.active++
		}
	}
	return counts
}

// Metrics has those of a Mesos leader's metrics that have a meaning here. They cover all frameworks.
func (v *View) Metrics() map[string]float64 {
	metrics := map[string]float64{}
	set := func(name string, value int) { metrics["master/"+name] = float64(value) }
	agents, connected := v.countAgents(), 0
	for _, subscribed := range v.Subscribed {
		if subscribed {
			connected++
		}
	}
	set("slaves_active", agents.active)
	set("slaves_inactive", agents.reachable-agents.active)
	set("slaves_connected", agents.connected)
	set("slaves_disconnected", agents.reachable-agents.connected)
	set("slaves_unreachable", len(v.unreachable))
	set("frameworks_active", connected)
	set("frameworks_connected", connected)
	set("frameworks_inactive", len(v.Subscribed)-connected)
	set("frameworks_disconnected", len(v.Subscribed)-connected)
	set("outstanding_offers", len(v.Offers))
	set("operator_event_stream_subscribers", v.Watchers)

	var tasks stateCounts
	for unit := range v.State.Units() {
		if !unit.IsExecutor && !unit.Ended() {
			tasks[v.stateOf(unit)]++
		}
	}
	for state, ended := range v.State.EndedTasks {
		set("tasks_"+strings.ToLower(strings.TrimPrefix(mesos.TaskState(state).String(), "TASK_")), tasks[state]+int(ended))
	}

	total, used := v.Capacity(), resources.Quantities{}
	for node := range v.nodes() {
		used.Add(node.Used)
	}
	for _, name := range []string{"cpus", "mem", "disk", "gpus"} {
		metrics["master/"+name+"_total"] = resources.Float(total[name])
		metrics["master/"+name+"_used"] = resources.Float(used[name])
		metrics["master/"+name+"_percent"] = float64(used[name]) / float64(max(total[name], 1))
	}
	return metrics
}
