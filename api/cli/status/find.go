package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
)

// FindAgent returns the one agent with this ID, host name or address.
func FindAgent(ctx context.Context, c *client.Client, name string) (report.AgentStatus, error) {
	status, err := Fetch(ctx, c, report.StatusQuery{Show: []report.Section{report.Agents}, Agent: name})
	if err != nil {
		return report.AgentStatus{}, err
	}
	return only("agent", name, status.Agents, func(a report.AgentStatus) (string, bool) { return a.ID, a.State == report.AgentGone })
}

// FindFramework returns the one framework with this ID or name.
func FindFramework(ctx context.Context, c *client.Client, name string) (report.FrameworkStatus, error) {
	status, err := Fetch(ctx, c, report.StatusQuery{Show: []report.Section{report.Frameworks}, Framework: name})
	if err != nil {
		return report.FrameworkStatus{}, err
	}
	return only("framework of yours", name, status.Frameworks, func(f report.FrameworkStatus) (string, bool) {
		return f.ID, f.State == report.FrameworkFinished || f.State == report.FrameworkStopping
	})
}

// only picks the single match. Those that are past count only if nothing else matches.
func only[T any](kind, name string, matches []T, describe func(T) (id string, past bool)) (T, error) {
	var none T
	if name == "" || len(matches) == 0 {
		return none, fmt.Errorf("no %s is called %q; `reeve status` lists them", kind, name)
	}
	if current := slices.DeleteFunc(slices.Clone(matches), func(match T) bool { _, past := describe(match); return past }); len(current) > 0 {
		matches = current
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	var ids []string
	for _, match := range matches {
		id, _ := describe(match)
		ids = append(ids, id)
	}
	return none, fmt.Errorf("more than one %s is called %q; give one of the IDs %s", kind, name, strings.Join(ids, ", "))
}
