package netiso

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
)

var (
	// systemd-resolved's stub answers only senders on loopback, but lists the servers that it asks.
	resolvedStub      = netip.MustParseAddr("127.0.0.53")
	resolvedUpstreams = "/run/systemd/resolve/resolv.conf"
)

// resolver describes a host whose resolv.conf names a server on loopback. Containers read the same file but have
// their own loopback, so their queries are redirected to the gateway, and from there to upstream.
type resolver struct {
	loopback []netip.Addr
	upstream netip.Addr
}

func (r resolver) redirected() bool { return len(r.loopback) > 0 }

func readResolver(path string) (resolver, error) {
	servers, err := nameservers(path)
	if err != nil {
		return resolver{}, err
	}
	if len(servers) == 0 {
		servers = []netip.Addr{netip.MustParseAddr("127.0.0.1")} // the C library's default
	}
	r := resolver{loopback: slices.DeleteFunc(servers, func(server netip.Addr) bool { return !server.IsLoopback() })}
	if !r.redirected() {
		return r, nil
	}
	r.upstream = r.loopback[0]
	if r.upstream == resolvedStub {
		upstreams, err := nameservers(resolvedUpstreams)
		if err != nil {
			return resolver{}, err
		}
		if len(upstreams) > 0 {
			r.upstream = upstreams[0]
		}
	}
	return r, nil
}

// nameservers lists the IPv4 servers of a resolv.conf.
func nameservers(path string) ([]netip.Addr, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var servers []netip.Addr
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if server, err := netip.ParseAddr(fields[1]); err == nil && server.Is4() {
				servers = append(servers, server)
			}
		}
	}
	return servers, nil
}

// redirectLoopbackDNS runs inside a container's namespace, and its rules go with that.
func redirectLoopbackDNS(r resolver, gateway netip.Addr) error {
	if !r.redirected() {
		return nil
	}
	if err := enable("ipv4/conf/" + containerLink + "/route_localnet"); err != nil {
		return err
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "reeve-dns"})
	local := addHook(conn, table, "local", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	for _, server := range r.loopback {
		local.redirectDNS(nil, server, gateway)
	}
	leaving := addHook(conn, table, "leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	leaving.rule(addressIn(source, loopbackNet), goesTo(containerLink), masquerade)
	return conn.Flush()
}
