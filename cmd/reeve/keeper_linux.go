package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/agent/keeper"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use:                keeper.Subcommand,
		Short:              "Be the parent of an agent's tasks (the agent starts this itself)",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return keeper.Main(args) },
	})
}
