package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// checkReachable refuses a node that has a key and was left on loopback by default, though its masters are not.
// It would seem to work, since it can call them, but they could not call it.
func checkReachable(cmd *cobra.Command, masters []string) error {
	if flags := cmd.Flags(); !flags.Changed("cluster-key") || flags.Changed("ip") || flags.Changed("advertise-ip") {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	for _, host := range hostsOf(masters) {
		// A name that does not resolve yet is reported when it is dialled.
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err == nil && !slices.ContainsFunc(addresses, netip.Addr.IsLoopback) {
			return fmt.Errorf("the master at %s could not reach this %s, which listens on 127.0.0.1 by default: give this machine's address as --ip, or REEVE_IP", host, cmd.Name())
		}
	}
	return nil
}
