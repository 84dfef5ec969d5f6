package netiso

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// firewall keeps one owner's two tables. Their rules are fixed and containers are elements of their sets,
// so that neither a packet nor a change costs more as containers are added.
type firewall struct {
	names names
	// The connection lasts because closing one after a deletion takes a hundred times as long as the deletion.
	conn   *nftables.Conn
	socket *netlink.Conn
}

func (f *firewall) ipTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyIPv4, Name: f.names.bridge}
}

func (f *firewall) bridgeTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyBridge, Name: f.names.bridge}
}

// senders holds the link, hardware address and IP address with which each container may send.
func (f *firewall) senders() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeEtherAddr, nftables.TypeIPAddr)
	return &nftables.Set{Table: f.bridgeTable(), ID: 1, Name: "senders", KeyType: key}
}

// ports maps a protocol and host port to a container's address and port.
func (f *firewall) ports() *nftables.Set {
	return &nftables.Set{
		Table: f.ipTable(), ID: 2, Name: "ports", IsMap: true,
		KeyType:  nftables.MustConcatSetType(nftables.TypeInetProto, nftables.TypeInetService),
		DataType: nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService),
	}
}

// groups maps a container's address to its group's chain, which accepts packets for the group's members.
func (f *firewall) groups() *nftables.Set {
	return &nftables.Set{Table: f.ipTable(), ID: 3, Name: "groups", IsMap: true, KeyType: nftables.TypeIPAddr, DataType: nftables.TypeVerdict}
}

// services maps a container's address and a port of the gateway to the host's address that serves it.
func (f *firewall) services() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService)
	return &nftables.Set{Table: f.ipTable(), ID: 5, Name: "services", IsMap: true, KeyType: key, DataType: nftables.TypeIPAddr}
}

func (f *firewall) members(group string) *nftables.Set {
	return &nftables.Set{Table: f.ipTable(), ID: 4, Name: "group-" + digest(group, 24), KeyType: nftables.TypeIPAddr}
}

// commit applies all that queue adds, or none of it.
func (f *firewall) commit(queue func() error) error {
	if f.conn == nil {
		conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(f.adopt))
		if err != nil {
			return fmt.Errorf("connect to nftables: %w", err)
		}
		f.conn = conn
	}
	// The library waits for one answer to each message, and a batch that fails as a whole gets fewer.
	err := inOrder(queue, func() error { return f.socket.SetDeadline(time.Now().Add(30 * time.Second)) }, f.conn.Flush)
	if err != nil {
		f.close()
		return fmt.Errorf("change the nftables tables %s: %w", f.names.bridge, err)
	}
	return nil
}

// adopt makes room for a whole rebuild, which travels as one datagram, and for its acknowledgements.
func (f *firewall) adopt(socket *netlink.Conn) error {
	f.socket = socket
	return errors.Join(socket.SetWriteBuffer(64<<20), socket.SetReadBuffer(64<<20))
}

func (f *firewall) close() {
	if f.conn != nil {
		_ = f.conn.CloseLasting()
		f.conn = nil
	}
}

func (f *firewall) deleteTables() error {
	for _, table := range []*nftables.Table{f.ipTable(), f.bridgeTable()} {
		f.conn.DelTable(f.conn.AddTable(table)) // adding first makes the deletion succeed either way
	}
	return nil
}

func (f *firewall) drop() error {
	defer f.close()
	return f.commit(f.deleteTables)
}

// rebuild replaces both tables in one step, so no packet meets a gap.
func (f *firewall) rebuild(p *pool, resolver resolver) error {
	return f.commit(func() error {
		errs := []error{f.deleteTables(), f.queueBridgeTable(p.subnet), f.queueIPTable(p.subnet, resolver)}
		for group := range p.groups {
			errs = append(errs, f.queueGroup(group))
		}
		for _, a := range p.held {
			errs = append(errs, f.queueElements(a, f.conn.SetAddElements))
		}
		return errors.Join(errs...)
	})
}

// queueBridgeTable lets a container send only IPv4, only to the gateway, and only as itself.
// All its traffic therefore meets the IP table, with or without br_netfilter.
func (f *firewall) queueBridgeTable(subnet netip.Prefix) error {
	table := f.conn.AddTable(f.bridgeTable())
	err := f.conn.AddSet(f.senders(), nil)
	fromContainer := clause{meta(expr.MetaKeyIIFNAME), equals([]byte(f.names.vethPrefix))}
	guard := addHook(f.conn, table, "guard", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	guard.rule(fromContainer, clause{
		load(register, expr.PayloadBaseLLHeader, 0, 6), equals(macOf(gatewayOf(subnet))),
		load(register, expr.PayloadBaseLLHeader, 12, 2), equals(portBytes(unix.ETH_P_IP)),
		meta(expr.MetaKeyIIFNAME), load(word0+4, expr.PayloadBaseLLHeader, 6, 6), loadAddress(word0+6, source),
		inSet(f.senders()),
	}, accept)
	guard.rule(fromContainer, drop)
	return err
}

func (f *firewall) queueIPTable(subnet netip.Prefix, resolver resolver) error {
	table, bridge := f.conn.AddTable(f.ipTable()), f.names.bridge
	err := errors.Join(f.conn.AddSet(f.ports(), nil), f.conn.AddSet(f.groups(), nil), f.conn.AddSet(f.services(), nil))
	mapPort := clause{
		meta(expr.MetaKeyL4PROTO), loadDestinationPort(word0 + 1), throughMap(f.ports(), register),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: register, RegProtoMin: word0 + 1},
	}

	guard := addHook(f.conn, table, "guard", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	guard.rule(comesFrom(bridge), addressIn(destination, loopbackNet), drop)

	arriving := addHook(f.conn, table, "arriving", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	if resolver.redirected() {
		arriving.redirectDNS(comesFrom(bridge), gatewayOf(subnet), resolver.upstream)
	}
	arriving.rule(comesFrom(bridge), clause{
		loadAddress(register, destination), equals(gatewayOf(subnet).AsSlice()), meta(expr.MetaKeyL4PROTO), equals([]byte{unix.IPPROTO_TCP}),
		loadAddress(register, source), loadDestinationPort(word0 + 1), throughMap(f.services(), register),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: register},
	})
	arriving.rule(toThisHost, mapPort)
	addHook(f.conn, table, "local", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest).rule(toThisHost, mapPort)

	forward := addHook(f.conn, table, "forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	forward.rule(avoids(bridge), accept)
	forward.rule(established, accept)
	forward.rule(translated, accept)
	forward.rule(comesFrom(bridge), clause{loadAddress(register, source), throughMap(f.groups(), unix.NFT_REG_VERDICT)})
	forward.rule(drop)

	leaving := addHook(f.conn, table, "leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	leaving.rule(addressIn(source, subnet), avoids(bridge), masquerade)
	leaving.rule(addressIn(source, subnet), translated, masquerade)
	leaving.rule(addressIn(source, loopbackNet), goesTo(bridge), masquerade)
	return err
}

func (f *firewall) queueGroup(group string) error {
	members := f.members(group)
	err := f.conn.AddSet(members, nil)
	own := chain{f.conn, f.conn.AddChain(&nftables.Chain{Table: members.Table, Name: members.Name})}
	own.rule(clause{loadAddress(register, destination), inSet(members)}, accept)
	return err
}

// queueElements hands each of a container's set elements to change, which adds or deletes them.
func (f *firewall) queueElements(a Allocation, change func(*nftables.Set, []nftables.SetElement) error) error {
	address, members := a.Address.Addr(), f.members(a.Group)
	ip := address.AsSlice()
	errs := []error{
		change(f.senders(), []nftables.SetElement{{Key: concat(linkName(f.names.veth(address)), macOf(address), ip)}}),
		change(members, []nftables.SetElement{{Key: ip}}),
		change(f.groups(), []nftables.SetElement{{Key: ip, VerdictData: &expr.Verdict{Kind: expr.VerdictJump, Chain: members.Name}}}),
	}
	if host := a.Service.Addr().Unmap(); host.Is4() && !host.IsUnspecified() {
		errs = append(errs, change(f.services(), []nftables.SetElement{{Key: concat(ip, portBytes(a.Service.Port())), Val: host.AsSlice()}}))
	}
	return errors.Join(append(errs, f.queuePorts(address, a.Ports, change))...)
}

func (f *firewall) queuePorts(address netip.Addr, ports []PortMap, change func(*nftables.Set, []nftables.SetElement) error) error {
	if len(ports) == 0 { // deleting no elements would flush the map
		return nil
	}
	return change(f.ports(), portElements(address, ports))
}

func portElements(address netip.Addr, ports []PortMap) []nftables.SetElement {
	elements := make([]nftables.SetElement, len(ports))
	for i, port := range ports {
		protocol := []byte{unix.IPPROTO_TCP}
		if port.UDP {
			protocol[0] = unix.IPPROTO_UDP
		}
		elements[i] = nftables.SetElement{Key: concat(protocol, portBytes(port.Host)), Val: concat(address.AsSlice(), portBytes(port.Container))}
	}
	return elements
}

func (f *firewall) remap(address netip.Addr, freed, added []PortMap) error {
	return f.commit(func() error {
		return errors.Join(f.queuePorts(address, freed, f.conn.SetDeleteElements), f.queuePorts(address, added, f.conn.SetAddElements))
	})
}

func (f *firewall) add(a Allocation, firstOfGroup bool) error {
	return f.commit(func() error {
		if firstOfGroup {
			if err := f.queueGroup(a.Group); err != nil {
				return err
			}
		}
		return f.queueElements(a, f.conn.SetAddElements)
	})
}

func (f *firewall) remove(a Allocation, lastOfGroup bool) error {
	return f.commit(func() error {
		err := f.queueElements(a, f.conn.SetDeleteElements)
		if lastOfGroup {
			members := f.members(a.Group)
			own := &nftables.Chain{Table: members.Table, Name: members.Name}
			f.conn.FlushChain(own)
			f.conn.DelChain(own)
			f.conn.DelSet(members)
		}
		return err
	})
}
