package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/backup"
)

func init() {
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the masters' state to a file",
		Long:    "Save the masters' state to a file, for reeve restore. It holds tasks' commands and environments, and no logs. FILE may be - for standard output.",
		Example: "  reeve backup cluster.backup\n  reeve backup - | gzip > cluster.backup.gz",
		Args:    cobra.ExactArgs(1),
	}
	cluster := addClientFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		return backup.Run(cmd.Context(), c, cmd.OutOrStdout(), args[0])
	}
	root.AddCommand(cmd)
}
