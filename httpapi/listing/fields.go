package listing

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/allocator"
)

// The functions here write the fields of one object of the legacy endpoints.

func (v *View) agentFields(w *writer, node *fsm.Node) {
	w.text("id", node.ID)
	w.text("pid", pidOf(node))
	w.text("hostname", node.Info.GetHostname())
	w.count("port", int(node.Info.GetPort()))
	w.open("attributes", '{')
	eachSorted(resources.LegacyAttributes(node.Info.Attributes), func(name string, value json.RawMessage) {
		w.key(name)
		w.raw("", string(value))
	})
	w.close('}')
	w.number("registered_time", node.Registered.Seconds())
	if again := since(node.Registered, node.Changed); again != 0 {
		w.number("reregistered_time", again.Seconds())
	}
	w.resources("resources", node.Total)
	w.resources("used_resources", node.Used)
	var onOffer resources.Set
	for _, o := range v.offersOf[node.ID] {
		onOffer = onOffer.Add(o.Resources)
	}
	w.resources("offered_resources", onOffer)
	w.remembered(w.reservations, node.Total, func() {
		w.resources("unreserved_resources", node.Total.Unreserved())
		w.open("reserved_resources", '{')
		eachSorted(node.Total.Reserved(), func(role string, reserved resources.Set) {
			w.key(role)
			w.resources("", reserved)
		})
		w.close('}')
	})
	w.flag("active", v.isActive(node))
	w.flag("deactivated", node.Deactivated)
	w.text("version", version.Mesos)
	w.text("reeve_version", node.Version)
	w.open("capabilities", '[')
	for _, capability := range agentCapabilities {
		w.text("", mesos.AgentInfo_Capability_Type_name[int32(capability.GetType())])
	}
	w.close(']')
	w.message("drain_info", drainInfo(node))
}

func eachSorted[V any](all map[string]V, visit func(string, V)) {
	if len(all) == 0 {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		visit(key, all[key])
	}
}

func (v *View) fullResourceFields(w *writer, node *fsm.Node) {
	w.remembered(w.fullReservations, node.Total, func() {
		w.open("reserved_resources_full", '{')
		eachSorted(node.Total.Reserved(), func(role string, reserved resources.Set) {
			w.key(role)
			messages(w, "", reserved.Proto(formatOf("")))
		})
		w.close('}')
		messages(w, "unreserved_resources_full", node.Total.Unreserved().Proto(formatOf("")))
	})
	messages(w, "used_resources_full", v.heldOn(node))
	messages(w, "offered_resources_full", offered(v.offersOf[node.ID]).proto(&v.written.offered))
}

func (v *View) frameworkSummary(w *writer, app *fsm.App) {
	w.text("id", app.ID)
	w.text("name", app.Info.GetName())
	w.resources("offered_resources", offered(v.offersTo[app.ID]).total())
	w.open("capabilities", '[')
	for _, capability := range app.Info.Capabilities {
		w.text("", capability.GetType().String())
	}
	w.close(']')
	w.text("hostname", app.Info.GetHostname())
	w.text("webui_url", app.Info.GetWebuiUrl())
	w.flag("active", v.Subscribed[app.ID])
	w.flag("connected", v.Subscribed[app.ID])
	w.flag("recovered", false)
}

func (v *View) frameworkFields(w *writer, app *fsm.App) {
	info := app.Info
	v.frameworkSummary(w, app)
	w.text("user", info.GetUser())
	if info.Principal != nil {
		w.text("principal", info.GetPrincipal())
	}
	if info.Has(mesos.FrameworkInfo_Capability_MULTI_ROLE) {
		w.texts("roles", info.Roles)
	} else {
		w.text("role", info.GetRole())
	}
	w.number("failover_timeout", info.GetFailoverTimeout())
	w.flag("checkpoint", info.GetCheckpoint())
	w.number("registered_time", app.Registered.Seconds())
	if again := since(app.Registered, app.Reregistered); again != 0 {
		w.number("reregistered_time", again.Seconds())
	}
	var finished fsm.WallTime
	if !app.Live() {
		finished = app.Finish.Wall
	}
	w.number("unregistered_time", finished.Seconds())
	w.labels(info.Labels)
	// The sums follow the tasks, so that one walk gives both.
	held := v.held(v.State.Executors(app.ID))
	objects(w, "tasks", v.tasks(app, active), func(task *fsm.Unit) {
		held.add(task.Role, task.Resources)
		v.taskFields(w, task)
	})
	w.resources("used_resources", held.total())
	for _, o := range v.offersTo[app.ID] {
		held.add(o.Role, o.Resources)
	}
	w.resources("resources", held.total())
	v.taskList(w, "unreachable_tasks", v.tasks(app, unreachable))
	v.taskList(w, "completed_tasks", v.tasks(app, completed))
	objects(w, "offers", slices.Values(v.offersTo[app.ID]), w.offerFields)
	objects(w, "executors", v.executors(app), w.executorFields)
}

func (w *writer) labels(labels *mesos.Labels) {
	if labels != nil {
		messages(w, "labels", labels.Labels)
	}
}

func (w *writer) offerFields(o *allocator.Offer) {
	w.text("id", o.ID)
	w.text("framework_id", o.Framework)
	w.text("slave_id", o.Agent)
	w.message("allocation_info", &mesos.Resource_AllocationInfo{Role: &o.Role})
	w.resources("resources", o.Resources)
}

func (w *writer) executorFields(executor *fsm.Unit) {
	info := executorInfo(executor)
	w.text("executor_id", executor.ID)
	w.text("name", info.GetName())
	w.text("framework_id", executor.App)
	w.text("slave_id", executor.Node)
	w.text("role", executor.Role)
	w.resources("resources", executor.Resources)
	w.message("command", info.Command)
	w.labels(info.Labels)
	if info.Type != nil {
		w.text("type", info.Type.String())
	}
}

func (v *View) taskFields(w *writer, task *fsm.Unit) {
	w.text("id", task.ID)
	w.text("name", task.Name)
	w.text("framework_id", task.App)
	w.text("executor_id", task.ExecutorID())
	w.text("slave_id", task.Node)
	w.text("state", mesos.TaskState_name[int32(v.stateOf(task))])
	w.text("role", task.Role)
	w.resources("resources", task.Resources)
	w.open("statuses", '[')
	if task.Latest.State != mesos.TaskState_TASK_STAGING {
		w.open("", '{')
		w.statusFields(task)
		w.close('}')
	}
	w.close(']')
	if !task.HasTraits() {
		return
	}
	traits := traitsOf(task)
	if traits.User != nil {
		w.text("user", *traits.User)
	}
	w.labels(traits.Labels)
	w.message("discovery", traits.Discovery)
	w.message("container", traits.Container)
	w.message("health_check", traits.HealthCheck)
	if len(traits.Limits) > 0 {
		w.open("limits", '{')
		eachSorted(traits.Limits, func(name string, limit *mesos.Value_Scalar) {
			w.key(name)
			w.number("", limit.GetValue())
		})
		w.close('}')
	}
}

// Making these at start-up would add over a millisecond to every command and every fetch.
var (
	listedStatus = statusExcerpt("timestamp", "healthy", "container_status")
	statusLabels = statusExcerpt("labels")
)

func statusExcerpt(names ...string) func() codec.Excerpt {
	return sync.OnceValue(func() codec.Excerpt { return codec.NewExcerpt(&mesos.TaskStatus{}, names...) })
}

func (w *writer) statusFields(task *fsm.Unit) {
	encoded := task.Latest.Encoded()
	w.buf = listedStatus().Append(w.buf, encoded)
	w.text("state", mesos.TaskState_name[int32(task.Latest.State)])
	if len(statusLabels().Append(nil, encoded)) > 0 {
		w.labels(task.Status(task.Latest).Labels)
	}
}
