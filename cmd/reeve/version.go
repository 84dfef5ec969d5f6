package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/version"
)

func init() {
	root.Version = fmt.Sprintf("reeve %s (Mesos API %s)", version.Reeve, version.Mesos)
	root.SetVersionTemplate("{{.Version}}\n")
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print reeve's version and that of the Mesos API that it serves",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(cmd.OutOrStdout(), root.Version)
		},
	})
}
