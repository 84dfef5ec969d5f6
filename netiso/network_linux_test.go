package netiso_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/netiso"
	"github.com/reeve/reeve/netiso/netnstest"
)

func configFor(t *testing.T) netiso.Config {
	dir := t.TempDir()
	config := netiso.Config{Owner: dir, RunDir: filepath.Join(dir, "run"), ResolvConf: filepath.Join(dir, "resolv.conf")}
	require.NoError(t, os.WriteFile(config.ResolvConf, []byte("nameserver "+netnstest.OtherIP+"\n"), 0o600))
	return config
}

func open(t *testing.T, config netiso.Config, live ...netiso.Allocation) *netiso.Network {
	n, err := netiso.New(config)
	require.NoError(t, err)
	require.NoError(t, n.Restore(live))
	t.Cleanup(func() { assert.NoError(t, n.Restore(nil)) })
	return n
}

func attach(t *testing.T, n *netiso.Network, name, group string, ports ...netiso.PortMap) netiso.Allocation {
	return attachRequest(t, n, netiso.Request{Name: name, Group: group, Ports: ports})
}

func attachRequest(t *testing.T, n *netiso.Network, request netiso.Request) netiso.Allocation {
	a, err := n.Allocate(request)
	require.NoError(t, err)
	require.NoError(t, n.Attach(a))
	return a
}

func at(a netiso.Allocation, port uint16) string {
	return netip.AddrPortFrom(a.Address.Addr(), port).String()
}

func TestWhoReachesWhom(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	other := netnstest.OtherHost(t)
	netnstest.Serve(t, other, ":80", "other")
	before := netnstest.Kernel(t)
	n := open(t, configFor(t))
	require.Equal(t, before, netnstest.Kernel(t), "no bridge until one is needed")

	web := attach(t, n, "web", "shop", netiso.PortMap{Host: 31000, Container: 80})
	sibling := attach(t, n, "db", "shop")
	stranger := attach(t, n, "job", "batch", netiso.PortMap{Host: 31001, Container: 80})
	for _, a := range []netiso.Allocation{web, sibling, stranger} {
		netnstest.Serve(t, a.Namespace, ":80", a.Name)
	}

	const bridgeFilter = "/proc/sys/net/bridge/bridge-nf-call-iptables"
	for _, setting := range []string{"0", "1"} {
		if err := os.WriteFile(bridgeFilter, []byte(setting), 0); !os.IsNotExist(err) {
			require.NoError(t, err)
		}
		assert.Equal(t, "web", netnstest.Greeting(t, "", "127.0.0.1:31000"))
		assert.Equal(t, "web", netnstest.Greeting(t, "", at(web, 80)))
		assert.Equal(t, "web", netnstest.Greeting(t, sibling.Namespace, at(web, 80)))
		assert.Equal(t, "other", netnstest.Greeting(t, web.Namespace, netnstest.OtherIP+":80"))
		for _, from := range []string{"", other, web.Namespace, sibling.Namespace, stranger.Namespace} {
			assert.Equal(t, "web", netnstest.Greeting(t, from, netnstest.HostIP+":31000"))
			assert.Equal(t, "job", netnstest.Greeting(t, from, netnstest.HostIP+":31001"))
		}
		netnstest.Unreachable(t, stranger.Namespace, at(web, 80))
		netnstest.Unreachable(t, web.Namespace, at(stranger, 80))
	}
	netnstest.IPIn(t, other, "route", "add", "default", "via", netnstest.HostIP)
	netnstest.Unreachable(t, other, at(sibling, 80))

	for _, a := range []netiso.Allocation{web, sibling, stranger, web} {
		require.NoError(t, n.Release(a))
	}
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestAContainerThatReconfiguresItselfStaysIsolated(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	n := open(t, configFor(t))
	web, sibling, stranger := attach(t, n, "web", "shop"), attach(t, n, "db", "shop"), attach(t, n, "job", "batch")
	received := listenUDP(t, web.Namespace, ":9")
	send := func(from netiso.Allocation, source netip.Addr, text string) {
		require.NoError(t, netiso.Enter(from.Namespace, func() error {
			conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: source.AsSlice()}, &net.UDPAddr{IP: web.Address.Addr().AsSlice(), Port: 9})
			if err == nil {
				defer conn.Close()
				_, err = conn.Write([]byte(text))
			}
			return err
		}))
	}

	netnstest.IPIn(t, stranger.Namespace, "address", "add", sibling.Address.Addr().String()+"/32", "dev", "eth0")
	send(stranger, sibling.Address.Addr(), "with a borrowed address")
	mac := net.HardwareAddr(append([]byte{0x02, 0x72}, web.Address.Addr().AsSlice()...))
	netnstest.IPIn(t, stranger.Namespace, "route", "add", web.Address.Addr().String(), "dev", "eth0")
	netnstest.IPIn(t, stranger.Namespace, "neighbour", "add", web.Address.Addr().String(), "lladdr", mac.String(), "dev", "eth0")
	send(stranger, stranger.Address.Addr(), "around the gateway")
	send(sibling, sibling.Address.Addr(), "allowed")
	assert.Equal(t, "allowed", readUDP(t, received))
}

func TestTheHostsLoopbackStaysClosed(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	netnstest.Serve(t, "", "127.0.0.1:7000", "service")
	netnstest.Serve(t, "", "127.0.0.1:7001", "private")
	n := open(t, configFor(t))
	plain := attach(t, n, "plain", "g")
	executor := attachRequest(t, n, netiso.Request{Name: "executor", Group: "g", Service: netip.MustParseAddrPort("127.0.0.1:7000")})
	gateway := plain.Gateway().String()

	assert.Equal(t, "service", netnstest.Greeting(t, executor.Namespace, gateway+":7000"))
	netnstest.Unreachable(t, executor.Namespace, gateway+":7001")
	netnstest.Unreachable(t, plain.Namespace, gateway+":7000")

	netnstest.IPIn(t, plain.Namespace, "address", "del", "127.0.0.1/8", "dev", "lo")
	require.NoError(t, netiso.Enter(plain.Namespace, func() error {
		return os.WriteFile("/proc/sys/net/ipv4/conf/eth0/route_localnet", []byte("1"), 0)
	}))
	netnstest.Unreachable(t, plain.Namespace, "127.0.0.1:7001")
	nft(t, "flush ruleset")
	assert.Equal(t, "private", netnstest.Greeting(t, plain.Namespace, "127.0.0.1:7001"), "only the rules were in the way")
	require.NoError(t, n.Sweep())
	netnstest.Unreachable(t, plain.Namespace, "127.0.0.1:7001")
}

func nft(t *testing.T, script string) {
	output, err := exec.Command("nft", script).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func listenUDP(t *testing.T, namespace, address string) (conn net.PacketConn) {
	require.NoError(t, netiso.Enter(namespace, func() (err error) {
		conn, err = net.ListenPacket("udp4", address)
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	return conn
}

// readUDP also sends what it read back.
func readUDP(t *testing.T, conn net.PacketConn) string {
	buffer := make([]byte, 100)
	size, from, err := conn.ReadFrom(buffer)
	require.NoError(t, err)
	_, err = conn.WriteTo(buffer[:size], from)
	require.NoError(t, err)
	return string(buffer[:size])
}

func exchangeUDP(t *testing.T, client net.Conn, server net.PacketConn) {
	_, err := client.Write([]byte("?"))
	require.NoError(t, err)
	assert.Equal(t, "?", readUDP(t, server))
	_, err = client.Read(make([]byte, 1))
	require.NoError(t, err)
}

func TestAResolverOnTheHostsLoopbackAnswers(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	other := netnstest.OtherHost(t)
	require.NoError(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	require.NoError(t, os.MkdirAll("/run/systemd/resolve", 0o755))
	require.NoError(t, os.WriteFile("/run/systemd/resolve/resolv.conf", []byte("nameserver "+netnstest.OtherIP), 0o644))

	for _, c := range []struct{ listed, namespace, server string }{
		{"127.0.1.1", "", "127.0.1.1"},
		{"127.0.0.53", other, netnstest.OtherIP},
	} {
		config := configFor(t)
		require.NoError(t, os.WriteFile(config.ResolvConf, []byte("# local\r\nnameserver  "+c.listed+"\r\n"), 0o600))
		a := attach(t, open(t, config), "a", "g")
		client, err := netnstest.Dial(a.Namespace, "udp4", c.listed+":53", time.Minute)
		require.NoError(t, err)
		exchangeUDP(t, client, listenUDP(t, c.namespace, c.server+":53"))
		netnstest.Serve(t, c.namespace, c.server+":53", "over TCP")
		assert.Equal(t, "over TCP", netnstest.Greeting(t, a.Namespace, c.listed+":53"))
	}
}

func TestAUDPFlowFollowsItsHostPort(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	client, err := netnstest.Dial(netnstest.OtherHost(t), "udp4", netnstest.HostIP+":31000", time.Minute)
	require.NoError(t, err)
	n := open(t, configFor(t))
	attach(t, n, "keeps the bridge", "g")
	listenUDP(t, "", ":31000")
	for _, name := range []string{"first", "second"} {
		_, err := client.Write([]byte("while unmapped"))
		require.NoError(t, err)
		a := attach(t, n, name, "g", netiso.PortMap{Host: 31000, Container: 53, UDP: true})
		exchangeUDP(t, client, listenUDP(t, a.Namespace, ":53"))
		require.NoError(t, n.Release(a))
	}
}

func TestAnUnmappedPortPassesToAnotherContainer(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	config := configFor(t)
	n := open(t, config)
	old := attach(t, n, "old", "g", netiso.PortMap{Host: 31000, Container: 80}, netiso.PortMap{Host: 31001, Container: 80})
	netnstest.Serve(t, old.Namespace, ":80", "old")
	for range 2 {
		require.NoError(t, n.Remap(old, old.Ports[1:]))
	}
	netnstest.Unreachable(t, "", "127.0.0.1:31000")
	next := attach(t, n, "next", "g", netiso.PortMap{Host: 31000, Container: 80})
	netnstest.Serve(t, next.Namespace, ":80", "next")
	require.ErrorContains(t, n.Remap(old, old.Ports), "already mapped to container next")

	// The change was never stored, so both allocations claim the port.
	n = open(t, config, next, old)
	assert.Equal(t, "old", netnstest.Greeting(t, "", "127.0.0.1:31001"))
	require.NoError(t, n.Release(old))
	assert.Equal(t, "next", netnstest.Greeting(t, "", "127.0.0.1:31000"))
}

func TestAFullPoolRefusesAndAFreedAddressAnswers(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	config := configFor(t)
	config.Subnet = netip.MustParsePrefix("10.9.0.0/29")
	n := open(t, config)
	var all []netiso.Allocation
	for i := range 5 {
		all = append(all, attach(t, n, fmt.Sprint(i), "g"))
	}
	full := netnstest.Kernel(t)
	_, err := n.Allocate(netiso.Request{Name: "one too many"})
	require.ErrorIs(t, err, netiso.ErrNoAddress)
	assert.Equal(t, full, netnstest.Kernel(t))

	netnstest.Serve(t, all[0].Namespace, ":80", "old")
	assert.Equal(t, "old", netnstest.Greeting(t, all[1].Namespace, at(all[0], 80)))
	require.NoError(t, n.Release(all[0]))
	reused := attach(t, n, "new", "g")
	require.Equal(t, all[0].Address, reused.Address)
	require.NoError(t, n.Release(all[0]), "a repeated release spares the address's new user")
	netnstest.Serve(t, reused.Namespace, ":80", "new")
	assert.Equal(t, "new", netnstest.Greeting(t, all[1].Namespace, at(reused, 80)))
}

func TestContainersComeAndGoUnderAFlow(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	before := netnstest.Kernel(t)
	n := open(t, configFor(t))
	steady := attach(t, n, "steady", "g", netiso.PortMap{Host: 31000, Container: 7})
	var listener net.Listener
	require.NoError(t, netiso.Enter(steady.Namespace, func() (err error) {
		listener, err = net.Listen("tcp4", ":7")
		return err
	}))
	flow, err := netnstest.Dial("", "tcp4", "127.0.0.1:31000", time.Minute)
	require.NoError(t, err)
	echo, err := listener.Accept()
	require.NoError(t, err)
	go io.Copy(echo, echo) //nolint:errcheck // it ends with the process

	var workers sync.WaitGroup
	var addresses sync.Map
	for worker := range 30 {
		workers.Go(func() {
			for round := range 2 {
				a, err := n.Allocate(netiso.Request{Name: fmt.Sprint(worker, "-", round), Group: fmt.Sprint(worker % 3)})
				if assert.NoError(t, err) {
					_, repeated := addresses.LoadOrStore(a.Address, true)
					assert.False(t, repeated)
					assert.NoError(t, n.Attach(a))
					assert.NoError(t, n.Release(a))
				}
			}
		})
	}
	workers.Go(func() { assert.NoError(t, n.Sweep()) })
	done := make(chan struct{})
	go func() { workers.Wait(); close(done) }()
	for answers, running := bufio.NewReader(flow), true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(time.Millisecond):
		}
		fmt.Fprintln(flow, "ping")
		answer, err := answers.ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "ping\n", answer)
	}
	require.NoError(t, n.Release(steady))
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestARestartKeepsTheLiveAndSweepsTheRest(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	require.NoError(t, exec.Command("ip", "link", "add", "reeve-by-hand", "type", "bridge").Run())
	nft(t, "add table ip firewall")
	config, neighbourConfig := configFor(t), configFor(t)
	neighbourConfig.RunDir = config.RunDir
	neighbour := attach(t, open(t, neighbourConfig), "live", "g")
	before := netnstest.Kernel(t)

	first := open(t, config)
	live := attach(t, first, "live", "g", netiso.PortMap{Host: 31000, Container: 80})
	assert.False(t, live.Address.Overlaps(neighbour.Address))
	netnstest.Serve(t, live.Namespace, ":80", "live")
	netnstest.Unreachable(t, neighbour.Namespace, at(live, 80))
	onlyLive := netnstest.Kernel(t)
	attach(t, first, "never stored", "h", netiso.PortMap{Host: 31001, Container: 80})
	lost := attach(t, first, "lost its namespace", "g")
	require.NoError(t, syscall.Unmount(lost.Namespace, 0))
	unbuilt, err := first.Allocate(netiso.Request{Name: "stored, but not built", Group: "g"})
	require.NoError(t, err)

	stored, err := json.Marshal([]netiso.Allocation{live, lost, unbuilt})
	require.NoError(t, err)
	var read []netiso.Allocation
	require.NoError(t, json.Unmarshal(stored, &read))
	second := open(t, config, read...)
	require.NoError(t, second.Attach(live))
	require.NoError(t, second.Attach(unbuilt))
	assert.Equal(t, "live", netnstest.Greeting(t, unbuilt.Namespace, at(live, 80)))
	require.NoError(t, second.Release(lost))
	require.NoError(t, second.Release(unbuilt))
	assert.Equal(t, onlyLive, netnstest.Kernel(t))

	open(t, config)
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestFlushedRulesComeBackWithTheNextContainer(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	n := open(t, configFor(t))
	netnstest.Serve(t, attach(t, n, "a", "g", netiso.PortMap{Host: 31000, Container: 80}).Namespace, ":80", "a")
	nft(t, "flush ruleset")
	attach(t, n, "b", "h")
	assert.Equal(t, "a", netnstest.Greeting(t, "", "127.0.0.1:31000"))
}

func TestRulesForAFullBridgeFitInOneChange(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	n := open(t, configFor(t))
	for i := range uint16(1021) {
		_, err := n.Allocate(netiso.Request{Name: fmt.Sprint(i), Group: fmt.Sprint(i), Ports: []netiso.PortMap{{Host: 30000 + i, Container: 80}}})
		require.NoError(t, err)
	}
	require.NoError(t, n.Sweep())
	assert.Contains(t, netnstest.Kernel(t), "tcp . 31020")
}

func TestASubnetInUseIsRefused(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	netnstest.OtherHost(t)
	before := netnstest.Kernel(t)
	config := configFor(t)
	config.Subnet = netip.MustParsePrefix(netnstest.HostIP + "/25")
	_, err := open(t, config).Allocate(netiso.Request{Name: "a"})
	assert.ErrorContains(t, err, "overlaps this host's route to 192.0.2.0/24")
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestListenersNameTheirCgroup(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	netnstest.Serve(t, "", ":7000", "")
	dual, err := net.Listen("tcp", ":7001")
	require.NoError(t, err)
	defer dual.Close()
	netnstest.Greeting(t, "", "127.0.0.1:7000")

	listeners, err := netiso.Listeners("")
	require.NoError(t, err)
	require.Len(t, listeners, 2)
	for i, listener := range listeners {
		assert.EqualValues(t, 7000+i, listener.Port)
		assert.NotZero(t, listener.CgroupID)
	}
	file, err := dual.(*net.TCPListener).File()
	require.NoError(t, err)
	info, err := file.Stat()
	require.NoError(t, err)
	assert.Equal(t, info.Sys().(*syscall.Stat_t).Ino, listeners[1].Inode)
}
