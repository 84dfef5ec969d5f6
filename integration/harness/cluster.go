// Package harness runs clusters of real reeve processes for black-box tests.
// Clusters are independent, so tests may run in parallel. A helper that fails
// ends the test, and must be called from the test's own goroutine.
//
//	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
//	marker := harness.NewMarker(t)
//	f := c.Framework()
//	f.Run(harness.Task("a", marker.Sleep()))
//	c.Leader().Kill()
//	f.Teardown()
//	marker.WaitGone()
package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/transport"
)

// A cluster claims a slot n by listening on 127.77.n.254. The slot gives it the
// addresses 127.77.n.*, and a hundred task ports below the ephemeral range.
const (
	slots         = 120
	nodePort      = "15050"
	firstTaskPort = 20000
	portsPerSlot  = 100
	portsPerAgent = 20
)

// Options describe a cluster.
type Options struct {
	// Masters is 1 if zero.
	Masters, Agents int
	// Flags are given to every node of the kind, also to those added later.
	MasterFlags, AgentFlags []string
	// Resources are each agent's, besides its 20 ports: "cpus:4;mem:4096;disk:10000" if empty.
	Resources string
	// Codec is that of the cluster's clients.
	Codec codec.Codec
	// Access is how clients reach a cluster that has a key. Give the CLI the same in CLIEnv.
	Access transport.ClientConfig
	CLIEnv []string
}

// Cluster is a set of nodes. When the test ends they are killed, with all that they started.
type Cluster struct {
	Masters, Agents []*Node
	// Dir holds the work dirs and logs. Any user may write to it, so tasks can leave files there.
	Dir string
	// Client fails over between the first masters, and rides out elections.
	Client *client.Client

	t         testing.TB
	options   Options
	access    *transport.Client
	slot      int
	addresses int
}

// Start runs a cluster, and waits until it has a leader and its agents have registered.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	c.Start()
	return c
}

// New lays a cluster out and starts nothing, so that its nodes can be adjusted first.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, options: options, slot: claimSlot(t)}
	var err error
	c.access, err = transport.NewClient(options.Access)
	require.NoError(t, err)
	// t.TempDir is closed to other users, and its length follows the test's name.
	c.Dir, err = os.MkdirTemp("", "reeve-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(c.Dir, os.ModeSticky|0o777))
	c.startJanitor()
	t.Cleanup(c.destroy)
	for range max(options.Masters, 1) {
		c.AddMaster()
	}
	for _, master := range c.Masters {
		if len(c.Masters) > 1 {
			master.Peers = c.MasterAddresses()
		}
	}
	for range options.Agents {
		c.AddAgent()
	}
	c.Client = c.NewClient(client.Config{Masters: c.MasterAddresses(), Codec: options.Codec, Patience: Patience})
	return c
}

func claimSlot(t testing.TB) int {
	t.Helper()
	var slot int
	Eventually(t, "free loopback addresses", func() error {
		slot = rand.IntN(slots)
		claim, err := net.Listen("tcp", fmt.Sprintf("127.77.%d.254:%s", slot, nodePort))
		if err == nil {
			t.Cleanup(func() { _ = claim.Close() })
		}
		return err
	})
	return slot
}

// NewIP returns a loopback address that nothing else uses.
func (c *Cluster) NewIP() string {
	c.addresses++
	return fmt.Sprintf("127.77.%d.%d", c.slot, c.addresses)
}

// NewClient is client.New with the cluster's transport.
func (c *Cluster) NewClient(config client.Config) *client.Client {
	c.t.Helper()
	config.Transport, config.Masters = c.access.HTTP.Transport, slices.Clone(config.Masters)
	for i, address := range config.Masters {
		config.Masters[i] = c.access.URL(address, "")
	}
	made, err := client.New(config)
	require.NoError(c.t, err)
	return made
}

func (c *Cluster) newNode(command string, index int) *Node {
	n := &Node{Name: fmt.Sprint(command, index), IP: c.NewIP(), cluster: c, command: command}
	n.Address, n.WorkDir = net.JoinHostPort(n.IP, nodePort), filepath.Join(c.Dir, n.Name)
	n.Client = c.NewClient(client.Config{Masters: []string{n.Address}, Codec: c.options.Codec})
	return n
}

// AddMaster lays out another master, with no peers, and does not start it.
func (c *Cluster) AddMaster(flags ...string) *Node {
	master := c.newNode("master", len(c.Masters))
	master.Flags = slices.Concat(c.options.MasterFlags, flags)
	c.Masters = append(c.Masters, master)
	return master
}

// AddAgent lays out another agent, and does not start it.
func (c *Cluster) AddAgent(flags ...string) *Node {
	agent := c.newNode("agent", len(c.Agents))
	agent.Peers = c.MasterAddresses()
	c.Agents = append(c.Agents, agent)
	agent.Flags = slices.Concat([]string{"--hostname", agent.Name, "--resources", agent.Resources()}, c.options.AgentFlags, flags)
	return agent
}

// FirstPort is the lowest of an agent's 20 ports. No other cluster has them.
func (n *Node) FirstPort() int {
	return firstTaskPort + n.cluster.slot*portsPerSlot + slices.Index(n.cluster.Agents, n)*portsPerAgent%portsPerSlot
}

// Resources is the value that the harness gives to an agent's --resources.
func (n *Node) Resources() string {
	scalars := cmp.Or(n.cluster.options.Resources, "cpus:4;mem:4096;disk:10000")
	return fmt.Sprintf("%s;ports:[%d-%d]", scalars, n.FirstPort(), n.FirstPort()+portsPerAgent-1)
}

// MasterAddresses lists every master's host:port.
func (c *Cluster) MasterAddresses() []string {
	addresses := make([]string, len(c.Masters))
	for i, master := range c.Masters {
		addresses[i] = master.Address
	}
	return addresses
}

// Start starts the nodes that are not running, and waits for a leader and for all agents.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, nodes := range [][]*Node{c.Masters, c.Agents} {
		for _, n := range nodes {
			if !n.Running() {
				n.Spawn()
			}
		}
		for _, n := range nodes {
			n.waitHealthy()
		}
		c.Leader()
	}
	for _, agent := range c.Agents {
		agent.AgentID()
	}
}

// Leader waits until exactly one master, of those neither dead nor paused, says that it leads.
func (c *Cluster) Leader() *Node {
	c.t.Helper()
	var leaders []*Node
	Eventually(c.t, "a leader", func() error {
		leaders = slices.DeleteFunc(slices.Clone(c.Masters), func(n *Node) bool { return !n.names(n) })
		if len(leaders) != 1 {
			return fmt.Errorf("%d masters say that they lead", len(leaders))
		}
		return nil
	})
	return leaders[0]
}

// Follower waits for a running master that does not lead, and knows who does.
func (c *Cluster) Follower() *Node {
	c.t.Helper()
	var follower *Node
	Eventually(c.t, "a follower", func() error {
		leader := c.Leader()
		for _, follower = range c.Masters {
			if follower != leader && follower.names(leader) {
				return nil
			}
		}
		return errors.New("no other master knows the leader")
	})
	return follower
}

// startJanitor leaves a process that clears the cluster away if the test binary dies without doing so.
func (c *Cluster) startJanitor() {
	const script = `read -r _; sleep 1; for log in "$1"/agent*.log; do "$0" agent --cleanup --work-dir "${log%.log}"; done; rm -rf "$1"`
	janitor := exec.Command("sh", "-c", script, Binary(c.t), c.Dir)
	janitor.Env, janitor.SysProcAttr = environment(), &syscall.SysProcAttr{Setsid: true}
	_, err := janitor.StdinPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, janitor.Start())
	c.t.Cleanup(func() {
		_ = janitor.Process.Kill()
		_ = janitor.Wait()
	})
}

func (c *Cluster) destroy() {
	nodes := slices.Concat(c.Agents, c.Masters)
	for _, n := range nodes {
		n.Kill()
	}
	for _, n := range nodes {
		assert.NotRegexp(c.t, `(?m)^(panic: |fatal error: |WARNING: DATA RACE)|http: panic serving`, n.Log(), "%s crashed", n.Name)
		if n.command == "agent" && n.process != nil {
			n.cleanUp()
		}
	}
	if c.t.Failed() {
		for _, n := range nodes {
			lines := strings.SplitAfter(n.Log(), "\n")
			c.t.Logf("the log of %s (%s) ends:\n%s", n.Name, n.Address, strings.Join(lines[max(len(lines)-60, 0):], ""))
		}
	}
	assert.NoError(c.t, os.RemoveAll(c.Dir))
}

// cleanUp removes an agent's keeper, tasks, cgroups and links.
func (n *Node) cleanUp() {
	t := n.cluster.t
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, Binary(t), "agent", "--cleanup", "--work-dir", n.WorkDir)
	cmd.Dir, cmd.Env = n.cluster.Dir, environment(n.Env...)
	if n.Prepare != nil {
		n.Prepare(cmd)
	}
	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "cleaning up after %s: %s", n.Name, output)
}
