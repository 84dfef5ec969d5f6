package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/heap"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/httpapi/masterapi"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/logservice"
	"github.com/reeve/reeve/master/logstore"
)

// minAgentTimeout leaves room for a heartbeat that is a little late.
const minAgentTimeout = 2 * time.Second

type masterFlags struct {
	config          master.Config
	ip, advertiseIP string
	port            int
	log             *logFlags
	security        *securityFlags
	logStore        *logStoreFlags
}

func init() {
	f := &masterFlags{}
	cmd := &cobra.Command{
		Use:   "master --work-dir DIR [--ip ADDRESS] [--peers HOST:PORT,…]",
		Short: "Run a master",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.ip, "ip", "127.0.0.1", "`address` to listen on; any but loopback needs --cluster-key")
	flags.IntVar(&f.port, "port", 5050, "port for clients, agents and the other masters")
	flags.StringVar(&f.advertiseIP, "advertise-ip", "", "`address` at which others reach this master (default --ip)")
	flags.StringVar(&f.config.Hostname, "hostname", "", "name to show for this master (default the host's)")
	flags.StringVar(&f.config.WorkDir, "work-dir", "", "`directory` for the Raft log, snapshots and stored logs")
	flags.StringSliceVar(&f.config.Peers, "peers", nil, "`host:port` of every master, this one included, the same on all (default one master)")
	durationVar(flags, &f.config.HardStopGrace, "hard-stop-grace", 5*time.Minute, "how long a finished framework has to stop before it is hard-stopped; 0 means at once")
	durationVar(flags, &f.config.AgentTimeout, "agent-timeout", 75*time.Second, "how long an agent may be silent before it is unreachable")
	flags.Int64Var(&f.config.SnapshotBytes, "test-snapshot-bytes", 0, "snapshot after this much log")
	flags.BoolVar(&f.config.DropPushes, "test-drop-pushes", false, "send agents nothing but answers to heartbeats")
	for _, name := range []string{"test-snapshot-bytes", "test-drop-pushes"} {
		flags.Lookup(name).Hidden = true
	}
	f.log, f.security, f.logStore = addLogFlags(flags), addSecurityFlags(flags), addLogStoreFlags(flags)
	root.AddCommand(cmd)
}

func (f *masterFlags) check() (err error) {
	f.advertiseIP = cmp.Or(f.advertiseIP, f.ip)
	switch ip, _ := netip.ParseAddr(f.advertiseIP); {
	case f.config.WorkDir == "":
		return errors.New("--work-dir is required: name the directory in which this master keeps its state")
	case f.config.AgentTimeout < minAgentTimeout:
		return fmt.Errorf("--agent-timeout must be at least %s, since agents heartbeat every second", minAgentTimeout)
	case ip.IsUnspecified() && f.security.network.KeyFile != "":
		return fmt.Errorf("nobody can reach a master at %s: add --advertise-ip", ip)
	case f.config.Hostname == "":
		f.config.Hostname, err = os.Hostname()
	}
	return err
}

func (f *masterFlags) run(cmd *cobra.Command) error {
	if err := f.check(); err != nil {
		return err
	}
	if err := checkReachable(cmd, f.config.Peers); err != nil {
		return err
	}
	log, err := f.log.logger("master")
	if err != nil {
		return err
	}
	router, err := f.security.router(transport.Master, log, append([]string{f.config.Hostname, f.advertiseIP}, hostsOf(f.config.Peers)...)...)
	if err != nil {
		return err
	}
	listener, err := router.Network().Listen(f.ip, f.port)
	if err != nil {
		return err
	}
	defer listener.Close()
	f.config.Address = net.JoinHostPort(f.advertiseIP, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	f.config.Network, f.config.Logger = router.Network(), log
	go heap.Tend(cmd.Context())
	m, err := master.Open(f.config)
	if err != nil {
		return err
	}
	storeConfig := f.logStore.config(f.config.WorkDir)
	store, err := logstore.Open(storeConfig)
	if err != nil {
		return errors.Join(err, m.Close())
	}
	go logstore.Retain(m.Running(), store, storeConfig, log.Named("logs"))
	masterapi.Mount(router, masterapi.Config{Master: m, Flags: flagValues(cmd.Flags()), Logs: logservice.New(store, logservice.Cluster{
		State: m.State, Peek: m.Peek, CheckUploadToken: m.CheckUploadToken, OtherMasters: m.OtherMasters, Network: router.Network(),
	})})

	log.Info("serving", "address", f.config.Address, "version", version.Reeve)
	served := make(chan error, 1)
	go func() { served <- router.Serve(listener) }()
	select {
	case <-cmd.Context().Done():
	case <-m.Running().Done():
		err = context.Cause(m.Running())
	case err = <-served:
	}
	return errors.Join(err, m.Close(), router.Close(), store.Close())
}

// hostsOf gives the names in a list of host:port, by any of which a client may call this master.
func hostsOf(addresses []string) []string {
	var hosts []string
	for _, address := range addresses {
		if host, _, err := net.SplitHostPort(address); err == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
