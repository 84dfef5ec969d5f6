package transport

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
)

const keyAdvice = "to go beyond that, make a key with `reeve keygen FILE` and start every node with --cluster-key FILE"

func checkOwner(who string, uid uint32) error {
	if own := os.Geteuid(); uid != 0 && int(uid) != own {
		return fmt.Errorf("%w: %s belongs to user %d, and without a cluster key reeve talks only to its own user (%d) and root; %s",
			ErrUntrusted, who, uid, own, keyAdvice)
	}
	return nil
}

func checkLoopback(address netip.AddrPort) error {
	if !address.Addr().IsLoopback() {
		return fmt.Errorf("%s is not a loopback address, and without a cluster key reeve stays on loopback; %s", address, keyAdvice)
	}
	return nil
}

// dialOwn connects to address and, on loopback, checks who listens there before anything is sent.
func dialOwn(ctx context.Context, address string, loopbackOnly bool) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	if loopbackOnly {
		dialer.Control = func(_, resolved string, _ syscall.RawConn) error {
			target, err := netip.ParseAddrPort(resolved)
			if err != nil {
				return err
			}
			return checkLoopback(target)
		}
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if server := addrPort(conn.RemoteAddr()); server.Addr().IsLoopback() {
		if err := checkServer(server, addrPort(conn.LocalAddr())); err != nil {
			conn.Close()
			return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: conn.RemoteAddr(), Err: err}
		}
	}
	return conn, nil
}
