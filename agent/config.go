//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/agent/fetcher"
	"github.com/reeve/reeve/agent/logupload"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/transport"
)

// minFenceAfter leaves room for an election, which must stop no task.
const minFenceAfter = 3 * link.HeartbeatInterval

// Config is an agent's flags.
type Config struct {
	WorkDir string
	Masters []string
	// FollowMasters adds the masters that the leader names to Masters.
	FollowMasters bool
	Network       *transport.Network
	// Listening is the address of the agent's HTTP API, and AdvertiseIP is how others reach it.
	Listening   netip.AddrPort
	AdvertiseIP netip.Addr
	Hostname    string
	// Resources and Attributes have the syntax of their flags.
	Resources, Attributes string
	// DefaultUser runs the tasks that name no user. Empty is the agent's own.
	DefaultUser string

	CgroupRoot   string
	Enforce      Enforcement
	MaxPids      int
	BridgeSubnet netip.Prefix

	FenceAfter                                 time.Duration
	RegistrationTimeout, ReregistrationTimeout time.Duration
	ShutdownGrace                              time.Duration

	Fetcher    fetcher.Config
	Uploads    logupload.Config
	Collection sandbox.Policy
	Log        hclog.Logger
}

// Complete checks the flags, and fills in AdvertiseIP and Hostname.
func (c *Config) Complete(ip, advertiseIP string) (err error) {
	if c.AdvertiseIP, err = netip.ParseAddr(cmp.Or(advertiseIP, ip)); err != nil {
		return fmt.Errorf("--ip and --advertise-ip take an IP address, not %q", cmp.Or(advertiseIP, ip))
	}
	switch {
	case c.FenceAfter != 0 && c.FenceAfter < minFenceAfter:
		return fmt.Errorf("--fence-after must be at least %s, or an ordinary election would stop every task", minFenceAfter)
	case c.MaxPids < 0:
		return errors.New("--max-pids must be 0 or more")
	}
	if len(c.Masters) == 0 {
		return errors.New("--master needs at least one host:port")
	}
	for i, master := range c.Masters {
		c.Masters[i] = strings.TrimSpace(master)
		host, port, _ := net.SplitHostPort(c.Masters[i])
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || strings.Contains(host, "/") {
			return fmt.Errorf("--master: %q is not host:port; list the masters themselves, as in 10.0.0.1:5050,10.0.0.2:5050", master)
		}
	}
	if c.Hostname == "" {
		c.Hostname, err = os.Hostname()
	}
	return err
}
