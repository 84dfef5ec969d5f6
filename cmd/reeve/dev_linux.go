package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/cli/dev"
)

func init() {
	config := dev.Config{RemoveAll: sandbox.RemoveAll}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster until Ctrl-C",
		Long: `Run masters and agents on loopback, as root or not. Ctrl-C stops them and their tasks, and removes their files.

Each agent offers the whole machine. The nodes read REEVE_* variables, such as REEVE_LOG_LEVEL.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			// Neither a second Ctrl-C, a closed terminal nor a closed pipe may cut the cleanup short.
			signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
			ctx := cmd.Context()
			if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
				var stop func()
				ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
				defer stop()
			}
			if config.Binary, err = os.Executable(); err != nil {
				return err
			}
			config.Out = cmd.OutOrStdout()
			return dev.Run(ctx, config)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&config.Port, "port", dev.DefaultPort, "the first master's port; masters take every second port from it, and agents those between")
	flags.IntVar(&config.Masters, "masters", 3, "number of masters: 1, 3 or 5")
	flags.IntVar(&config.Agents, "agents", 2, "number of agents")
	flags.StringVar(&config.WorkDir, "work-dir", "", "new `directory` for the nodes' state, removed at the end (default: under $TMPDIR)")
	durationVar(flags, &config.HardStopGrace, "hard-stop-grace", 10*time.Second, "how long a finished framework's tasks have before they are killed")
	root.AddCommand(cmd)
}
