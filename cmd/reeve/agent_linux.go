package main

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/agent"
	"github.com/reeve/reeve/agent/fetcher"
	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/httpapi/agentapi"
)

type agentCommand struct {
	config          agent.Config
	ip, advertiseIP string
	port            uint16
	cleanup         bool
	logs            *logFlags
	security        *securityFlags
}

func init() {
	c := &agentCommand{config: agent.Config{Enforce: agent.EnforceAll}}
	cmd := &cobra.Command{
		Use:   "agent --work-dir DIR",
		Short: "Run an agent, which runs tasks on this host",
		Long: "Run an agent, which runs tasks on this host.\n\n" +
			"Tasks keep running when the agent stops, and it takes them up again when it starts. --cleanup stops them.",
		Args: cobra.NoArgs,
		RunE: c.run,
	}
	flags, config := cmd.Flags(), &c.config
	flags.StringSliceVar(&config.Masters, "master", []string{"127.0.0.1:5050"}, "the masters, as `host:port,...`")
	flags.BoolVar(&config.FollowMasters, "follow-masters", true, "also connect to the masters that the leader names")
	flags.StringVar(&c.ip, "ip", "127.0.0.1", "`address` to listen on; any but loopback needs --cluster-key")
	flags.Uint16Var(&c.port, "port", 5051, "`port` to listen on")
	flags.StringVar(&c.advertiseIP, "advertise-ip", "", "`address` by which others reach this agent (default --ip)")
	flags.StringVar(&config.Hostname, "hostname", "", "`name` to show in offers (default the host's)")
	flags.StringVar(&config.WorkDir, "work-dir", "", "`directory` for the journal, sandboxes and volumes (required)")
	flags.StringVar(&config.Resources, "resources", "", "what to offer, such as 'cpus:4;mem:4096;disk:10000;ports:[31000-32000]'; what is left out is detected")
	flags.StringVar(&config.Attributes, "attributes", "", "labels for offers, such as 'rack:r1;zone:a'")
	flags.StringVar(&config.DefaultUser, "default-user", "", "`user` for tasks that name none (default the agent's own, or "+access.DefaultUser+" with --cluster-key)")
	flags.StringVar(&config.CgroupRoot, "cgroup-root", "", "`cgroup` to put containers under, or none (default a systemd scope, or the agent's own cgroup)")
	flags.Var(&config.Enforce, "enforce", "the limits to enforce, or none")
	flags.IntVar(&config.MaxPids, "max-pids", 8192, "processes and threads that one container may have; 0 is no limit")
	flags.TextVar(&config.BridgeSubnet, "bridge-subnet", netip.Prefix{}, "`CIDR` for containers on the bridge network (default a free /22 of 10.213.0.0/16)")
	durationVar(flags, &config.FenceAfter, "fence-after", 0, "stop all tasks after this long without a leader; 0 is never")
	durationVar(flags, &config.RegistrationTimeout, "executor-registration-timeout", time.Minute, "how long a new custom executor has to subscribe")
	durationVar(flags, &config.ReregistrationTimeout, "executor-reregistration-timeout", time.Minute, "how long a custom executor has to resubscribe after the agent restarts")
	durationVar(flags, &config.ShutdownGrace, "executor-shutdown-grace-period", 5*time.Second, "how long a custom executor has to exit, unless it names its own")
	config.Fetcher.CacheBytes = fetcher.DefaultCacheBytes
	flags.Var((*cacheSizeValue)(&config.Fetcher.CacheBytes), "fetcher-cache-size", "how much of the fetched files to cache; 0 turns the cache off")
	durationVar(flags, &config.Fetcher.StallTimeout, "fetcher-stall-timeout", fetcher.DefaultStallTimeout, "fail a download that receives nothing for this long")
	flags.BoolVar(&c.cleanup, "cleanup", false, "stop the tasks of the stopped agent at --work-dir, remove its cgroups, network and journal, and exit")
	addOutputFlags(flags, &config.Uploads, &config.Collection)
	c.logs, c.security = addLogFlags(flags), addSecurityFlags(flags)
	root.AddCommand(cmd)
}

func (c *agentCommand) run(cmd *cobra.Command, _ []string) (err error) {
	config := &c.config
	if config.WorkDir == "" {
		return errors.New("give --work-dir DIR, a directory that outlives restarts, such as /var/lib/reeve/agent")
	}
	if config.Log, err = c.logs.logger("agent"); err != nil {
		return err
	}
	if c.cleanup {
		return agent.Cleanup(config.WorkDir, config.Log)
	}
	if err := config.Complete(c.ip, c.advertiseIP); err != nil {
		return err
	}
	if err := checkReachable(cmd, config.Masters); err != nil {
		return err
	}
	router, err := c.security.router(transport.Agent, config.Log, config.Hostname, config.AdvertiseIP.String())
	if err != nil {
		return err
	}
	defer router.Close()
	config.Network = router.Network()
	if config.DefaultUser == "" && config.Network.Keyed() {
		config.DefaultUser = access.DefaultUser
	}
	listener, err := config.Network.Listen(c.ip, int(c.port))
	if err != nil {
		return err
	}
	defer listener.Close()
	if config.Listening, err = netip.ParseAddrPort(listener.Addr().String()); err != nil {
		return err
	}
	a, err := agent.Open(*config)
	if err != nil {
		return err
	}
	agentapi.Mount(router, agentapi.Config{Agent: a, Flags: flagValues(cmd.Flags())})
	agentapi.HandleOutput(router, a.Sandboxes())
	go func() {
		if err := router.Serve(listener); err != nil && !errors.Is(err, net.ErrClosed) {
			config.Log.Error("the HTTP API has stopped", "error", err)
		}
	}()
	return a.Run(cmd.Context())
}
