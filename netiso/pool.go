package netiso

import (
	"fmt"
	"net/netip"
	"slices"
)

// maxContainers is the number of ports that a Linux bridge can have.
const maxContainers = 1023

// pool is the book of addresses and host ports. It does no I/O.
type pool struct {
	subnet netip.Prefix
	held   map[netip.Addr]Allocation
	ports  map[hostPort]netip.Addr
	groups map[string]int
	last   netip.Addr
	serial uint64
}

func newPool(subnet netip.Prefix) *pool {
	return &pool{
		subnet: subnet,
		held:   map[netip.Addr]Allocation{},
		ports:  map[hostPort]netip.Addr{},
		groups: map[string]int{},
		last:   gatewayOf(subnet),
	}
}

// take books the next free address after the last one given, so that a freed address rests as long as it can.
func (p *pool) take(request Request) (Allocation, error) {
	if len(request.Ports) > maxPortMaps {
		return Allocation{}, fmt.Errorf("%d port mappings; a container may have %d", len(request.Ports), maxPortMaps)
	}
	seen := make(map[hostPort]bool, len(request.Ports))
	for _, port := range request.Ports {
		if holder, taken := p.ports[port.hostPort()]; taken {
			return Allocation{}, p.errMapped(port, holder)
		}
		if seen[port.hostPort()] {
			return Allocation{}, fmt.Errorf("host port %d is mapped twice", port.Host)
		}
		seen[port.hostPort()] = true
	}
	// The network's, the gateway's and the broadcast address are not for containers.
	if size := min(1<<(32-p.subnet.Bits())-3, maxContainers); len(p.held) >= size {
		return Allocation{}, fmt.Errorf("%w: all %d of %s are in use; wait for an isolated task to end, or use another agent",
			ErrNoAddress, size, p.subnet)
	}
	for {
		p.last = p.last.Next()
		if !p.subnet.Contains(p.last.Next()) {
			p.last = gatewayOf(p.subnet).Next()
		}
		if _, taken := p.held[p.last]; !taken {
			break
		}
	}
	a := Allocation{Request: request, Address: netip.PrefixFrom(p.last, p.subnet.Bits()), Serial: p.serial + 1}
	p.add(a)
	return a, nil
}

// add books a, in place of any allocation that has its address. It takes its host ports from those that have them.
func (p *pool) add(a Allocation) {
	if old, taken := p.held[a.Address.Addr()]; taken {
		p.remove(old)
	}
	for _, port := range a.Ports {
		if holder, taken := p.ports[port.hostPort()]; taken {
			p.unmap(holder, func(m PortMap) bool { return m.hostPort() == port.hostPort() })
		}
	}
	for _, port := range a.Ports {
		p.ports[port.hostPort()] = a.Address.Addr()
	}
	p.held[a.Address.Addr()] = a
	p.groups[a.Group]++
	p.serial = max(p.serial, a.Serial)
}

// unmap frees, and returns, those of an address's mappings that match.
func (p *pool) unmap(address netip.Addr, match func(PortMap) bool) (freed []PortMap) {
	a := p.held[address]
	var kept []PortMap
	for _, port := range a.Ports {
		if match(port) {
			freed = append(freed, port)
			delete(p.ports, port.hostPort())
		} else {
			kept = append(kept, port)
		}
	}
	a.Ports = kept
	p.held[address] = a
	return freed
}

// remap changes nothing if another container has one of the ports.
func (p *pool) remap(address netip.Addr, ports []PortMap) (freed, added []PortMap, err error) {
	for _, port := range ports {
		if holder, taken := p.ports[port.hostPort()]; !taken {
			added = append(added, port)
		} else if holder != address {
			return nil, nil, p.errMapped(port, holder)
		}
	}
	freed = p.unmap(address, func(port PortMap) bool { return !slices.Contains(ports, port) })
	a := p.held[address]
	a.Ports = append(a.Ports, added...)
	p.add(a)
	return freed, added, nil
}

func (p *pool) errMapped(port PortMap, holder netip.Addr) error {
	return fmt.Errorf("host port %d is already mapped to container %s", port.Host, p.held[holder].Name)
}

func (p *pool) remove(a Allocation) {
	delete(p.held, a.Address.Addr())
	for _, port := range a.Ports {
		delete(p.ports, port.hostPort())
	}
	if p.groups[a.Group]--; p.groups[a.Group] == 0 {
		delete(p.groups, a.Group)
	}
}

func (p *pool) holds(a Allocation) bool {
	held, taken := p.held[a.Address.Addr()]
	return taken && held.Name == a.Name
}
