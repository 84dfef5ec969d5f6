package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/client"
)

func init() {
	var request client.LogRequest
	var tail uint64
	cmd := &cobra.Command{
		Use:   "logs TASK",
		Short: "Print a task's output, whether it runs or has ended",
		Example: `  reeve logs -f web-1
  reeve logs --stderr --tail 50 --framework FRAMEWORK_ID web-1`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	cluster := addClientFlags(flags)
	flags.StringVar(&request.Framework, "framework", "", "the framework's `ID`, if several have a task with this ID")
	flags.BoolVarP(&request.Follow, "follow", "f", false, "keep printing until the task has ended")
	flags.BoolVar(&request.Stderr, "stderr", false, "print the task's stderr instead of its stdout")
	flags.Uint64VarP(&tail, "tail", "n", 0, "start `N` lines before the end")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		masters, err := cluster.client()
		if err != nil {
			return err
		}
		request.Task = args[0]
		if flags.Changed("tail") {
			request.Tail = &tail
		}
		return masters.Logs(cmd.Context(), request, cmd.OutOrStdout())
	}
	root.AddCommand(cmd)
}
