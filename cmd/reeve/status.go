package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/status"
	"github.com/reeve/reeve/api/report"
)

func init() {
	cmd := &cobra.Command{
		Use:       "status [SECTION...]",
		Short:     "Show masters, agents, frameworks, tasks and what lingers",
		Long:      "Show the cluster. The sections are masters, agents, frameworks, tasks, lingering and hard-stops.",
		Example:   "  reeve status\n  reeve status tasks --state failed --framework spark",
		ValidArgs: []string{"masters", "agents", "frameworks", "tasks", "lingering", "hard-stops"},
	}
	var query report.StatusQuery
	flags := cmd.Flags()
	cluster := addClientFlags(flags)
	asJSON := flags.Bool("json", false, "print JSON")
	flags.StringVar(&query.Framework, "framework", "", "only the framework with this `ID` or name")
	flags.StringVar(&query.Agent, "agent", "", "only the agent with this `ID`, host name or address")
	flags.StringVar(&query.State, "state", "", "only tasks in this `state`, such as failed")
	flags.StringVar(&query.Search, "search", "", "only what has this `text` in its ID or name")
	flags.IntVar(&query.Limit, "limit", report.DefaultLimit, "most rows in each section")
	flags.IntVar(&query.Offset, "offset", 0, "rows to skip in each section")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		for _, section := range args {
			query.Show = append(query.Show, report.Section(section))
		}
		return status.Run(cmd.Context(), c, cmd.OutOrStdout(), query, *asJSON)
	}
	root.AddCommand(cmd)
}
