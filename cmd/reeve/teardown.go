package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/teardown"
)

func init() {
	cmd := &cobra.Command{
		Use:   "teardown FRAMEWORK_ID",
		Short: "Finish a framework and stop everything that it started",
		Long:  "Finish a framework for good, and stop everything that it started. Repeating the command says what is left, and where.",
		Args:  cobra.ExactArgs(1),
	}
	var options teardown.Options
	flags := cmd.Flags()
	cluster := addClientFlags(flags)
	flags.BoolVar(&options.Force, "force", false, "skip the grace: kill at once, and abandon logs that are not stored yet")
	flags.BoolVar(&options.Wait, "wait", false, "return once every agent has confirmed that nothing is left")
	durationVar(flags, &options.Timeout, "timeout", 0, "wait at most this long, then fail and say what is left; implies --wait")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		options.Wait = options.Wait || options.Timeout > 0
		return teardown.Run(cmd.Context(), c, cmd.OutOrStdout(), args[0], options)
	}
	root.AddCommand(cmd)
}
