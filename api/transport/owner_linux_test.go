package transport

import (
	"io"
	"net"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// asOtherUser runs fn on a thread whose new sockets belong to another user.
func asOtherUser(t *testing.T, fn func()) {
	if os.Geteuid() != 0 {
		t.Skip("acting as a second user needs root")
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		assert.NoError(t, unix.Setfsuid(65534))
		defer unix.Setfsuid(0) //nolint:errcheck // It cannot fail for root.
		fn()
	}()
	<-done
}

func listen(t *testing.T, ip string) net.Listener {
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil && ip == "::1" {
		t.Skip("the host has no IPv6 loopback")
	}
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestOwnSocketsPassInBothDirections(t *testing.T) {
	for _, ip := range []string{"127.0.0.1", "::1"} {
		t.Run(ip, func(t *testing.T) {
			conn, err := Keyless().dial(t.Context(), listen(t, ip).Addr().String(), Master)
			require.NoError(t, err)
			defer conn.Close()
			assert.NoError(t, checkCaller(addrPort(conn.LocalAddr()), addrPort(conn.RemoteAddr())))
		})
	}
}

func TestAnotherUsersListenerIsRefused(t *testing.T) {
	var listener net.Listener
	asOtherUser(t, func() { listener = listen(t, "127.0.0.1") })
	_, err := Keyless().dial(t.Context(), listener.Addr().String(), Master)
	assert.ErrorIs(t, err, ErrUntrusted)
	assert.ErrorContains(t, err, "belongs to user 65534")
}

func TestAnotherUsersCallIsRefusedEvenAfterItHangsUp(t *testing.T) {
	listener := listen(t, "127.0.0.1")
	var caller net.Conn
	var err error
	asOtherUser(t, func() { caller, err = net.Dial("tcp", listener.Addr().String()) })
	require.NoError(t, err)
	served, err := listener.Accept()
	require.NoError(t, err)
	defer served.Close()
	check := func() error { return checkCaller(addrPort(served.RemoteAddr()), addrPort(served.LocalAddr())) }
	assert.ErrorContains(t, check(), "belongs to user 65534")

	// The kernel reports a closed socket as root's.
	require.NoError(t, caller.Close())
	_, err = io.ReadAll(served)
	require.NoError(t, err)
	assert.ErrorContains(t, check(), "hung up")
}

func TestWithoutAKeyOnlyLoopbackIsAllowed(t *testing.T) {
	for _, ip := range []string{"", "0.0.0.0", "::"} {
		_, err := Keyless().Listen(ip, 0)
		assert.ErrorContains(t, err, "reeve keygen FILE", ip)
	}
}
