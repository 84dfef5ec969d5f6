//go:build chaos

package chaos

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/integration/harness"
	"github.com/reeve/reeve/netiso/netnstest"
)

const (
	diskSize = "size=1g"
	// schedulersIP is the test's own address, on the bridge that joins the nodes.
	schedulersIP = "192.0.2.254"
)

// site is a cluster in which each node has a network namespace and a small disk of its own.
type site struct {
	*harness.Cluster
	t *testing.T
	// dir has the namespaces, and the file system of the masters' log stores.
	dir string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	s.mount("-t", "tmpfs", "tmpfs", s.dir)
	image := filepath.Join(s.dir, "logs.image")
	s.run("mkfs.ext4", "-q", "-m", "0", image, "512M")
	s.mount("-o", "loop", image, s.logStores())
	s.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
	s.run("ip", "address", "add", schedulersIP+"/24", "dev", "switch")

	s.Cluster = harness.New(t, harness.NewKeys(t).Secure(harness.Options{
		Masters: 5, Agents: 4, Resources: "cpus:40;mem:12800;disk:10000", Codec: codec.Protobuf,
		MasterFlags: []string{
			"--hard-stop-grace", grace.String(), "--agent-timeout", "4s", "--test-snapshot-bytes", "131072",
			"--log-store-size", "32MiB", "--log-reserve", "16MiB",
		},
		AgentFlags: []string{"--gc-delay", "20s"},
	}))
	for i, node := range s.nodes() {
		s.connect(node, fmt.Sprint("192.0.2.", i+1))
		s.mount("-t", "tmpfs", "-o", diskSize+",mode=755", "tmpfs", node.WorkDir)
	}
	for _, node := range s.nodes() {
		node.Peers = s.MasterAddresses()
	}
	for _, master := range s.Masters {
		master.Flags = append(master.Flags, "--log-store", filepath.Join(s.logStores(), master.Name))
	}
	s.Client = s.NewClient(client.Config{Masters: s.MasterAddresses(), Patience: harness.Patience})
	s.Start()
	return s
}

func (s *site) nodes() []*harness.Node { return slices.Concat(s.Masters, s.Agents) }

func (s *site) logStores() string { return filepath.Join(s.dir, "logs") }

func (s *site) namespace(node *harness.Node) string { return filepath.Join(s.dir, node.Name) }

func (s *site) run(args ...string) string {
	s.t.Helper()
	output, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	require.NoError(s.t, err, "%v: %s", args, output)
	return string(output)
}

func (s *site) runAt(node *harness.Node, args ...string) string {
	s.t.Helper()
	return s.run(append([]string{"nsenter", "--net=" + s.namespace(node)}, args...)...)
}

// mount makes the mount point, which is the last argument.
func (s *site) mount(args ...string) {
	point := args[len(args)-1]
	require.NoError(s.t, os.MkdirAll(point, 0o755))
	s.run(append([]string{"mount"}, args...)...)
	s.t.Cleanup(func() { assert.NoError(s.t, syscall.Unmount(point, syscall.MNT_DETACH)) })
}

func (s *site) connect(node *harness.Node, ip string) {
	namespace := s.namespace(node)
	require.NoError(s.t, os.WriteFile(namespace, nil, 0o600))
	s.run("unshare", "--net="+namespace, "true")
	s.run("ip", "link", "add", "name", node.Name, "master", "switch", "up", "type", "veth", "peer", "name", "eth0", "netns", namespace)
	netnstest.IPIn(s.t, namespace, "address", "add", ip+"/24", "dev", "eth0")
	netnstest.IPIn(s.t, namespace, "link", "set", "eth0", "up")
	netnstest.IPIn(s.t, namespace, "link", "set", "lo", "up")

	node.IP, node.Address = ip, net.JoinHostPort(ip, "5050")
	node.Client = s.NewClient(client.Config{Masters: []string{node.Address}, Codec: codec.Protobuf})
	nsenter, err := exec.LookPath("nsenter")
	require.NoError(s.t, err)
	node.Prepare = func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = nsenter, append([]string{"nsenter", "--net=" + namespace}, cmd.Args...)
	}
}

// leftovers lists the containers' cgroups, links and namespaces that the kernel has.
func (s *site) leftovers() (left []string) {
	for _, agent := range s.Agents {
		var pid int
		harness.Eventually(s.t, "the keeper of "+agent.Name, func() error {
			if pid = keeperOf(agent); pid == 0 || len(harness.Cgroups(s.t, pid)) == 0 {
				return os.ErrNotExist
			}
			return nil
		})
		for _, leaf := range harness.Cgroups(s.t, pid) {
			siblings, err := filepath.Glob(filepath.Join(filepath.Dir(leaf), "*", "cgroup.procs"))
			require.NoError(s.t, err)
			left = append(left, slices.DeleteFunc(siblings, func(path string) bool { return filepath.Dir(path) == leaf })...)
		}
		for link := range strings.Lines(s.runAt(agent, "ip", "-o", "link", "show", "type", "veth")) {
			if !strings.Contains(link, " eth0@") {
				left = append(left, agent.Name+": "+link)
			}
		}
	}
	return append(left, regexp.MustCompile(`\S+/rv[0-9a-f]{13} `).FindAllString(netnstest.Kernel(s.t), -1)...)
}
