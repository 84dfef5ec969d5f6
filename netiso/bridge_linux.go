package netiso

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

var automaticSubnets = netip.MustParsePrefix("10.213.0.0/16")

const automaticSubnetBits = 22

// bridge is what connecting a container needs to know.
type bridge struct {
	names    names
	index    int
	mtu      int
	resolver resolver
}

// lockHost keeps two agents from picking the same subnet.
func lockHost(runDir string) (unlock func(), err error) {
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(runDir, "lock"))
	return func() { _ = lock.Close() }, lock.Lock()
}

// freeSubnet returns chosen, or if that is zero an automatic subnet, provided that no route leads into it.
func freeSubnet(chosen netip.Prefix) (netip.Prefix, error) {
	routes, err := listRoutes()
	if err != nil {
		return netip.Prefix{}, err
	}
	var routed []netip.Prefix
	for _, route := range routes {
		// Wider routes are ways out, such as a VPN's halves of the default route.
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && prefix.Bits() >= 8 {
			// An operator may carve a subnet out of a range that lies behind a gateway.
			if !chosen.IsValid() || route.Gw == nil || prefix.Bits() >= chosen.Bits() {
				routed = append(routed, prefix)
			}
		}
	}
	if chosen.IsValid() {
		if i := slices.IndexFunc(routed, chosen.Overlaps); i >= 0 {
			return netip.Prefix{}, fmt.Errorf("the bridge subnet %s overlaps this host's route to %s; give the agent another --bridge-subnet", chosen, routed[i])
		}
		return chosen, nil
	}
	address := automaticSubnets.Addr().As4()
	for third := 0; third < 256; third += 1 << (24 - automaticSubnetBits) {
		address[2] = byte(third)
		if subnet := netip.PrefixFrom(netip.AddrFrom4(address), automaticSubnetBits); !slices.ContainsFunc(routed, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("this host has routes to all of %s; give the agent a free range with --bridge-subnet", automaticSubnets)
}

func listRoutes() ([]netlink.Route, error) {
	return consistently(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
}

// uplinkMTU is the MTU on the default route, so that containers send nothing that the host cannot pass on.
func uplinkMTU() (int, error) {
	routes, err := listRoutes()
	for _, route := range routes {
		if route.Dst.IP.IsUnspecified() && route.LinkIndex > 0 {
			uplink, err := netlink.LinkByIndex(route.LinkIndex)
			if err != nil {
				return 0, err
			}
			return min(uplink.Attrs().MTU, 65535), nil
		}
	}
	return 1500, err
}

// ensureBridge makes the bridge, or completes one that is half made.
func ensureBridge(names names, subnet netip.Prefix, resolver resolver) (bridge, error) {
	mtu, err := uplinkMTU()
	if err != nil {
		return bridge{}, err
	}
	gateway := gatewayOf(subnet)
	// Without an address of its own, a bridge changes to its lowest port's as containers come and go.
	err = netlink.LinkAdd(&netlink.Bridge{LinkAttrs: linkAttrs(names.bridge, mtu, macOf(gateway))})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return bridge{}, err
	}
	link, err := netlink.LinkByName(names.bridge)
	if err != nil {
		return bridge{}, err
	}
	err = inOrder(
		func() error { return disableIPv6(names.bridge) },
		func() error { return enable("ipv4/ip_forward") },
		// This lets a mapped port answer on 127.0.0.1. The rules keep containers off the host's loopback.
		func() error { return enable("ipv4/conf/" + names.bridge + "/route_localnet") },
		func() error { return netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(gateway, subnet.Bits())}) },
		func() error { return netlink.LinkSetUp(link) },
	)
	return bridge{names: names, index: link.Attrs().Index, mtu: link.Attrs().MTU, resolver: resolver}, err
}

func linkAttrs(name string, mtu int, mac net.HardwareAddr) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, mtu, mac
	return attrs
}

func ipNet(address netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// enable sets a switch under /proc/sys/net, in the calling thread's namespace.
func enable(setting string) error {
	return os.WriteFile("/proc/sys/net/"+setting, []byte("1"), 0)
}

// disableIPv6 spares the bridge the discovery traffic that it would flood to every port.
func disableIPv6(link string) error {
	if err := enable("ipv6/conf/" + link + "/disable_ipv6"); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func ownLinks(names names) ([]string, error) {
	links, err := consistently(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	var own []string
	for _, link := range links {
		if names.ownsLink(link.Attrs().Name) {
			own = append(own, link.Attrs().Name)
		}
	}
	return own, nil
}

// deleteLinks works in parallel, since each deletion mostly waits for the kernel's readers to move on.
func deleteLinks(names []string) error {
	var group errgroup.Group
	group.SetLimit(32)
	errs := make([]error, len(names))
	for i, name := range names {
		group.Go(func() error {
			errs[i] = deleteLink(name)
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(errs...))
}

func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err == nil || errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("delete the link %s: %w", name, err)
}
