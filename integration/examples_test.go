package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

func TestThePythonExample(t *testing.T) {
	t.Parallel()
	script := filepath.Join(harness.Checkout(t), "examples", "python", "scheduler.py")
	source, err := os.ReadFile(script)
	require.NoError(t, err)
	assert.Less(t, strings.Count(string(source), "\n"), 100)
	expectExampleRidesOutAnElection(t, harness.NeedProgram(t, "python3"), script)
}

func TestTheGoExample(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "example")
	output, err := exec.Command("go", "build", "-trimpath", "-o", program, "../examples/go").CombinedOutput()
	require.NoError(t, err, "%s", output)
	expectExampleRidesOutAnElection(t, program)
}

func expectExampleRidesOutAnElection(t *testing.T, program string, args ...string) {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Resources: "cpus:0.4;mem:4096"})
	start := func(count, command string) *harness.Command {
		return harness.StartCommand(t, exec.Command(program, append(args, c.Follower().Address, count, command)...))
	}
	gate, starts := filepath.Join(c.Dir, "gate"), filepath.Join(c.Dir, "starts")
	example := start("10", fmt.Sprintf("echo $MESOS_EXECUTOR_ID >>%s; %s", starts, untilFileExists(gate)))
	harness.WaitFile(t, starts)
	c.Leader().Kill()
	require.NoError(t, os.WriteFile(gate, nil, 0o644))

	result := example.Wait()
	require.Zero(t, result.Code)
	var ids []string
	for i := range 10 {
		ids = append(ids, fmt.Sprint("task-", i))
		assert.Equal(t, 1, strings.Count(result.Stdout, ids[i]+" TASK_FINISHED"), result.Stdout)
	}
	assert.ElementsMatch(t, ids, strings.Fields(harness.WaitFile(t, starts)))

	result = start("1", "exit 3").Wait()
	assert.Equal(t, 1, result.Code)
	assert.Equal(t, "task-0 TASK_FAILED Command exited with status 3\n", result.Stdout)
	assert.Empty(t, c.State().Frameworks)
}
