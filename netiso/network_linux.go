package netiso

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/reeve/reeve/api/batch"
)

// Config describes one agent's bridge network.
type Config struct {
	// Owner tells apart the networks of one host, and must survive a restart: the work dir's absolute path.
	Owner string
	// Subnet is the pool of addresses. Left zero, it is a /22 of 10.213.0.0/16 to which the host has no route.
	Subnet netip.Prefix
	// RunDir holds the namespaces' files. It defaults to /run/reeve/netns.
	RunDir string
	// ResolvConf is the resolver's file as containers see it. It defaults to /etc/resolv.conf.
	ResolvConf string
}

// Network is one bridge and its containers. The bridge and its rules exist only while it has containers.
// Its methods may run concurrently, but not two for one allocation. They block for up to tens of milliseconds.
type Network struct {
	config Config
	names  names

	// sweeping keeps a sweep from seeing a container that is half built or half removed.
	sweeping sync.RWMutex
	mu       sync.Mutex
	pool     *pool // nil while there is no bridge
	bridge   bridge
	firewall firewall
	// releases share a walk over the kernel's table of connections, which takes 10 ms even when it is empty.
	releases batch.Queue[netip.Addr]
}

// New checks config and touches nothing. Call Restore next.
func New(config Config) (*Network, error) {
	if subnet := config.Subnet; subnet.IsValid() {
		if !subnet.Addr().Is4() || !subnet.Addr().IsGlobalUnicast() || subnet.Bits() < 16 || subnet.Bits() > 30 {
			return nil, fmt.Errorf("the bridge subnet %s is not an IPv4 range of /16 to /30, such as 10.213.0.0/22", subnet)
		}
		config.Subnet = subnet.Masked()
	}
	config.RunDir = cmp.Or(config.RunDir, "/run/reeve/netns")
	config.ResolvConf = cmp.Or(config.ResolvConf, "/etc/resolv.conf")
	names := newNames(config.Owner, config.RunDir)
	return &Network{config: config, names: names, firewall: firewall{names: names}}, nil
}

// Restore takes over the stored allocations and sweeps away all else that this owner once made.
// With none it removes everything; that needs no privilege if there is nothing.
func (n *Network) Restore(live []Allocation) error {
	n.sweeping.Lock()
	defer n.sweeping.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pool = nil
	for _, a := range slices.SortedFunc(slices.Values(live), func(a, b Allocation) int { return cmp.Compare(a.Serial, b.Serial) }) {
		if n.pool == nil || n.pool.subnet != a.Address.Masked() {
			n.pool = newPool(a.Address.Masked())
		}
		n.pool.add(a)
	}
	return n.sweep()
}

// Sweep makes the kernel agree with the allocations again: it removes what a failed step left, and puts back
// rules that something else flushed. Call it now and then.
func (n *Network) Sweep() error {
	n.sweeping.Lock()
	defer n.sweeping.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sweep()
}

// Allocate books an address and the host ports. Store the result, then Attach it; Release it in any case.
func (n *Network) Allocate(request Request) (Allocation, error) {
	if os.Geteuid() != 0 {
		return Allocation{}, errors.New("the bridge network needs an agent that runs as root; leave out the network to use the host's")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	a, err := n.allocate(request)
	if err != nil && (n.pool == nil || len(n.pool.held) == 0) {
		n.pool = nil
		err = errors.Join(err, n.sweep())
	}
	return a, err
}

func (n *Network) allocate(request Request) (Allocation, error) {
	if n.pool == nil {
		if err := n.open(); err != nil {
			return Allocation{}, err
		}
	}
	a, err := n.pool.take(request)
	if err != nil {
		return Allocation{}, err
	}
	a.Namespace = n.names.namespace(a.Address.Addr())
	if n.firewall.add(a, n.pool.groups[a.Group] == 1) != nil {
		// Reloading the host's firewall flushes our tables too.
		if err := n.firewall.rebuild(n.pool, n.bridge.resolver); err != nil {
			n.pool.remove(a)
			return Allocation{}, err
		}
	}
	return a, nil
}

// Attach builds the namespace and connects it. It leaves alone one that is complete, and rebuilds one that is not.
func (n *Network) Attach(a Allocation) error {
	n.sweeping.RLock()
	defer n.sweeping.RUnlock()
	bridge, held := n.bridgeOf(a)
	if !held {
		return fmt.Errorf("the address %s is no longer booked for container %s", a.Address.Addr(), a.Name)
	}
	if err := bridge.attach(a); err != nil {
		return errors.Join(fmt.Errorf("connect the container to the bridge: %w", err), bridge.detach(a.Address.Addr()))
	}
	return forgetFlows(nil, a.Ports)
}

// Remap makes ports the mappings of a container that lives on. It may be repeated.
func (n *Network) Remap(a Allocation, ports []PortMap) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pool == nil || !n.pool.holds(a) {
		return nil
	}
	address := a.Address.Addr()
	freed, added, err := n.pool.remap(address, ports)
	if len(freed)+len(added) == 0 {
		return err
	}
	if n.firewall.remap(address, freed, added) != nil {
		err = n.firewall.rebuild(n.pool, n.bridge.resolver)
	}
	return errors.Join(err, forgetFlows(nil, slices.Concat(freed, added)))
}

// Release removes the container's namespace, link and rules, and frees its address. It may be repeated.
func (n *Network) Release(a Allocation) error {
	n.sweeping.RLock()
	defer n.sweeping.RUnlock()
	bridge, held := n.bridgeOf(a)
	if !held {
		return nil
	}
	if err := bridge.detach(a.Address.Addr()); err != nil {
		return err
	}
	if err := n.releases.Do(a.Address.Addr(), func(all []netip.Addr) error { return forgetFlows(all, nil) }); err != nil {
		return err
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pool == nil || !n.pool.holds(a) {
		return nil
	}
	a = n.pool.held[a.Address.Addr()] // the caller's copy may predate a Remap
	n.pool.remove(a)
	if len(n.pool.held) == 0 {
		n.pool = nil
		return n.sweep()
	}
	if n.firewall.remove(a, n.pool.groups[a.Group] == 0) != nil {
		return n.firewall.rebuild(n.pool, n.bridge.resolver)
	}
	return nil
}

func (n *Network) bridgeOf(a Allocation) (b bridge, held bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.bridge, n.pool != nil && n.pool.holds(a)
}

// open picks a subnet and makes the bridge, whose route tells other agents that the subnet is taken.
func (n *Network) open() error {
	if err := n.sweep(); err != nil {
		return err
	}
	unlock, err := lockHost(n.config.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	subnet, err := freeSubnet(n.config.Subnet)
	if err != nil {
		return err
	}
	n.pool = newPool(subnet)
	return n.build()
}

// build makes what the containers share. The rules come first, so that the bridge is never unguarded.
func (n *Network) build() error {
	if err := os.MkdirAll(n.names.dir, 0o755); err != nil {
		return err
	}
	resolver, err := readResolver(n.config.ResolvConf)
	if err != nil {
		return err
	}
	if err := n.firewall.rebuild(n.pool, resolver); err != nil {
		return err
	}
	bridge, err := ensureBridge(n.names, n.pool.subnet, resolver)
	if err != nil {
		return fmt.Errorf("set up the bridge %s: %w", n.names.bridge, err)
	}
	n.bridge = bridge
	return nil
}

// sweep compares the kernel with the pool. The owner's directory is made first and removed last,
// so it stands for the rules, which only root can list.
func (n *Network) sweep() error {
	links, err := ownLinks(n.names)
	if err != nil {
		return err
	}
	files, err := os.ReadDir(n.names.dir)
	if err != nil && !os.IsNotExist(err) && !os.IsPermission(err) { // only root makes one
		return err
	}
	if n.pool == nil && len(links) == 0 && err != nil {
		return nil
	}

	wanted := map[string]bool{}
	if n.pool != nil {
		wanted[n.names.bridge] = true
		for address := range n.pool.held {
			wanted[n.names.veth(address)] = true
		}
	}
	errs := []error{deleteLinks(slices.DeleteFunc(links, func(name string) bool { return wanted[name] }))}
	for _, file := range files {
		if !wanted[file.Name()] {
			errs = append(errs, removeNamespace(filepath.Join(n.names.dir, file.Name())))
		}
	}
	if n.pool != nil {
		if err := n.build(); err != nil {
			return errors.Join(append(errs, err)...)
		}
		return errors.Join(append(errs, n.bridge.sweepNeighbours(n.pool))...)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := n.firewall.drop(); err != nil {
		return err
	}
	return os.RemoveAll(n.names.dir)
}
