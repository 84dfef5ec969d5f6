package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
	"github.com/reeve/reeve/netiso/netnstest"
)

func inOwnNetwork(t *testing.T) bool { return netnstest.Inside(t, "REEVE_BINARY="+harness.Binary(t)) }

// onBridge isolates a task, and maps hostPorts to its port 8080.
func onBridge(task *mesos.TaskInfo, hostPorts ...int) *mesos.TaskInfo {
	task.Container = bridgeContainer()
	for _, port := range hostPorts {
		network := task.Container.NetworkInfos[0]
		network.PortMappings = append(network.PortMappings, &mesos.NetworkInfo_PortMapping{HostPort: new(uint32(port)), ContainerPort: new(uint32(8080))})
		task.Resources = append(task.Resources, harness.Resources(fmt.Sprintf("ports:[%d-%[1]d]", port))...)
	}
	return task
}

func bridgeContainer() *mesos.ContainerInfo {
	return &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum(), NetworkInfos: []*mesos.NetworkInfo{{Name: new("bridge")}}}
}

// greeter is a task that tells its ID to each caller on port 8080.
func greeter(id string) *mesos.TaskInfo {
	const server = `$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 9) or die $!; while ($c = $s->accept) { print $c $ARGV[0]; close $c }`
	return harness.Task(id, fmt.Sprintf("exec perl -MIO::Socket::INET -e '%s' %s", server, id))
}

func waitGreeting(t *testing.T, from, address, want string) {
	t.Helper()
	harness.Eventually(t, want+" at "+address, func() error {
		conn, err := netnstest.Dial(from, "tcp4", address, time.Second)
		if err != nil {
			return err
		}
		defer conn.Close()
		got, err := io.ReadAll(conn)
		require.Equal(t, want, string(got))
		return err
	})
}

func bridgeAddress(t *testing.T, f *harness.Framework, id string) string {
	t.Helper()
	networks := f.WaitState(id, mesos.TaskState_TASK_RUNNING).GetContainerStatus().GetNetworkInfos()
	require.Len(t, networks, 1)
	require.Len(t, networks[0].IpAddresses, 1)
	return networks[0].IpAddresses[0].GetIpAddress()
}

func waitKernelIs(t *testing.T, want string) {
	t.Helper()
	harness.Eventually(t, "the network to be as it was", func() error {
		if got := netnstest.Kernel(t); got != want {
			return fmt.Errorf("it is\n%s\nand was\n%s", got, want)
		}
		return nil
	})
}

func TestIsolatedContainersBindTheSamePort(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	other := netnstest.OtherHost(t)
	before := netnstest.Kernel(t)
	c := harness.Start(t, harness.Options{Agents: 2})
	shop, batch := c.Framework(), c.Framework()
	shop.Run(harness.Task("plain", harness.NewMarker(t).Sleep()))
	require.Equal(t, before, netnstest.Kernel(t), "an agent that needs no bridge makes none")

	port, farPort := c.Agents[0].FirstPort(), c.Agents[1].FirstPort()
	web := onBridge(greeter("web"), port)
	web.HealthCheck = &mesos.HealthCheck{
		Type: mesos.HealthCheck_TCP.Enum(), Tcp: &mesos.HealthCheck_TCPCheckInfo{Port: new(uint32(8080))},
		DelaySeconds: new(0.0), IntervalSeconds: new(0.05), GracePeriodSeconds: new(60.0),
	}
	shop.Run(web)
	batch.Run(onBridge(greeter("job"), port+1))
	batch.Run(onBridge(greeter("far"), farPort))
	shop.WaitUpdate("web", (*mesos.TaskStatus).GetHealthy)
	for id, port := range map[string]int{"web": port, "job": port + 1, "far": farPort} {
		waitGreeting(t, "", fmt.Sprint("127.0.0.1:", port), id)
		waitGreeting(t, other, fmt.Sprint(netnstest.HostIP, ":", port), id)
	}

	netnstest.Serve(t, other, ":80", "outside")
	webAddress := bridgeAddress(t, shop, "web") + ":8080"
	for i, probe := range []struct {
		from    *harness.Framework
		to      string
		reaches bool
	}{
		{shop, webAddress, true},
		{batch, webAddress, false},
		{batch, fmt.Sprint(netnstest.HostIP, ":", port), true},
		{batch, netnstest.OtherIP + ":80", true},
		{batch, c.Masters[0].Address, false},
	} {
		id := fmt.Sprint("probe", i)
		task := onBridge(harness.Task(id, `perl -MIO::Socket::INET -e 'IO::Socket::INET->new(PeerAddr => $ARGV[0], Timeout => 0.5) or exit 7' `+probe.to))
		task.AgentId = c.Agents[0].AgentID()
		probe.from.Launch(task)
		assert.Contains(t, probe.from.WaitEnd(id).GetMessage(), map[bool]string{true: "status 0", false: "status 7"}[probe.reaches], probe.to)
	}

	shop.Teardown("wait=true")
	batch.Teardown("wait=true")
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestATaskGroupSharesOneNetwork(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	f := harness.Start(t, harness.Options{Agents: 1}).Framework()
	client := harness.Task("client", `until perl -MIO::Socket::INET -e 'IO::Socket::INET->new("127.0.0.1:8080") or exit 1'; do sleep 0.05; done`)
	f.LaunchGroup("pod", []*mesos.TaskInfo{greeter("server"), client}, func(e *mesos.ExecutorInfo) { e.Container = bridgeContainer() })
	f.WaitState("client", mesos.TaskState_TASK_FINISHED)
	waitGreeting(t, "", bridgeAddress(t, f, "server")+":8080", "server")
	netnstest.Unreachable(t, "", "127.0.0.1:8080")
}

func TestAPortIsMappedOnlyWhileATaskOfTheGroupHoldsIt(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent, gate := c.Framework(), c.Agents[0], filepath.Join(c.Dir, "gate")
	port := agent.FirstPort()
	mapped := fmt.Sprint("127.0.0.1:", port)
	holder := onBridge(harness.Task("holder", fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done", gate)), port)
	container := holder.Container
	holder.Container = nil
	isolated := func(e *mesos.ExecutorInfo) { e.Container = container }
	f.LaunchGroup("pod", []*mesos.TaskInfo{greeter("pod"), holder}, isolated)
	waitGreeting(t, "", mapped, "pod")

	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	f.WaitState("holder", mesos.TaskState_TASK_FINISHED)
	netnstest.Unreachable(t, "", mapped)
	agent.Restart()
	netnstest.Unreachable(t, "", mapped)

	f.Run(onBridge(greeter("next"), port))
	waitGreeting(t, "", mapped, "next")
	f.Kill("next")
	f.WaitEnd("next")

	again := harness.Task("again", "exec sleep 600")
	again.Resources = holder.Resources
	f.LaunchGroup("pod", []*mesos.TaskInfo{again}, isolated)
	f.WaitState("again", mesos.TaskState_TASK_RUNNING)
	waitGreeting(t, "", mapped, "pod")
	agent.Restart()
	waitGreeting(t, "", mapped, "pod")
}

func TestNetworksThatCannotBeGivenFailTheTask(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--bridge-subnet", "10.9.0.0/30"}})
	f, marker := c.Framework(), harness.NewMarker(t)
	f.Run(onBridge(harness.Task("first", marker.Sleep())))
	full := netnstest.Kernel(t)

	unoffered := onBridge(harness.Task("unoffered", "true"), 15050)
	unoffered.Resources = harness.Resources("cpus:0.1;mem:32")
	unknown := onBridge(harness.Task("unknown", "true"))
	unknown.Container.NetworkInfos[0].Name = new("overlay")
	for cause, task := range map[string]*mesos.TaskInfo{"no free address": onBridge(harness.Task("extra", "true")), "15050": unoffered, "overlay": unknown} {
		f.Launch(task)
		end := f.WaitEnd(task.TaskId.GetValue())
		assert.Contains(t, []mesos.TaskState{mesos.TaskState_TASK_FAILED, mesos.TaskState_TASK_ERROR}, end.GetState())
		assert.Contains(t, end.GetMessage(), cause)
	}
	assert.Equal(t, full, netnstest.Kernel(t))

	f.Kill("first")
	f.WaitEnd("first")
	f.Run(onBridge(harness.Task("next", marker.Sleep())))
	assert.Equal(t, "10.9.0.2", bridgeAddress(t, f, "next"))
}

func TestManyIsolatedTasksStartWhileOthersAreRemoved(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	before := netnstest.Kernel(t)
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:8;mem:4096;disk:100"})
	f, marker := c.Framework(), harness.NewMarker(t)
	var tasks []*mesos.TaskInfo
	for i := range 30 {
		tasks = append(tasks, onBridge(harness.Task(fmt.Sprint("brief", i), "true")), onBridge(harness.Task(fmt.Sprint("lasting", i), marker.Sleep())))
	}
	f.Launch(tasks...)
	addresses := map[string]bool{}
	for i := range 30 {
		addresses[bridgeAddress(t, f, fmt.Sprint("lasting", i))] = true
		f.WaitState(fmt.Sprint("brief", i), mesos.TaskState_TASK_FINISHED)
	}
	assert.Len(t, addresses, 30)
	f.Teardown("wait=true")
	assert.Equal(t, before, netnstest.Kernel(t))
}

func TestRunJoinsTheBridgeAndMapsAPort(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	before := netnstest.Kernel(t)
	c := harness.Start(t, harness.Options{Agents: 1})
	port := c.Agents[0].FirstPort() + 3
	run := c.StartCLI("run", "--network", "bridge", "--port", fmt.Sprint(port, ":8080"), "--command", greeter("hello").Command.GetValue())
	waitGreeting(t, "", fmt.Sprint("127.0.0.1:", port), "hello")
	run.Signal(os.Interrupt)
	run.Wait()
	waitKernelIs(t, before)
}

func TestIsolatedTasksThatEndWhileTheAgentIsDownLeaveNothing(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	before := netnstest.Kernel(t)
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent, marker := c.Framework(), c.Agents[0], harness.NewMarker(t)
	f.Run(onBridge(greeter("stays"), agent.FirstPort()))
	onlyLive := netnstest.Kernel(t)
	f.Run(onBridge(harness.Task("a", marker.Sleep()), agent.FirstPort()+1), onBridge(harness.Task("b", marker.Sleep())))
	pids := marker.WaitSleepers(2)

	agent.Kill()
	for _, pid := range pids {
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	last := net.ParseIP(bridgeAddress(t, f, "b")).To4()[2:]
	namespace := regexp.MustCompile(fmt.Sprintf(`/\S+/rv\w{9}%x`, []byte(last))).FindString(netnstest.Kernel(t))
	require.True(t, strings.HasPrefix(filepath.Base(namespace), "rv"))
	require.NoError(t, syscall.Unmount(namespace, 0))
	waitGreeting(t, "", fmt.Sprint("127.0.0.1:", agent.FirstPort()), "stays")

	agent.Start()
	f.WaitEnd("a")
	f.WaitEnd("b")
	waitKernelIs(t, onlyLive)
	waitGreeting(t, "", bridgeAddress(t, f, "stays")+":8080", "stays")

	agent.Wipe()
	agent.Start()
	waitKernelIs(t, before)
}

func TestNetworkChurnWithAgentKills(t *testing.T) { churnNetworks(t, 24) }

// churnNetworks launches and tears down isolated tasks, and kills the agent at a random moment of each launch and teardown.
func churnNetworks(t *testing.T, launches int) {
	if !inOwnNetwork(t) {
		return
	}
	const batch = 6
	before := netnstest.Kernel(t)
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, marker, random := c.Agents[0], harness.NewMarker(t), rand.New(rand.NewPCG(1, 2))
	crash := func() {
		time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond)
		agent.Restart()
	}
	for range launches / batch {
		f := c.Framework()
		var tasks []*mesos.TaskInfo
		for i := range batch {
			tasks = append(tasks, onBridge(harness.Task(fmt.Sprint("t", i), marker.Sleep()), agent.FirstPort()+i))
		}
		f.Launch(tasks...)
		crash()
		addresses := map[string]bool{}
		for _, task := range tasks {
			addresses[bridgeAddress(t, f, task.TaskId.GetValue())] = true
		}
		require.Len(t, addresses, batch)
		marker.WaitSleepers(batch)
		require.Equal(t, batch, strings.Count(netnstest.Kernel(t), " master reeve-"))
		f.Teardown()
		crash()
		f.Teardown("wait=true")
		require.Equal(t, before, netnstest.Kernel(t))
	}
	marker.WaitGone()
}
