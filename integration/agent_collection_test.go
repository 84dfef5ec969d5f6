//go:build linux

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func TestSandboxesAndLogsExpire(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--gc_delay=1secs"}, MasterFlags: []string{"--log-retention=1s"}})
	gate, open := logGate(t, c, "gate")
	f := c.Framework()
	f.Run(harness.Task("live", "echo alive; "+harness.NewMarker(t).Sleep()), harness.Task("short", "echo brief; "+gate))
	live, short := sandboxOf(t, c.Agents[0], f, "live"), sandboxOf(t, c.Agents[0], f, "short")
	c.Agents[0].Restart()
	open()
	harness.WaitRemoved(t, short)
	harness.Eventually(t, "the log expires", func() error {
		// A read that the expiry overtakes is cut off.
		text, err := c.Masters[0].Client.Read(t.Context(), client.Request{Path: "/logs", Query: url.Values{"task": {"short"}}})
		if client.StatusCode(err) != http.StatusNotFound {
			return errors.Join(fmt.Errorf("the log has %q", text), err)
		}
		return nil
	})
	require.FileExists(t, filepath.Join(live, "stdout"))
	require.Equal(t, "alive\n", printedLog(t, c, "live"))
}

func TestCollectionSparesWhatIsMountedInASandbox(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t, "to mount")
	c := harness.New(t, harness.Options{Agents: 1, AgentFlags: []string{"--gc-delay=1s"}})
	agent := c.Agents[0]
	// Tasks share the agent's mount namespace, which ends with them all.
	agent.Prepare = func(cmd *exec.Cmd) {
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNS
	}
	c.Start()
	marker := filepath.Join(c.Dir, "volume", "marker")
	require.NoError(t, os.Mkdir(filepath.Dir(marker), 0o755))
	require.NoError(t, os.WriteFile(marker, nil, 0o644))
	gate, open := logGate(t, c, "gate")
	f := c.Framework()
	f.Run(harness.Task("mounts", "mkdir here && mount --bind "+c.Dir+"/volume here"), harness.Task("plain", gate+"; ln -s "+c.Dir+"/volume here"))
	require.Equal(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd("mounts").GetState())
	plain := sandboxOf(t, agent, f, "plain")
	open()
	agent.WaitLog("something is mounted there")
	harness.WaitRemoved(t, plain)
	require.FileExists(t, marker)
}

func TestAShortDiskTakesSandboxesWithUnsavedLogsLast(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1})
	agent := c.Agents[0]
	tap := tapUploads(t, agent, c.Masters[0])
	c.Start()
	saved, f := c.Framework(), c.Framework()
	saved.Launch(harness.Task("saved", "echo stored"))
	saved.WaitEnd("saved")
	require.Contains(t, saved.Teardown("wait=true"), "stored")
	tap.refuse.Store(true)
	f.Run(harness.Task("live", harness.NewMarker(t).Sleep()), harness.Task("unsaved", "echo waiting"))
	f.WaitEnd("unsaved")
	first, last, live := sandboxOf(t, agent, saved, "saved"), sandboxOf(t, agent, f, "unsaved"), sandboxOf(t, agent, f, "live")

	// No disk has this much free.
	agent.Flags = append(agent.Flags, "--gc-disk-headroom=1")
	agent.Restart()
	agent.WaitLog("the disk is short")
	require.NoDirExists(t, first)
	require.DirExists(t, last)

	tap.refuse.Store(false)
	harness.WaitRemoved(t, last)
	require.Equal(t, "waiting\n", printedLog(t, c, "unsaved"))
	require.Equal(t, "stored\n", printedLog(t, c, "saved"))
	require.DirExists(t, live)
}
