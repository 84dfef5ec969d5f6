// Command reeve is the cluster manager's master, agent and command-line client.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/exit"
	"github.com/reeve/reeve/api/safetext"
)

// root is the command to which each subcommand's file adds its own.
var root = &cobra.Command{
	Use:   "reeve",
	Short: "A cluster manager that speaks the Mesos v1 HTTP API",
	Long: `reeve is a cluster manager that speaks the Mesos v1 HTTP API.

Flags take _ for -, and each can be set by a variable: REEVE_WORK_DIR for --work-dir.
Durations are written as in Go (10s) or in Mesos (10secs).`,
	SilenceErrors:     true,
	SilenceUsage:      true,
	PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return flagsFromEnvironment(cmd.Flags()) },
}

func main() {
	cobra.EnableTraverseRunHooks = true
	cobra.AddTemplateFunc("plainSwitches", plainSwitches)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages |", ".FlagUsages | plainSwitches |"))
	root.SetGlobalNormalizationFunc(dashesForUnderscores)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if advice := flagAdvice(err); advice != "" && (cmd.Name() == "master" || cmd.Name() == "agent") {
			err = fmt.Errorf("%w; %s", err, advice)
		}
		return &exit.Error{Code: 2, Err: fmt.Errorf("%w (see `%s --help`)", err, cmd.CommandPath())}
	})
	explainArguments(root)

	// The first signal asks the command to wind down; a second one ends the process at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	context.AfterFunc(ctx, func() {
		stop()
		signal.Stop(interrupts)
	})
	code := reportError(os.Stderr, root.ExecuteContext(ctx))
	if signal.Stop(interrupts); code != 0 && len(interrupts) > 0 {
		dieOfInterrupt()
	}
	os.Exit(code)
}

// explainArguments makes the commands under cmd answer wrong arguments with their usage.
func explainArguments(cmd *cobra.Command) {
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if err == nil {
				return nil
			}
			if len(args) == 0 {
				err = errors.New("an argument is missing")
			}
			return &exit.Error{Code: 2, Err: fmt.Errorf("%w; usage: %s", err, cmd.UseLine())}
		}
	}
	for _, sub := range cmd.Commands() {
		explainArguments(sub)
	}
}

// dieOfInterrupt returns only if SIGINT is ignored. A shell goes on with its script
// after a Ctrl-C unless the signal ended the command; an exit code of 130 is not enough.
func dieOfInterrupt() {
	signal.Reset(os.Interrupt)
	if syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
		time.Sleep(time.Second) // Another thread may take the signal.
	}
}

// reportError prints err and returns the process's exit code.
func reportError(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	chosen := &exit.Error{Code: 1, Err: err}
	errors.As(err, &chosen)
	if chosen.Err != nil {
		fmt.Fprintln(stderr, "reeve:", safetext.Block(strings.TrimSpace(err.Error())))
	}
	return chosen.Code
}
