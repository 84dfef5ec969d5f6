//go:build !linux

package transport

import (
	"errors"
	"net/netip"
)

func checkCaller(_, _ netip.AddrPort) error {
	return errors.New("only Linux can tell which user a caller is")
}

// checkServer passes: masters run only on Linux, so a loopback port here is a tunnel to one.
func checkServer(_, _ netip.AddrPort) error { return nil }
