//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/netiso"
)

// portUsers says which unit of a container holds each mapped host port. A port is
// mapped only while one does, since it is offered to others once its task has ended.
// The zero key is nobody, and a port with no entry is still with its first holder.
type portUsers map[uint16]link.UnitKey

func (users portUsers) held(ports []netiso.PortMap) []netiso.PortMap {
	return slices.DeleteFunc(ports, func(port netiso.PortMap) bool {
		user, known := users[port.Host]
		return known && user.IsZero()
	})
}

// portMaps lists all the mappings that a container asks for. The masters have validated them.
func portMaps(root *core.Spec) (ports []netiso.PortMap, err error) {
	for _, network := range root.ContainerInfo().GetNetworkInfos() {
		for _, mapping := range network.GetPortMappings() {
			port, invalid := netiso.NewPortMap(mapping.GetHostPort(), mapping.GetContainerPort(), mapping.GetProtocol())
			ports, err = append(ports, port), errors.Join(err, invalid)
		}
	}
	return ports, err
}

// mappedPortsOf lists the host ports among a unit's resources that its container maps.
func mappedPortsOf(spec *core.Spec) (own []uint16) {
	ports, _ := portMaps(spec.Root) // attachNetwork reports the error
	ranges := spec.Resources.Ranges("ports")
	for _, port := range ports {
		if slices.ContainsFunc(ranges, func(r resources.Range) bool { return r.Begin <= uint64(port.Host) && uint64(port.Host) <= r.End }) {
			own = append(own, port.Host)
		}
	}
	return own
}

// attachNetwork gives a container that names the bridge network its own namespace.
func (a *Agent) attachNetwork(root *core.Spec) error {
	networks := root.ContainerInfo().GetNetworkInfos()
	if len(networks) == 0 || networks[0].GetName() == "" {
		return nil
	}
	if name := networks[0].GetName(); name != netiso.NetworkName {
		return fmt.Errorf("there is no network %q: name %q, or none for the host's", name, netiso.NetworkName)
	}
	if a.holding(root.Key).network == nil {
		if err := a.allocateNetwork(root); err != nil {
			return err
		}
	}
	return a.bridge.Attach(*a.holding(root.Key).network)
}

func (a *Agent) allocateNetwork(root *core.Spec) error {
	ports, err := portMaps(root)
	if err != nil {
		return err
	}
	a.portsMu.Lock()
	defer a.portsMu.Unlock()
	request := netiso.Request{Name: root.Key.String(), Group: root.App, Ports: a.holding(root.Key).portUsers.held(ports)}
	if root.Kind == core.CustomExecutor {
		request.Service = a.config.Listening
	}
	allocation, err := a.bridge.Allocate(request)
	if err == nil {
		a.hold(root.Key, func(h *holding) { h.network = &allocation })
	}
	return err
}

// takePorts maps the ports that an executor's task brings with it.
func (a *Agent) takePorts(spec *core.Spec) error {
	return a.changePortUsers(spec, func(users portUsers, port uint16) { users[port] = spec.Key })
}

// giveUpPorts undoes takePorts. When it is repeated, it spares a port's next user.
func (a *Agent) giveUpPorts(spec *core.Spec) error {
	return a.changePortUsers(spec, func(users portUsers, port uint16) {
		if user, known := users[port]; !known || user == spec.Key {
			users[port] = link.UnitKey{}
		}
	})
}

func (a *Agent) changePortUsers(spec *core.Spec, change func(portUsers, uint16)) error {
	own := mappedPortsOf(spec)
	if spec.Root == spec || len(own) == 0 {
		return nil
	}
	a.portsMu.Lock()
	defer a.portsMu.Unlock()
	a.hold(spec.Root.Key, func(h *holding) {
		if h.portUsers == nil {
			h.portUsers = portUsers{}
		}
	})
	container := a.holding(spec.Root.Key)
	for _, port := range own {
		change(container.portUsers, port)
	}
	if container.network == nil {
		return nil
	}
	ports, _ := portMaps(spec.Root) // they were allocated, so they are valid
	return a.bridge.Remap(*container.network, container.portUsers.held(ports))
}

// restoreNetworks takes up the journal's allocations, with the mappings of those units that have not ended.
func (a *Agent) restoreNetworks(units []core.Held) error {
	// A container's root comes before its members.
	for _, unit := range units {
		if ports, _ := portMaps(unit.Spec); len(ports) > 0 && unit.Root == unit.Spec {
			users := portUsers{}
			for _, port := range ports {
				users[port.Host] = link.UnitKey{}
			}
			a.hold(unit.Key, func(h *holding) { h.portUsers = users })
		}
		if !unit.Ended {
			for _, port := range mappedPortsOf(unit.Spec) {
				a.holding(unit.Root.Key).portUsers[port] = unit.Key
			}
		}
	}
	var networks []netiso.Allocation
	for _, unit := range units {
		if unit.Network == nil {
			continue
		}
		var network netiso.Allocation
		if err := json.Unmarshal(unit.Network, &network); err != nil {
			return err
		}
		ports, _ := portMaps(unit.Spec) // they were allocated, so they are valid
		network.Ports = a.holding(unit.Key).portUsers.held(ports)
		networks = append(networks, network)
		a.hold(unit.Key, func(h *holding) { h.network = &network })
	}
	if err := a.bridge.Restore(networks); err != nil {
		a.log.Warn("cannot restore the bridge network; will try again", "error", err)
	}
	return nil
}
