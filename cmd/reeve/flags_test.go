package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/cli/exit"
)

func TestFlagSpellingsAndVariables(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.SetNormalizeFunc(dashesForUnderscores)
	var grace, timeout time.Duration
	durationVar(flags, &grace, "hard-stop-grace", time.Minute, "")
	durationVar(flags, &timeout, "agent-timeout", time.Minute, "")
	logs := addLogFlags(flags)
	t.Setenv("REEVE_HARD_STOP_GRACE", "1s")
	t.Setenv("REEVE_AGENT_TIMEOUT", "2mins")
	t.Setenv("REEVE_LOG_JSON", "true\r")

	require.NoError(t, flags.Parse([]string{"--hard_stop_grace=10secs"}))
	require.NoError(t, flagsFromEnvironment(flags))
	assert.Equal(t, 10*time.Second, grace, "the command line wins")
	assert.Equal(t, 2*time.Minute, timeout)
	_, err := logs.logger("test")
	require.NoError(t, err)
	assert.True(t, logs.json)
}

func TestBadVariableIsNamed(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	durationVar(flags, new(time.Duration), "agent-timeout", 0, "")
	t.Setenv("REEVE_AGENT_TIMEOUT", "soon")
	assert.ErrorContains(t, flagsFromEnvironment(flags), "REEVE_AGENT_TIMEOUT")
}

func TestShownFlagsHoldNoPassword(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.String("log-store", "s3://key:hunter2@store/logs", "")
	flags.StringSlice("peers", []string{"a:1", "b:2"}, "")
	assert.Equal(t, map[string]string{"log_store": "s3://key:xxxxx@store/logs", "peers": "a:1,b:2"}, flagValues(flags))
}

func TestErrorsChooseTheExitCode(t *testing.T) {
	for _, c := range []struct {
		err    error
		code   int
		stderr string
	}{
		{nil, 0, ""},
		{errors.New("no \x1b[2J"), 1, "reeve: no \\x1b[2J\n"},
		{&exit.Error{Code: 7}, 7, ""},
		{fmt.Errorf("run: %w", &exit.Error{Code: 3, Err: errors.New("lost")}), 3, "reeve: run: lost\n"},
	} {
		var stderr strings.Builder
		assert.Equal(t, c.code, reportError(&stderr, c.err))
		assert.Equal(t, c.stderr, stderr.String())
	}
}

func TestAMissingArgumentIsAnsweredWithTheUsage(t *testing.T) {
	parent, drain := &cobra.Command{Use: "reeve"}, &cobra.Command{Use: "drain AGENT", Args: cobra.ExactArgs(1)}
	parent.AddCommand(drain)
	explainArguments(parent)
	require.NoError(t, drain.ValidateArgs([]string{"node4"}))
	var stderr strings.Builder
	assert.Equal(t, 2, reportError(&stderr, drain.ValidateArgs(nil)))
	assert.Equal(t, "reeve: an argument is missing; usage: reeve drain AGENT\n", stderr.String())
}
