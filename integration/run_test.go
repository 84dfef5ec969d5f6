package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

// untilFileExists is shell that waits for the test to create a file, for a few minutes at most.
func untilFileExists(path string) string {
	return fmt.Sprintf("for _ in $(seq 4000); do [ -e %s ] && break; sleep 0.05; done", path)
}

func TestRunBehavesLikeTheCommand(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})

	arguments := []string{"two words", "", "$HOME", "*", "--cpus", "a\nb", "\xff'\""}
	result := c.CLI(append([]string{"run", "--", "printf", "<%s>"}, arguments...)...)
	assert.Equal(t, harness.Result{Stdout: "<" + strings.Join(arguments, "><") + ">"}, result)

	result = c.CLI("run", "--env", "A=b,c=d", "sh", "-c", `echo "$A"; echo warning >&2; exit 7`)
	assert.Equal(t, harness.Result{Stdout: "b,c=d\n", Stderr: "warning\n", Code: 7}, result)

	want, err := exec.Command("seq", "400000").Output()
	require.NoError(t, err)
	assert.True(t, string(want) == c.CLI("run", "--", "seq", "400000").Stdout, "a large output changed on its way")

	fetched := filepath.Join(c.Dir, "input.txt")
	require.NoError(t, os.WriteFile(fetched, []byte("fetched"), 0o644))
	assert.Equal(t, "fetched", c.CLI("run", "--uri", "file://"+fetched, "--role", "batch", "--", "cat", "input.txt").Stdout)
	assert.Equal(t, fmt.Sprintln(c.Agents[0].FirstPort()), c.CLI("run", "--port", "0", "--", "printenv", "PORT0").Stdout)

	for input, warned := range map[string]bool{"echo lost\n": true, "": false} {
		path := filepath.Join(c.Dir, "stdin")
		require.NoError(t, os.WriteFile(path, []byte(input), 0o644))
		file, err := os.Open(path)
		require.NoError(t, err)
		for _, stdin := range []io.Reader{file, strings.NewReader(input)} {
			fed := c.Reeve("run", "--", "sh")
			fed.Stdin = stdin
			result := harness.StartCommand(t, fed).Wait()
			assert.Equal(t, warned, strings.Contains(result.Stderr, "no stdin"), "%T of %q: %s", stdin, input, result.Stderr)
		}
		require.NoError(t, file.Close())
	}

	for _, failure := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"--", "sh", "-c", "kill -SEGV $$"}, 139, "Segmentation fault"},
		{[]string{"--", "no-such-program"}, 127, "no-such-program"},
		{[]string{"--", "./local.sh"}, 127, "empty sandbox"},
		{[]string{"--count", "2", "--", "echo hello"}, 127, "--command"},
		{[]string{"--master", "localhost", "--", "true"}, 125, "is not a master's address"},
		{[]string{"--", fetched}, 126, "permission denied"},
		{[]string{"--timeout", "100ms", "--", "sleep", "60"}, 124, "REASON_MAX_COMPLETION_TIME_REACHED"},
		{[]string{"--uri", fetched + ".absent", "--", "true"}, 125, "input.txt.absent"},
		{[]string{"--cpus", "64", "--", "true"}, 125, "no agent could ever fit cpus:64"},
		{[]string{"--resources", `[{"name":"a b;c","type":"SCALAR","scalar":{"value":1}}]`, "--", "true"}, 125, "no agent could ever fit"},
		{[]string{"--task", `{"name":"t","task_id":{"value":"t"},"agent_id":{"value":""},"command":{"value":"true"},` +
			`"resources":[{"name":"CPUS","type":"SCALAR","scalar":{"value":1}}]}`}, 125, "case-sensitive"},
		{[]string{"--port", "9", "--", "true"}, 125, "no agent could ever fit"},
		{[]string{"--docker_image=alpine", "--command=true"}, 125, "no container images"},
		{[]string{"--command=exec sleep 60", "--kill_after=10ms"}, 143, "TASK_KILLED"},
	} {
		result := c.CLI(append([]string{"run"}, failure.args...)...)
		assert.Equal(t, failure.code, result.Code, "%q: %s", failure.args, result.Stderr)
		assert.Contains(t, result.Stderr, failure.says)
		assert.Empty(t, result.Stdout)
	}
	assert.Empty(t, c.State().Frameworks)
}

func TestRunLeavesNothingHoweverItIsStopped(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	marker := harness.NewMarker(t)
	script := fmt.Sprintf(`trap 'echo bye; exit' TERM; setsid sleep %s & wait`, marker)

	// A shell stops its script at Ctrl-C only if the command dies of the signal.
	ends := map[syscall.Signal]string{syscall.SIGINT: "signal: interrupt", syscall.SIGTERM: "exit status 143", syscall.SIGHUP: "exit status 129"}
	// The command inherits what this process ignores.
	if signal.Ignored(syscall.SIGINT) {
		ends[syscall.SIGINT] = "exit status 130"
	}
	if signal.Ignored(syscall.SIGHUP) {
		delete(ends, syscall.SIGHUP)
	}
	for sent, end := range ends {
		command := c.Reeve("run", "--", "sh", "-c", "echo hello; "+script)
		run := harness.StartCommand(t, command)
		run.Stdout.WaitFor("hello")
		marker.WaitSleepers(1)
		run.Signal(sent)
		result := run.Wait()
		require.Empty(t, marker.PIDs(), "it returned before its task was gone")
		require.Equal(t, end, command.ProcessState.String())
		require.Equal(t, "hello\nbye\n", result.Stdout)
	}

	run := c.StartCLI("run", "--failover-timeout", "200ms", "--", "sh", "-c", script)
	marker.WaitSleepers(1)
	run.Signal(syscall.SIGKILL)
	marker.WaitGone()

	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	piped := c.Reeve("run", "--", "sh", "-c", "echo unread; "+script)
	piped.Stdout = writer
	require.Equal(t, 141, harness.StartCommand(t, piped).Wait().Code)
	require.Empty(t, marker.PIDs())

	run = c.StartCLI("run", "--name", "doomed", "--", "sh", "-c", script)
	marker.WaitSleepers(1)
	require.Equal(t, 200, c.Masters[0].PostForm("/master/teardown", "frameworkId="+c.State().Frameworks[0].ID).Code)
	result := run.Wait()
	require.Equal(t, 125, result.Code)
	require.Contains(t, result.Stderr, "removed")
}

func TestRunRidesOutChangesOfLeader(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Resources: "cpus:0.4;mem:4096"})
	gate, starts := filepath.Join(c.Dir, "gate"), filepath.Join(c.Dir, "starts")
	single := c.StartCLI("run", "--", "sh", "-c", "echo before; "+untilFileExists(gate)+"; echo after; exit 3")
	single.Stdout.WaitFor("before")
	many := c.StartCLI("run", "--count", "60", "--", "sh", "-c", "echo $REEVE_TASK_INDEX | tee -a "+starts+"; sleep 0.05")
	harness.WaitFile(t, starts)
	for range 2 {
		leader := c.Leader()
		leader.Kill()
		c.Leader()
		leader.Start()
	}
	c.Leader().Kill()
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	result := single.Wait()
	require.Equal(t, "before\nafter\n", result.Stdout)
	require.Equal(t, 3, result.Code)

	var indices []string
	for i := range 60 {
		indices = append(indices, strconv.Itoa(i))
	}
	result = many.Wait()
	require.Zero(t, result.Code)
	require.ElementsMatch(t, indices, strings.Fields(result.Stdout))
	require.ElementsMatch(t, indices, strings.Fields(harness.WaitFile(t, starts)))
}

func TestRunSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Resources: "cpus:1;mem:1024"})
	gate := filepath.Join(c.Dir, "gate")
	first := c.StartCLI("run", "--cpus", "1", "--", "sh", "-c", "echo first; "+untilFileExists(gate))
	first.Stderr.WaitFor("No agent is registered")
	c.AddAgent().Start()
	first.Stdout.WaitFor("first")

	second := c.StartCLI("run", "--cpus", "1", "--", "echo", "second")
	second.Stderr.WaitFor("tasks are using too much")

	c.Masters[0].Kill()
	first.Stderr.WaitFor("waiting for a master")
	c.Masters[0].Start()
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	require.Equal(t, "second\n", second.Wait().Stdout)
}

func TestRunManyCopies(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 2})
	result := c.CLI("run", "--count", "100", "--mem", "32", "--tag", "--name", "shard", "--", "sh", "-c", `printf done; [ $REEVE_TASK_INDEX != 41 ] || exit 9`)
	require.Equal(t, 9, result.Code)
	require.Contains(t, result.Stderr, "shard-41: TASK_FAILED")
	require.Contains(t, result.Stderr, "1 of 100 tasks did not finish")
	var want []string
	for i := range 100 {
		want = append(want, fmt.Sprintf("[shard-%d] done", i))
	}
	require.ElementsMatch(t, want, strings.Split(strings.TrimSuffix(result.Stdout, "\n"), "\n"))
}

func TestRunShowsProgressOnATerminalOnly(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	require.Equal(t, harness.Result{}, c.CLI("run", "--count", "3", "--", "true"))

	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	defer terminal.Close()
	gate := filepath.Join(c.Dir, "gate")
	cmd := c.Reeve("run", "--count", "3", "--", "sh", "-c", "[ $REEVE_TASK_INDEX = 0 ] || "+untilFileExists(gate))
	cmd.Stderr = terminal
	run := harness.StartCommand(t, cmd)
	go func() { _, _ = io.Copy(run.Stderr, screen) }()
	run.Stderr.WaitFor("2 running, 0 failed")
	run.Stderr.WaitFor("(1/3)")
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	require.Zero(t, run.Wait().Code)
}

func TestRunTakesWhatMesosExecuteTakes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	task := func(id, command string) string {
		return fmt.Sprintf(`{"name": %[1]q, "task_id": {"value": %[1]q}, "agent_id": {"value": ""}, "command": {"value": %q}, "resources": [
			{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.2}, "role": "*"},
			{"name": "mem", "type": "SCALAR", "scalar": {"value": 32}},
			{"name": "disk", "type": "SCALAR", "scalar": {"value": 2}}]}`, id, command)
	}
	result := c.CLI("run", "--content_type=json", "--task="+task("one", "echo hello"))
	require.Equal(t, "hello\n", result.Stdout)
	require.Contains(t, result.Stderr, "one: TASK_FINISHED (SOURCE_EXECUTOR): Command exited with status 0")

	result = c.CLI("run", "--name=n", "--resources=cpus:0.5;mem:64", `--env={"A":"a"}`, "--command=echo $A$A")
	require.Equal(t, "aa\n", result.Stdout)

	file := filepath.Join(c.Dir, "group.json")
	require.NoError(t, os.WriteFile(file, []byte(`{"tasks": [`+task("idle", "sleep 60")+","+task("quits", "exit 5")+"]}"), 0o644))
	result = c.CLI("run", "--task_group=file://"+file)
	require.Equal(t, 5, result.Code)
	require.Contains(t, result.Stderr, "idle: TASK_KILLED")

	result = c.CLI("run", "--task_group", `{"tasks": [`+task("greedy", "dd if=/dev/zero of=out.dat bs=1M count=64; sleep 60")+"]}")
	require.Equal(t, 137, result.Code)
	require.Contains(t, result.Stderr, "greedy: TASK_FAILED (REASON_CONTAINER_LIMITATION")
}
