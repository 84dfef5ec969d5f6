package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/keygen"
)

func init() {
	var forAgents bool
	var clusterKey string
	cmd := &cobra.Command{
		Use:     "keygen FILE",
		Short:   "Make a cluster key, or the agents' key from it",
		Example: "  reeve keygen cluster.key\n  reeve keygen --agent --cluster-key cluster.key agent.key",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if forAgents != (clusterKey != "") {
				return errors.New("--agent and --cluster-key go together: reeve keygen --agent --cluster-key CLUSTER_KEY FILE")
			}
			if forAgents {
				return keygen.Agent(cmd.OutOrStdout(), clusterKey, args[0])
			}
			return keygen.Cluster(cmd.OutOrStdout(), args[0])
		},
	}
	cmd.Flags().BoolVar(&forAgents, "agent", false, "make a key for agents, which cannot act as a master")
	cmd.Flags().StringVar(&clusterKey, "cluster-key", "", "the cluster key `file` to make the agents' key from")
	root.AddCommand(cmd)
}
