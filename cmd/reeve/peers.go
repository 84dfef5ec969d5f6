package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/peers"
	"github.com/reeve/reeve/api/report"
)

func init() {
	cmd := &cobra.Command{Use: "peers", Short: "List, add and remove masters", Args: cobra.NoArgs}
	list := &cobra.Command{Use: "list", Short: "Show each master's state, even while there is no leader", Args: cobra.NoArgs}
	cluster := addClientFlags(cmd.PersistentFlags())
	var asJSON bool
	for _, listing := range []*cobra.Command{cmd, list} {
		listing.Flags().BoolVar(&asJSON, "json", false, "print JSON")
		listing.RunE = func(cmd *cobra.Command, _ []string) error {
			config, err := cluster.config()
			if err != nil {
				return err
			}
			return peers.List(cmd.Context(), config, cmd.OutOrStdout(), asJSON)
		}
	}
	change := func(path string) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			c, err := cluster.client()
			if err != nil {
				return err
			}
			return peers.Change(cmd.Context(), c, cmd.OutOrStdout(), path, args[0])
		}
	}
	cmd.AddCommand(list, &cobra.Command{
		Use:   "add HOST:PORT",
		Short: "Add a master, and wait until it has caught up",
		Long:  "Add a master, and wait until it has caught up. Start it first, with an empty work dir and --peers naming every master.",
		Args:  cobra.ExactArgs(1),
		RunE:  change(report.AddPeerPath),
	}, &cobra.Command{
		Use:   "remove HOST:PORT|SERVER_ID",
		Short: "Remove a master, unless that would leave no quorum",
		Args:  cobra.ExactArgs(1),
		RunE:  change(report.RemovePeerPath),
	})
	root.AddCommand(cmd)
}
