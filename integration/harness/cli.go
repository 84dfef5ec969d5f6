package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// Result is how a command ended. Code is -1 after a signal.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command is a program that a test started. It is killed when the test ends.
type Command struct {
	Stdout, Stderr *Output
	t              testing.TB
	process        *child
}

// Output collects what a command prints.
type Output struct {
	t      testing.TB
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (o *Output) Write(data []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.Write(data)
}

func (o *Output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.String()
}

// WaitFor waits until text has been printed.
func (o *Output) WaitFor(text string) {
	o.t.Helper()
	Eventually(o.t, fmt.Sprintf("the output %q", text), func() error {
		if printed := o.String(); !strings.Contains(printed, text) {
			return fmt.Errorf("it is %q", printed)
		}
		return nil
	})
}

// StartCommand starts any program, and collects the streams that cmd has not set.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Command {
	t.Helper()
	c := &Command{Stdout: &Output{t: t}, Stderr: &Output{t: t}, t: t}
	if cmd.Stdout == nil {
		cmd.Stdout = c.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = c.Stderr
	}
	// A descendant may keep the pipes open.
	cmd.WaitDelay = 5 * time.Second
	c.process = startChild(t, cmd)
	t.Cleanup(func() {
		c.process.kill()
		if t.Failed() {
			t.Logf("the stderr of %q:\n%.4000s", cmd.Args[1:], c.Stderr)
		}
	})
	return c
}

// Signal signals the command, if it still runs.
func (c *Command) Signal(signal os.Signal) { c.process.signal(signal) }

// Wait waits for the command to end.
func (c *Command) Wait() Result {
	c.t.Helper()
	code := c.process.wait(c.t)
	return Result{c.Stdout.String(), c.Stderr.String(), code}
}

// Reeve prepares a reeve command that inherits no REEVE_* variable.
func Reeve(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = environment()
	return cmd
}

// Reeve prepares a reeve command that finds this cluster through REEVE_MASTER.
func (c *Cluster) Reeve(args ...string) *exec.Cmd {
	c.t.Helper()
	cmd := Reeve(c.t, args...)
	cmd.Env = append(append(cmd.Env, "REEVE_MASTER="+strings.Join(c.MasterAddresses(), ",")), c.options.CLIEnv...)
	return cmd
}

// StartCLI starts a reeve command against the cluster.
func (c *Cluster) StartCLI(args ...string) *Command {
	c.t.Helper()
	return StartCommand(c.t, c.Reeve(args...))
}

// CLI runs a reeve command against the cluster, to its end.
func (c *Cluster) CLI(args ...string) Result {
	c.t.Helper()
	return c.StartCLI(args...).Wait()
}
