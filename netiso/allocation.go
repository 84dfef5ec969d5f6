// Package netiso gives containers network namespaces of their own on a bridge, and finds listening sockets.
package netiso

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// NetworkName is the name by which a container asks for isolation.
const NetworkName = "bridge"

// maxPortMaps bounds one container's mappings.
const maxPortMaps = 1024

// ErrNoAddress means that every address of the pool is in use.
var ErrNoAddress = errors.New("no free address on the bridge network")

// Request asks for one isolated network.
type Request struct {
	// Name identifies the container. No two containers of one Network share it.
	Name string `json:"name"`
	// Group says who may reach the container by its address: the others of the same group.
	Group string    `json:"group"`
	Ports []PortMap `json:"ports,omitempty"`
	// Service, if set, is one TCP listener of the host, on loopback or not, that this container reaches at the same port of its gateway.
	Service netip.AddrPort `json:"service,omitzero"`
}

// Allocation is what a container was given. The caller stores it, as JSON, before Attach.
type Allocation struct {
	Request
	// Address is the container's address, with the length of its pool's prefix.
	Address netip.Prefix `json:"address"`
	// Namespace is the file to open for setns, once Attach has returned.
	Namespace string `json:"namespace"`
	// Serial orders allocations, so that a released one that is still stored yields to its address's next user.
	Serial uint64 `json:"serial"`
}

// Gateway is the host's address as the container sees it.
func (a Allocation) Gateway() netip.Addr { return gatewayOf(a.Address.Masked()) }

func gatewayOf(pool netip.Prefix) netip.Addr { return pool.Addr().Next() }

// PortMap forwards a port on every address of the host to the container.
type PortMap struct {
	Host      uint16 `json:"host"`
	Container uint16 `json:"container"`
	UDP       bool   `json:"udp,omitempty"`
}

// NewPortMap checks a mapping as Mesos's messages give it. An empty protocol is TCP.
func NewPortMap(host, container uint32, protocol string) (PortMap, error) {
	for _, port := range []uint32{host, container} {
		if port < 1 || port > 65535 {
			return PortMap{}, fmt.Errorf("the mapped port %d is not between 1 and 65535", port)
		}
	}
	udp := strings.EqualFold(protocol, "udp")
	if !udp && protocol != "" && !strings.EqualFold(protocol, "tcp") {
		return PortMap{}, fmt.Errorf("a port mapping's protocol is %q; use tcp or udp", protocol)
	}
	return PortMap{Host: uint16(host), Container: uint16(container), UDP: udp}, nil
}

// hostPort is the side of a mapping that only one container can hold.
type hostPort struct {
	number uint16
	udp    bool
}

func (p PortMap) hostPort() hostPort { return hostPort{p.Host, p.UDP} }
