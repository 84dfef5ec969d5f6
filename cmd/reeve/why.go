package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/why"
)

func init() {
	cmd := &cobra.Command{
		Use:     "why FRAMEWORK",
		Short:   "Say why a framework gets no offers, or not the ones that it needs",
		Example: "  reeve why spark --need 'cpus:4;mem:8192'",
		Args:    cobra.ExactArgs(1),
	}
	cluster := addClientFlags(cmd.Flags())
	need := cmd.Flags().String("need", "", "the `resources` of one task that it wants to run")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		return why.Run(cmd.Context(), c, cmd.OutOrStdout(), args[0], *need, *asJSON)
	}
	root.AddCommand(cmd)
}
