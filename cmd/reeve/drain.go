package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/drain"
)

func init() {
	cmd := &cobra.Command{
		Use:     "drain AGENT",
		Short:   "Kill an agent's tasks and give it no more",
		Long:    "Kill an agent's tasks and give it no more. AGENT is an ID, a host name or an address.",
		Example: "  reeve drain node7 --wait\n  reeve drain node7 --reactivate",
		Args:    cobra.ExactArgs(1),
	}
	var options drain.Options
	var maxGrace time.Duration
	flags := cmd.Flags()
	cluster := addClientFlags(flags)
	durationVar(flags, &maxGrace, "max-grace", 0, "cap the tasks' kill policies at this")
	flags.BoolVar(&options.MarkGone, "mark-gone", false, "retire the agent for good once it is drained")
	flags.BoolVar(&options.Wait, "wait", false, "return once the agent is drained")
	durationVar(flags, &options.Timeout, "timeout", 0, "wait at most this long, then fail; implies --wait")
	flags.BoolVar(&options.Reactivate, "reactivate", false, "give a drained agent tasks again")
	cmd.MarkFlagsMutuallyExclusive("reactivate", "mark-gone")
	cmd.MarkFlagsMutuallyExclusive("reactivate", "max-grace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		if flags.Changed("max-grace") {
			options.MaxGrace = &maxGrace
		}
		options.Wait = options.Wait || options.Timeout > 0
		return drain.Run(cmd.Context(), c, cmd.OutOrStdout(), args[0], options)
	}
	root.AddCommand(cmd)
}
