package core

import (
	"net/netip"

	"github.com/reeve/reeve/agent/view"
)

// Snapshot shows the containers that have not ended. directory gives a root's sandbox.
func (c *Core) Snapshot(directory func(*Spec) string) view.State {
	state := view.State{Info: c.config.Info}
	if c.session.registered {
		state.Leader = c.session.leader
	}
	for _, u := range inKeyOrder(c.units) {
		if !u.Kind.IsRoot() || u.progress.Ended {
			continue
		}
		shown, tasks := showContainer(u, directory), []*unit{u}
		if u.container != nil {
			tasks = inKeyOrder(u.container.members)
		}
		for _, task := range tasks {
			shown.Tasks = append(shown.Tasks, view.Task{Info: task.Task(), Status: task.latest().GetStatus()})
		}
		state.Containers = append(state.Containers, shown)
	}
	return state
}

// Executor shows a custom executor that has not ended, without its tasks.
func (c *Core) Executor(app, id string, directory func(*Spec) string) (view.Container, bool) {
	if root := c.executor(app, id); root != nil {
		return showContainer(root, directory), true
	}
	return view.Container{}, false
}

func showContainer(root *unit, directory func(*Spec) string) view.Container {
	// The address is empty, and so zero, on the host's network.
	address, _ := netip.ParseAddr(root.progress.Address)
	return view.Container{
		Key:       root.Key,
		ID:        root.ContainerID().GetValue(),
		Framework: root.app.record.Framework,
		Executor:  root.Unit.GetExecutor(),
		Directory: directory(root.Spec),
		Address:   address,
	}
}
