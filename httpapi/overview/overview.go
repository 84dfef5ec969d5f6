// Package overview condenses the leader's state for people and for monitoring.
package overview

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/fsm"
)

// View is what the leader knows at one instant. Nothing in it changes afterwards.
type View struct {
	State *fsm.State
	Now   time.Time
	// ConnectedAgents and ConnectedFrameworks are by ID.
	ConnectedAgents, ConnectedFrameworks map[string]bool
	Lingering                            report.Lingering
	Masters                              []report.MasterStatus
}

// Status answers a query on behalf of a caller.
func Status(view View, query report.StatusQuery, caller access.Principal) report.Status {
	s := selection{view, query, caller, strings.ToLower(query.Search)}
	status := report.Status{
		ClusterID: view.State.ClusterID, Version: version.Reeve, Time: view.Now.UTC(),
		Matched: map[report.Section]int{}, TaskStates: map[string]int{},
	}
	status.Total, status.Used = view.capacity()
	status.Masters = fill(&status, query, report.Masters, func() ([]report.MasterStatus, int) { return page(view.Masters, query) })
	status.Agents = fill(&status, query, report.Agents, s.agents)
	status.Frameworks = fill(&status, query, report.Frameworks, s.frameworks)
	status.Tasks = fill(&status, query, report.Tasks, func() ([]report.TaskStatus, int) { return s.tasks(status.TaskStates) })
	status.Lingering = fill(&status, query, report.Lingerers, s.lingering)
	status.HardStops = fill(&status, query, report.HardStops, s.hardStops)
	return status
}

// fill never returns nil, so that JSON has a list for every section.
func fill[T any](status *report.Status, query report.StatusQuery, section report.Section, list func() ([]T, int)) []T {
	var items []T
	if query.Shows(section) {
		items, status.Matched[section] = list()
	}
	return append([]T{}, items...)
}

func page[T any](all []T, query report.StatusQuery) ([]T, int) {
	return all[min(query.Offset, len(all)):min(query.Offset+query.Limit, len(all))], len(all)
}

func describeAll[T, R any](items []T, describe func(T) R) []R {
	described := make([]R, len(items))
	for i, item := range items {
		described[i] = describe(item)
	}
	return described
}

func (v View) capacity() (total, used resources.Quantities) {
	return capacity(v.State, func(node *fsm.Node) bool { return v.ConnectedAgents[node.ID] })
}

func capacity(state *fsm.State, counts func(*fsm.Node) bool) (total, used resources.Quantities) {
	total, used = resources.Quantities{}, resources.Quantities{}
	for node := range state.Nodes() {
		if counts(node) {
			total.Add(node.Total)
			used.Add(node.Used)
		}
	}
	return total, used
}

func (v View) agentState(node *fsm.Node) string {
	switch {
	case node.Status == fsm.Gone:
		return report.AgentGone
	case node.Status == fsm.Unreachable:
		return report.AgentUnreachable
	case !v.ConnectedAgents[node.ID]:
		return report.AgentDisconnected
	case node.Drain != nil && node.Units > 0:
		return report.AgentDraining
	case node.Drain != nil:
		return report.AgentDrained
	case node.Deactivated:
		return report.AgentDeactivated
	}
	return report.AgentActive
}

func (v View) frameworkState(app *fsm.App) string {
	switch {
	case app.Live() && v.ConnectedFrameworks[app.ID]:
		return report.FrameworkConnected
	case app.Live():
		return report.FrameworkDisconnected
	case app.Bookings > 0:
		return report.FrameworkStopping
	}
	return report.FrameworkFinished
}

// agentStates is in the order in which agents are listed.
var agentStates = []string{
	report.AgentUnreachable, report.AgentDisconnected, report.AgentDraining, report.AgentDrained,
	report.AgentDeactivated, report.AgentActive, report.AgentGone,
}

// selection is a query being answered.
type selection struct {
	View
	query  report.StatusQuery
	caller access.Principal
	search string
}

func (s selection) found(texts ...string) bool {
	return s.search == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), s.search) })
}

func named(wanted string, names ...string) bool {
	return wanted == "" || slices.Contains(names, wanted)
}

// wantsApp hides a pruned framework from all but operators, since its owner is no longer known.
func (s selection) wantsApp(id, name string) bool {
	principal := ""
	if app := s.State.App(id); app != nil {
		principal = app.Info.GetPrincipal()
	}
	return s.caller.Owns(principal) && named(s.query.Framework, id, name)
}

func (s selection) wantsAgent(id string) bool {
	if named(s.query.Agent, id) {
		return true
	}
	node := s.State.Node(id)
	return node != nil && named(s.query.Agent, node.Info.GetHostname(), node.Address)
}

func (s selection) agents() ([]report.AgentStatus, int) {
	type ranked struct {
		*fsm.Node
		rank int
	}
	var nodes []ranked
	for node := range s.State.Nodes() {
		if s.wantsAgent(node.ID) && s.found(node.ID, node.Info.GetHostname(), node.Address) {
			nodes = append(nodes, ranked{node, slices.Index(agentStates, s.agentState(node))})
		}
	}
	slices.SortFunc(nodes, func(a, b ranked) int {
		return cmp.Or(a.rank-b.rank, strings.Compare(a.Info.GetHostname(), b.Info.GetHostname()), strings.Compare(a.Address, b.Address), strings.Compare(a.ID, b.ID))
	})
	shown, matched := page(nodes, s.query)
	return describeAll(shown, func(node ranked) report.AgentStatus {
		return report.AgentStatus{
			ID: node.ID, Hostname: node.Info.GetHostname(), Address: node.Address, Version: node.Version, State: agentStates[node.rank],
			Total: node.Total.Quantities(), Used: node.Used.Quantities(), Tasks: node.Units, Warnings: node.Warnings,
		}
	}), matched
}

func (s selection) frameworks() ([]report.FrameworkStatus, int) {
	var apps []*fsm.App
	for app := range s.State.Apps() {
		if s.wantsApp(app.ID, app.Info.GetName()) && s.found(app.ID, app.Info.GetName()) {
			apps = append(apps, app)
		}
	}
	slices.SortStableFunc(apps, func(a, b *fsm.App) int {
		return cmp.Or(trueFirst(a.Live(), b.Live()), trueFirst(a.Bookings > 0, b.Bookings > 0), cmp.Compare(b.Registered, a.Registered))
	})
	shown, matched := page(apps, s.query)
	return describeAll(shown, s.describeFramework), matched
}

func (s selection) describeFramework(app *fsm.App) report.FrameworkStatus {
	used := resources.Quantities{}
	for task := range s.State.Tasks(app.ID, "") {
		if !task.Ended() {
			used.Add(task.Resources)
		}
	}
	for executor := range s.State.Executors(app.ID) {
		used.Add(executor.Resources)
	}
	return report.FrameworkStatus{
		ID: app.ID, Name: clip(app.Info.GetName()), User: clip(app.Info.GetUser()), Principal: app.Info.GetPrincipal(),
		Roles: append([]string{}, app.Info.AllRoles()...), State: s.frameworkState(app), Registered: app.Registered.Time(), Tasks: app.Tasks, Used: used,
	}
}

func (s selection) lingering() ([]report.Teardown, int) {
	return page(slices.DeleteFunc(slices.Clone(s.Lingering.Frameworks), func(app report.Teardown) bool {
		return !s.wantsApp(app.FrameworkID, app.Name) || !s.found(app.FrameworkID, app.Name) ||
			s.query.Agent != "" && !slices.ContainsFunc(app.Left, func(left report.Holding) bool { return s.wantsAgent(left.AgentID) })
	}), s.query)
}

func (s selection) hardStops() ([]report.HardStop, int) {
	stops := slices.DeleteFunc(slices.Clone(s.Lingering.HardStops), func(stop report.HardStop) bool {
		return !s.wantsApp(stop.FrameworkID, stop.Name) || !s.found(stop.FrameworkID, stop.Name) || !s.wantsAgent(stop.AgentID)
	})
	slices.SortStableFunc(stops, func(a, b report.HardStop) int { return b.Time.Compare(a.Time) })
	return page(stops, s.query)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// clip bounds a text whose length a framework chose.
func clip(text string) string {
	const longest = 1024
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "…"
}
