//go:build chaos || soak

package chaos

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/integration/harness"
)

// setting reads a number from the environment.
func setting(t *testing.T, name string, otherwise int) int {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	number, err := strconv.Atoi(text)
	require.NoError(t, err, name)
	return number
}

// keeperOf returns the pid of an agent's keeper, or 0.
func keeperOf(agent *harness.Node) int {
	want := []byte("\x00" + keeper.Subcommand + "\x00serve\x00" + filepath.Join(agent.WorkDir, keeper.Dir) + "\x00")
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // The pattern is well formed.
	for _, path := range paths {
		// A child that has yet to exec looks like its parent, but has only one thread.
		args, _ := os.ReadFile(path)
		if bytes.Contains(args, want) {
			if threads, _ := os.ReadDir(filepath.Join(filepath.Dir(path), "task")); len(threads) > 1 {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				return pid
			}
		}
	}
	return 0
}
