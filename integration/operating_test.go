package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

func TestRollingRestartOfAWholeCluster(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	service, load := startBystander(t, c, c.Framework()), startLaunchLoad(t, c, c.Client)
	c.AddAgent().Start()
	for _, master := range c.Masters {
		master.Stop()
		master.Start()
		waitVoters(t, c, c.Masters...)
	}
	for _, agent := range c.Agents {
		id := agent.AgentID().GetValue()
		agent.Stop()
		load.waitProgress()
		agent.Start()
		assert.Equal(t, id, agent.AgentID().GetValue())
	}
	load.finish()
	service.waitListed(c)
	assertUndisturbed(service)
}

// withHostsFile starts a command in a mount namespace where the file is /etc/hosts.
func withHostsFile(path string) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) {
		wrapped := exec.Command("unshare", slices.Concat([]string{"--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, path}, cmd.Args)...)
		cmd.Path, cmd.Args, cmd.Err = wrapped.Path, wrapped.Args, wrapped.Err
	}
}

func TestMastersAreFoundByNameAndMoveWithTheirRecords(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t, "to give the nodes their own /etc/hosts")
	c := harness.New(t, harness.NewKeys(t).Secure(harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving}))
	hosts, named := filepath.Join(c.Dir, "hosts"), slices.Clone(c.Masters)
	_, port, err := net.SplitHostPort(named[0].Address)
	require.NoError(t, err)
	names := []string{"m0.test:" + port, "m1.test:" + port, "M2.test:" + port}
	publish := func() {
		var records strings.Builder
		for i, master := range named {
			fmt.Fprintf(&records, "%s m%d.test\n", master.IP, i)
		}
		require.NoError(t, os.WriteFile(hosts, []byte(records.String()), 0o644))
	}
	publish()
	for _, node := range slices.Concat(c.Masters, c.Agents) {
		node.Peers, node.Prepare = names, withHostsFile(hosts)
	}
	c.Start()
	service := startBystander(t, c, c.Framework())

	// Two move, so the cluster has a quorum only if the new addresses are in use.
	for i, old := range named[:2] {
		moved := c.AddMaster()
		moved.Peers, moved.Prepare = old.Peers, old.Prepare
		old.Stop()
		require.NoError(t, os.Rename(old.WorkDir, moved.WorkDir))
		named[i] = moved
	}
	publish()
	named[0].Start()
	named[1].Start()
	c.Leader()
	named[2].Stop()
	c.Leader()

	byName := c.Reeve("run", "--master", strings.Join(names, ","), "--", "echo", "ran")
	withHostsFile(hosts)(byName)
	result := harness.StartCommand(t, byName).Wait()
	require.Zero(t, result.Code, result.Stderr)
	assert.Equal(t, "ran\n", result.Stdout)
	assertUndisturbed(service)
}

func TestAFlagOfMesosIsRefusedWithItsReplacement(t *testing.T) {
	t.Parallel()
	for advice, args := range map[string][]string{"--peers": {"master", "--zk=zk://a/mesos"}, "--log-level": {"agent", "--logging_level=INFO"}} {
		result := harness.StartCommand(t, harness.Reeve(t, args...)).Wait()
		assert.Equal(t, 2, result.Code)
		assert.Contains(t, result.Stderr, advice)
	}
}
