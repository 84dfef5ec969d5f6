package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/bench"
	"github.com/reeve/reeve/api/cli/bench/simulated"
	"github.com/reeve/reeve/api/codec"
)

func init() {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Load the masters with simulated agents, to size a cluster",
		Long: `Load the masters with simulated agents and tasks, print what they managed, and clean up.
The agents speak the real protocol, but start no process. No other framework is offered them.
The load is real: it slows the cluster's other work, and pushes old tasks out of its history.`,
		Example: "  reeve bench --agents 1000 --tasks 100000",
		Args:    cobra.NoArgs,
	}
	options := bench.Options{Plan: bench.Plan{Window: bench.SustainedWindow}}
	flags := cmd.Flags()
	cluster := addClientFlags(flags)
	flags.StringVar(&options.KeyFile, "cluster-key", "", "`file` with an agent key, if the cluster has a key")
	flags.IntVar(&options.Agents, "agents", 100, "simulated agents")
	flags.IntVar(&options.Frameworks, "frameworks", 10, "frameworks")
	flags.IntVar(&options.Plan.Tasks, "tasks", 10_000, "tasks, spread evenly over the agents")
	flags.IntVar(&options.Plan.AppsPerAgent, "apps-per-agent", 1, "frameworks that share each agent, each with one ACCEPT")
	flags.IntVar(&options.Plan.TaskBytes, "task-bytes", 400, "size of a TaskInfo, as protobuf")
	durationVar(flags, &options.Hold, "hold", 5*time.Second, "how long to keep the tasks running")
	speakJSON := flags.Bool("json-api", false, "have the frameworks speak JSON instead of protobuf")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.Binary, err = os.Executable(); err != nil {
			return err
		}
		if options.Masters, options.Security = cluster.masters, cluster.security; !*speakJSON {
			options.Codec = codec.Protobuf
		}
		return bench.Run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), options)
	}
	cmd.AddCommand(&cobra.Command{
		Use:    bench.AgentsCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// It has its agents to retire after the bench has died.
			signal.Ignore(syscall.SIGPIPE)
			return simulated.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	root.AddCommand(cmd)
}
