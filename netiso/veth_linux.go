package netiso

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const containerLink = "eth0"

// attach builds a container's namespace and veth. The link's alias is written last and marks the work as complete.
func (b bridge) attach(a Allocation) error {
	address := a.Address.Addr()
	name, path, mark := b.names.veth(address), b.names.namespace(address), digest(a.Name, 32)
	if link, err := netlink.LinkByName(name); err == nil && link.Attrs().Alias == mark && namespaceExists(path) {
		return nil
	}
	if err := errors.Join(deleteLink(name), removeNamespace(path)); err != nil {
		return err
	}
	if err := createNamespace(path); err != nil {
		return err
	}
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer namespace.Close()

	veth := netlink.NewVeth(linkAttrs(name, b.mtu, nil))
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = containerLink, macOf(address), netlink.NsFd(namespace)
	return inOrder(
		func() error { return netlink.LinkAdd(veth) },
		func() error { return disableIPv6(name) },
		func() error { return netlink.LinkSetMasterByIndex(veth, b.index) },
		// With br_netfilter, a container's traffic to its own mapped port is bridged back through its port.
		func() error { return netlink.LinkSetHairpin(veth, true) },
		func() error { return netlink.LinkSetUp(veth) },
		// A static entry keeps the bridge from flooding the container's packets to the others.
		func() error {
			return netlink.NeighSet(&netlink.Neigh{
				LinkIndex: veth.Index, Family: unix.AF_BRIDGE, Flags: netlink.NTF_MASTER, State: netlink.NUD_NOARP, HardwareAddr: macOf(address),
			})
		},
		func() error { return netlink.NeighSet(neighbour(b.index, address)) },
		func() error { return Enter(path, func() error { return b.configureContainer(a) }) },
		func() error { return awaitCarrier(name) },
		func() error { return awaitCarrier(b.names.bridge) },
		func() error { return netlink.LinkSetAlias(veth, mark) },
	)
}

// configureContainer runs inside the namespace. The container's only neighbour is the gateway,
// so that what it sends to other containers passes the host's rules too.
func (b bridge) configureContainer(a Allocation) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(containerLink)
	if err != nil {
		return err
	}
	index, gateway := link.Attrs().Index, a.Gateway()
	return inOrder(
		func() error { return disableIPv6(containerLink) },
		func() error { return netlink.LinkSetUp(loopback) },
		func() error { return netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(a.Address.Addr(), 32)}) },
		func() error { return netlink.LinkSetUp(link) },
		func() error { return awaitCarrier(containerLink) },
		func() error { return netlink.NeighSet(neighbour(index, gateway)) },
		func() error {
			return netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)})
		},
		func() error { return redirectLoopbackDNS(b.resolver, gateway) },
	)
}

// neighbour is a permanent entry: no ARP crosses the bridge, and the kernel's cap on learnt neighbours does not apply.
func neighbour(link int, address netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: macOf(address)}
}

// awaitCarrier waits until a link passes packets. One sent earlier is lost, and its retry takes a second.
func awaitCarrier(name string) error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		link, err := netlink.LinkByName(name)
		if err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return fmt.Errorf("the link %s did not come up", name)
}

func (b bridge) detach(address netip.Addr) error {
	return errors.Join(deleteLink(b.names.veth(address)), removeNamespace(b.names.namespace(address)), b.forgetNeighbour(address))
}

func (b bridge) forgetNeighbour(address netip.Addr) error {
	err := netlink.NeighDel(neighbour(b.index, address))
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// sweepNeighbours forgets the addresses that the pool does not hold, and their connections.
func (b bridge) sweepNeighbours(p *pool) error {
	entries, err := consistently(func() ([]netlink.Neigh, error) { return netlink.NeighList(b.index, netlink.FAMILY_V4) })
	errs := []error{err}
	for _, entry := range entries {
		address, _ := netip.AddrFromSlice(entry.IP.To4())
		if _, held := p.held[address]; !held && entry.State == netlink.NUD_PERMANENT {
			errs = append(errs, forgetFlows([]netip.Addr{address}, nil), b.forgetNeighbour(address))
		}
	}
	return errors.Join(errs...)
}

// forgetFlows drops the tracked connections of some addresses, and those to host ports that are mapped for UDP.
// Either would keep its old translation for as long as packets came.
func forgetFlows(addresses []netip.Addr, ports []PortMap) error {
	filter := flowFilter{addresses: addresses, udpPorts: map[uint16]bool{}}
	for _, port := range ports {
		if port.UDP {
			filter.udpPorts[port.Host] = true
		}
	}
	if len(addresses) == 0 && len(filter.udpPorts) == 0 {
		return nil
	}
	_, err := consistently(func() (uint, error) {
		return netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, filter)
	})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("drop tracked connections: %w", err)
	}
	return nil
}

type flowFilter struct {
	addresses []netip.Addr
	udpPorts  map[uint16]bool
}

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	for _, address := range f.addresses {
		if flow.Forward.SrcIP.Equal(address.AsSlice()) || flow.Reverse.SrcIP.Equal(address.AsSlice()) {
			return true
		}
	}
	return flow.Forward.Protocol == unix.IPPROTO_UDP && f.udpPorts[flow.Forward.DstPort]
}
