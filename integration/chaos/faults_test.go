//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

// part is what a fault takes hold of. Faults on different parts of one node overlap.
type part string

const (
	process part = "process"
	network part = "network"
	disk    part = "disk"
)

// fault is one kind of harm. inject returns how to undo it, or nil if it cannot be done just now.
type fault struct {
	name string
	// cards is its share of the deck.
	cards  int
	target func(*campaign) *harness.Node
	parts  []part
	inject func(*campaign, *harness.Node) (heal func())
}

var faults = []fault{
	{"kill a master", 4, (*campaign).aMaster, []part{process}, (*campaign).kill},
	{"kill every master", 1, (*campaign).aMaster, nil, (*campaign).killMasters},
	{"pause a master", 3, (*campaign).aMaster, []part{process}, (*campaign).pause},
	{"cut a master off", 2, (*campaign).aMaster, []part{network}, (*campaign).cutOff},
	{"cut a master off one way", 2, (*campaign).aMaster, []part{network}, (*campaign).cutOneWay},
	{"cut some of a master's links", 2, (*campaign).aMaster, []part{network}, (*campaign).cutSome},
	{"lose a master's packets", 2, (*campaign).aMaster, []part{network}, (*campaign).losePackets},
	{"fill a master's disk", 2, (*campaign).aMaster, []part{disk}, (*campaign).fillDisk},
	{"wipe a master", 2, (*campaign).aMaster, []part{process, disk}, (*campaign).wipeMaster},
	{"hang the log stores", 1, (*campaign).aMaster, nil, (*campaign).hangLogStores},
	{"kill an agent", 7, (*campaign).anAgent, []part{process}, (*campaign).kill},
	{"pause an agent", 3, (*campaign).anAgent, []part{process}, (*campaign).pause},
	{killKeeper, 4, (*campaign).anAgent, nil, (*campaign).killKeeper},
	{"pause a keeper", 2, (*campaign).anAgent, nil, (*campaign).pauseKeeper},
	{"cut an agent off", 3, (*campaign).anAgent, []part{network}, (*campaign).cutOff},
	{"cut an agent off one way", 2, (*campaign).anAgent, []part{network}, (*campaign).cutOneWay},
	{"cut some of an agent's links", 2, (*campaign).anAgent, []part{network}, (*campaign).cutSome},
	{"lose an agent's packets", 2, (*campaign).anAgent, []part{network}, (*campaign).losePackets},
	{fillAgentDisk, 3, (*campaign).anAgent, []part{disk}, (*campaign).fillDisk},
	{wipeAgent, 1, (*campaign).aWipeableAgent, []part{process, disk}, (*campaign).wipeAgent},
}

// aMaster is the leader about one time in three.
func (c *campaign) aMaster() *harness.Node {
	master := c.Masters[c.random.IntN(len(c.Masters))]
	if c.random.IntN(6) == 0 {
		return leaderAccordingTo(c.t.Context(), c.Cluster, master)
	}
	return master
}

func (c *campaign) anAgent() *harness.Node { return c.Agents[c.random.IntN(len(c.Agents))] }

// aWipeableAgent spares half of them, so that some tasks last through the whole campaign.
func (c *campaign) aWipeableAgent() *harness.Node { return c.Agents[c.random.IntN(len(c.Agents)/2)] }

func (c *campaign) kill(node *harness.Node) func() {
	// A process that is writing to a frozen file system does not die until it is thawed.
	if c.frozen && slices.Contains(c.Masters, node) {
		return nil
	}
	node.Kill()
	return node.Spawn
}

func (c *campaign) killMasters(*harness.Node) func() {
	if c.frozen {
		return nil
	}
	for _, master := range c.Masters {
		if !c.held[claim{master, process}] {
			master.Kill()
			master.Spawn()
		}
	}
	return func() {}
}

func (c *campaign) pause(node *harness.Node) func() {
	node.Pause()
	return node.Resume
}

// signalKeeper returns nil if there is none. The handle is a pidfd, so it never names a later process.
func signalKeeper(agent *harness.Node, signal syscall.Signal) *os.Process {
	pid := keeperOf(agent)
	if pid == 0 {
		return nil
	}
	keeper, err := os.FindProcess(pid)
	if err != nil || keeper.Signal(signal) != nil {
		return nil
	}
	return keeper
}

func (c *campaign) killKeeper(agent *harness.Node) func() {
	if keeper := signalKeeper(agent, syscall.SIGKILL); keeper != nil {
		return func() { _ = keeper.Release() }
	}
	return nil
}

func (c *campaign) pauseKeeper(agent *harness.Node) func() {
	if keeper := signalKeeper(agent, syscall.SIGSTOP); keeper != nil {
		return func() { _, _ = keeper.Signal(syscall.SIGCONT), keeper.Release() } // It may have been killed since.
	}
	return nil
}

// drop discards the packets that match, on their way in and out. An empty match discards none.
func (c *campaign) drop(node *harness.Node, in, out string) func() {
	rules := "add table ip chaos"
	for hook, match := range map[string]string{"input": in, "output": out} {
		if match != "" {
			rules += fmt.Sprintf("; add chain ip chaos %s { type filter hook %[1]s priority 0; }; add rule ip chaos %[1]s %s drop", hook, match)
		}
	}
	c.runAt(node, "nft", rules)
	return func() { c.runAt(node, "nft", "delete table ip chaos") }
}

func (c *campaign) cutOff(node *harness.Node) func() { return c.drop(node, "iif eth0", "oif eth0") }

func (c *campaign) cutOneWay(node *harness.Node) func() {
	if c.random.IntN(2) == 0 {
		return c.drop(node, "iif eth0", "")
	}
	return c.drop(node, "", "oif eth0")
}

// cutSome leaves the schedulers in touch, so that they can call a leader that has lost its quorum.
func (c *campaign) cutSome(node *harness.Node) func() {
	var ips []string
	for _, i := range c.random.Perm(len(c.Masters))[:2+c.random.IntN(len(c.Masters)-1)] {
		ips = append(ips, c.Masters[i].IP)
	}
	set := "{ " + strings.Join(ips, ", ") + " }"
	return c.drop(node, "iif eth0 ip saddr "+set, "oif eth0 ip daddr "+set)
}

func (c *campaign) losePackets(node *harness.Node) func() {
	return c.drop(node, fmt.Sprint("iif eth0 numgen random mod 100 < ", 5+c.random.IntN(35)), "")
}

// fillDisk shrinks the disk to little more than is in use, and takes the rest.
func (c *campaign) fillDisk(node *harness.Node) func() {
	resize := func(size string) error { return syscall.Mount("", node.WorkDir, "", syscall.MS_REMOUNT, size) }
	var fs syscall.Statfs_t
	require.NoError(c.t, syscall.Statfs(node.WorkDir, &fs))
	if resize(fmt.Sprint("nr_blocks=", fs.Blocks-fs.Bfree+256)) != nil {
		return nil // The node has outgrown that already.
	}
	ballast, err := os.Create(filepath.Join(node.WorkDir, "ballast"))
	require.NoError(c.t, err)
	require.NoError(c.t, os.Remove(ballast.Name()))
	for err == nil {
		_, err = ballast.Write(make([]byte, 64<<10))
	}
	require.ErrorIs(c.t, err, syscall.ENOSPC)
	return func() { require.NoError(c.t, errors.Join(ballast.Close(), resize(diskSize))) }
}

func (c *campaign) wipe(node *harness.Node) func() {
	node.Kill()
	require.NoError(c.t, syscall.Unmount(node.WorkDir, syscall.MNT_DETACH))
	require.NoError(c.t, syscall.Mount("tmpfs", node.WorkDir, "tmpfs", 0, diskSize+",mode=755"))
	return node.Spawn
}

// wipeMaster waits until the last one that was wiped votes again, since Raft does not survive the loss of most disks.
// Its successor can catch up only by a snapshot.
func (c *campaign) wipeMaster(master *harness.Node) func() {
	if c.frozen || c.lastWiped != nil && !c.votes(c.lastWiped) {
		return nil
	}
	c.lastWiped = master
	heal := c.wipe(master)
	require.NoError(c.t, os.RemoveAll(filepath.Join(c.logStores(), master.Name)))
	return heal
}

func (c *campaign) votes(master *harness.Node) bool {
	peers, err := client.JSON[report.Peers](c.t.Context(), master.Client, client.Request{Path: report.PeersPath, Timeout: tick})
	return err == nil && slices.ContainsFunc(peers.Masters, func(peer report.Peer) bool {
		return peer.Address == master.Address && (peer.State == report.MasterLeader || peer.State == report.MasterFollower)
	})
}

// wipeAgent waits until the agent's present identity has been offered, so that the judge knows every identity.
func (c *campaign) wipeAgent(agent *harness.Node) func() {
	c.load.Lock()
	identities := len(c.load.identities[agent.Name])
	c.load.Unlock()
	if identities <= c.agentWipes[agent] {
		return nil
	}
	c.agentWipes[agent]++
	return c.wipe(agent)
}

// hangLogStores freezes their file system. The shell thaws it when its input closes, so also if the test dies.
func (c *campaign) hangLogStores(*harness.Node) func() {
	if c.frozen {
		return nil
	}
	freezer := exec.Command("sh", "-c", `fsfreeze --freeze "$0" && echo && { read -r _; fsfreeze --unfreeze "$0"; }`, c.logStores())
	freezer.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := freezer.StdinPipe()
	require.NoError(c.t, err)
	output, err := freezer.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, freezer.Start())
	_, err = output.Read(make([]byte, 1))
	require.NoError(c.t, err, "freezing the log stores")
	c.frozen = true
	return func() {
		c.frozen = false
		require.NoError(c.t, errors.Join(input.Close(), freezer.Wait()))
	}
}
