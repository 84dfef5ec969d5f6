// Package netnstest runs tests in network namespaces of their own, so that they never change the host's network.
package netnstest

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/reeve/reeve/netiso"
)

const insideVariable = "NETNSTEST_INSIDE"

// The addresses, from a range for documentation, at the two ends of the link that OtherHost makes.
const (
	HostIP  = "192.0.2.1"
	OtherIP = "192.0.2.2"
)

// Inside runs the calling top-level test again, in a process with new network and mount namespaces and with env added.
// It returns true there. In the first process it returns false, with the test passed or failed as the second was.
func Inside(t *testing.T, env ...string) bool {
	if os.Getenv(insideVariable) != "" {
		ip(t, "link", "set", "lo", "up")
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	for _, program := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("the test's own view of the network needs %s (Debian: iproute2 and nftables)", program)
		}
	}
	t.Parallel()
	var timeout time.Duration
	if deadline, ok := t.Deadline(); ok {
		timeout = time.Until(deadline) * 19 / 20 // The second process times out first, so that its stacks are shown.
	}
	again := exec.Command(os.Args[0], "-test.v", "-test.timeout="+timeout.String(), "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	again.Env = slices.Concat(os.Environ(), env, []string{insideVariable + "=1"})
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	output, err := again.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

func run(t testing.TB, args ...string) string {
	t.Helper()
	output, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	require.NoError(t, err, "%v: %s", args, output)
	return string(output)
}

func ip(t testing.TB, args ...string) string { return run(t, append([]string{"ip"}, args...)...) }

// Kernel describes the links, addresses, routes, rules and pinned namespaces, as tools that are not reeve's see them.
func Kernel(t testing.TB) string {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	pinned := regexp.MustCompile(`\S+/rv[0-9a-f]{13} `).FindAllString(string(mounts), -1)
	return ip(t, "-o", "link") + ip(t, "-o", "-4", "address") + ip(t, "route") + ip(t, "neighbour", "show", "nud", "permanent") +
		run(t, "nft", "list", "ruleset") + strings.Join(pinned, "\n")
}

// OtherHost makes a namespace at OtherIP that is the test's way out, and returns its path. It has no route to containers.
func OtherHost(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "other")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	run(t, "unshare", "--net="+path, "true")
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH)) })
	handle, err := netns.GetFromPath(path)
	require.NoError(t, err)
	defer handle.Close()
	uplink := netlink.NewVeth(netlink.LinkAttrs{Name: "uplink", TxQLen: -1})
	uplink.PeerName, uplink.PeerNamespace = "eth0", netlink.NsFd(handle)
	require.NoError(t, netlink.LinkAdd(uplink))
	IPIn(t, path, "address", "add", OtherIP+"/24", "dev", "eth0")
	IPIn(t, path, "link", "set", "eth0", "up")
	ip(t, "address", "add", HostIP+"/24", "dev", "uplink")
	ip(t, "link", "set", "uplink", "up")
	ip(t, "route", "add", "default", "via", OtherIP)
	require.Eventually(t, func() bool { return strings.Contains(ip(t, "link", "show", "uplink"), "state UP") }, time.Minute, time.Millisecond)
	return path
}

// IPIn runs ip in a namespace.
func IPIn(t testing.TB, namespace string, args ...string) {
	run(t, append([]string{"nsenter", "--net=" + namespace, "ip"}, args...)...)
}

// Serve answers each TCP connection to address, in a namespace, with greeting and closes it.
func Serve(t testing.TB, namespace, address, greeting string) {
	var listener net.Listener
	require.NoError(t, netiso.Enter(namespace, func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, greeting)
			conn.Close()
		}
	}()
}

// Dial connects from inside a namespace.
func Dial(namespace, network, address string, timeout time.Duration) (conn net.Conn, err error) {
	err = netiso.Enter(namespace, func() error {
		if conn, err = net.DialTimeout(network, address, timeout); err != nil {
			return err
		}
		return conn.SetDeadline(time.Now().Add(time.Minute))
	})
	return conn, err
}

// Greeting returns all that the TCP server at address says to a caller in a namespace.
func Greeting(t testing.TB, namespace, address string) string {
	t.Helper()
	conn, err := Dial(namespace, "tcp4", address, 20*time.Second)
	require.NoError(t, err)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(greeting)
}

// Unreachable expects a connection from a namespace to fail. The kernel completes one that can succeed within the
// connect call itself, so the short wait is enough on a loaded machine too.
func Unreachable(t testing.TB, namespace, address string) {
	t.Helper()
	_, err := Dial(namespace, "tcp4", address, 200*time.Millisecond)
	require.Error(t, err, "%s was reached", address)
}
