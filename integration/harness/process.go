package harness

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// child is a process that dies with the test binary.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func startChild(t testing.TB, cmd *exec.Cmd) *child {
	t.Helper()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	c := &child{cmd, make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal is tied to the thread that forked, so that thread must stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(c.exited)
		started <- cmd.Start()
		_ = cmd.Wait() // The exit status is in cmd.ProcessState.
	}()
	require.NoError(t, <-started)
	return c
}

func (c *child) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// signal does nothing to a process that has exited.
func (c *child) signal(signal os.Signal) { _ = c.cmd.Process.Signal(signal) }

func (c *child) kill() {
	c.signal(syscall.SIGKILL)
	<-c.exited
}

// wait returns the exit code, or -1 after a signal.
func (c *child) wait(t testing.TB) int {
	t.Helper()
	select {
	case <-c.exited:
	case <-time.After(Patience):
		t.Fatalf("waited %s for the end of: %s", Patience, strings.Join(c.cmd.Args, " "))
	}
	return c.cmd.ProcessState.ExitCode()
}
