package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

func mustRunCLI(t *testing.T, c *harness.Cluster, args ...string) string {
	t.Helper()
	result := c.CLI(args...)
	require.Zero(t, result.Code, "reeve %v: %s", args, result.Stderr)
	return result.Stdout
}

func peersAt(t *testing.T, master *harness.Node) []report.Peer {
	t.Helper()
	peers, err := client.JSON[report.Peers](harness.Context(t), master.Client, client.Request{Path: report.PeersPath})
	require.NoError(t, err)
	return peers.Masters
}

// waitVoters waits until exactly these masters vote, and each has what the leader had.
func waitVoters(t *testing.T, c *harness.Cluster, masters ...*harness.Node) {
	t.Helper()
	var committed uint64
	for _, peer := range peersAt(t, c.Leader()) {
		committed = max(committed, peer.LastIndex)
	}
	harness.Eventually(t, "the masters to vote", func() error {
		peers := peersAt(t, c.Leader())
		if len(peers) != len(masters) || slices.ContainsFunc(peers, func(peer report.Peer) bool {
			return peer.State != report.MasterLeader && peer.State != report.MasterFollower || peer.LastIndex < committed ||
				!slices.ContainsFunc(masters, func(m *harness.Node) bool { return m.Address == peer.Address })
		}) {
			return fmt.Errorf("they are %+v", peers)
		}
		return nil
	})
}

func TestThreeMastersToFiveAndBackUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	added := []*harness.Node{c.AddMaster(), c.AddMaster()}
	all := c.NewClient(client.Config{Masters: c.MasterAddresses(), Patience: harness.Patience})
	service, load := startBystander(t, c, c.FrameworkVia(all)), startLaunchLoad(t, c, all)

	refused := c.CLI("peers", "add", added[0].Address)
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Stderr, "start a master there first")
	for _, master := range added {
		master.Peers = c.MasterAddresses()
		master.Start()
		mustRunCLI(t, c, "peers", "add", master.Address)
		load.waitProgress()
	}
	waitVoters(t, c, c.Masters...)
	assert.Contains(t, mustRunCLI(t, c, "peers", "list"), added[1].Address)

	remaining := slices.Clone(c.Masters)
	for range 2 {
		leaving := c.Leader()
		mustRunCLI(t, c, "peers", "remove", leaving.Address)
		leaving.Stop()
		remaining = slices.DeleteFunc(remaining, func(m *harness.Node) bool { return m == leaving })
		load.waitProgress()
	}
	waitVoters(t, c, remaining...)
	c.Leader().Kill()
	load.finish()
	assertUndisturbed(service)
}

func TestEachMasterInTurnIsWipedAndRejoins(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	service, load := startBystander(t, c, c.Framework()), startLaunchLoad(t, c, c.Client)
	for _, master := range c.Masters {
		master.Wipe()
		master.Start()
		waitVoters(t, c, c.Masters...)
	}
	load.finish()
	service.waitListed(c)
	assertUndisturbed(service)
}

func TestRollingRestartOfMasters(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	service, load := startBystander(t, c, c.Framework()), startLaunchLoad(t, c, c.Client)
	for _, master := range append(slices.Clone(c.Masters), c.Leader()) {
		master.Stop()
		load.waitProgress()
		master.Start()
		waitVoters(t, c, c.Masters...)
	}
	load.finish()
	assertUndisturbed(service)
}
