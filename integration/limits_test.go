package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

const (
	overrunMemory = "dd if=/dev/zero of=/dev/null bs=400M count=1"
	overrunDisk   = "dd if=/dev/zero of=out.dat bs=1M count=40"
	smallTask     = "cpus:0.01;mem:32;disk:2"
	// Offenders get little, so that thousands of overruns are cheap.
	offenderTask, offenderExecutor = "cpus:0.01;mem:8;disk:0.25", "cpus:0.01;mem:32;disk:0.25"
)

// overrun is a way to exceed one limit.
type overrun struct {
	resource, command string
	reason            mesos.TaskStatus_Reason
	// allowed is what the message says to a task alone, in a group of one, and in a group of three.
	allowed map[int]string
}

func overrunsOn(t *testing.T, agent *harness.Node) []overrun {
	overruns := []overrun{
		{"disk", "dd if=/dev/zero of=out.dat bs=1M count=2", mesos.TaskStatus_REASON_CONTAINER_LIMITATION_DISK, map[int]string{0: "0.25MB", 1: "0.5MB", 3: "1MB"}},
		{"ports", listenOn(agent.FirstPort()), mesos.TaskStatus_REASON_CONTAINER_LIMITATION, map[int]string{0: "none", 1: "none", 3: "none"}},
	}
	if off := limitsOff(agent); off != "" {
		t.Log(off)
		return overruns
	}
	return append(overruns, overrun{"mem", overrunMemory, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, map[int]string{0: "40MB", 1: "40MB", 3: "56MB"}})
}

// listenOn takes an address to which no test connects, so that no earlier one has left the port in TIME_WAIT.
func listenOn(port int) string {
	return fmt.Sprintf(`perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "127.78.0.1:%d", Listen => 1, ReusePort => 1) or die; sleep 600'`, port)
}

func limitsOff(agent *harness.Node) string {
	return regexp.MustCompile(`.*limits are off.*`).FindString(agent.Log())
}

func startWithAllLimits(t *testing.T, agentFlags ...string) *harness.Cluster {
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: agentFlags})
	if off := limitsOff(c.Agents[0]); off != "" {
		t.Skip(off)
	}
	return c
}

func sizedTask(id, resources, command string) *mesos.TaskInfo {
	task := harness.Task(id, command)
	task.Resources = harness.Resources(resources)
	return task
}

// offence is one run of an overrun, in a group of some size or, for 0, alone.
type offence struct {
	overrun
	size int
	ids  []string
}

// commitOffence launches the offender between idle tasks. It runs before and after its overrun what it is given.
func commitOffence(f *harness.Framework, name string, how overrun, size int, before, after string) offence {
	o := offence{overrun: how, size: size}
	var tasks []*mesos.TaskInfo
	for i := range max(size, 1) {
		command := "exec sleep 600"
		if i == size/2 {
			command = before + "\n" + how.command + "\n" + after
		}
		o.ids = append(o.ids, fmt.Sprintf("%s-%s-%d-%d", name, how.resource, size, i))
		tasks = append(tasks, sizedTask(o.ids[i], offenderTask, command))
	}
	if size == 0 {
		f.Launch(tasks...)
	} else {
		f.LaunchGroup(o.ids[0], tasks, func(e *mesos.ExecutorInfo) { e.Resources = harness.Resources(offenderExecutor) })
	}
	return o
}

func (o offence) expectLimitation(t *testing.T, f *harness.Framework) {
	t.Helper()
	first := f.WaitEnd(o.ids[0])
	for _, id := range o.ids {
		end := f.WaitEnd(id)
		require.Equal(t, mesos.TaskState_TASK_FAILED, end.GetState(), "%v", end)
		require.Equal(t, o.reason, end.GetReason(), "%v", end)
		assert.Equal(t, mesos.TaskStatus_SOURCE_AGENT, end.GetSource(), id)
		assert.Regexp(t, `limit exceeded: allowed `+o.allowed[o.size]+`, (used [\d.]+MB|listening on .*\[\d+-\d+\])`, end.GetMessage(), id)
		require.Len(t, end.GetLimitation().GetResources(), 1, id)
		assert.Equal(t, o.resource, end.GetLimitation().GetResources()[0].GetName(), id)
		assert.Equal(t, first.GetMessage(), end.GetMessage(), id)
		assert.True(t, proto.Equal(first.GetLimitation(), end.GetLimitation()), id)
	}
}

// commitEveryOffence overruns each limit alone, in a group of one and in a group of three.
func commitEveryOffence(f *harness.Framework, name string, overruns []overrun, before, after string) (offences []offence) {
	for _, how := range overruns {
		for _, size := range []int{0, 1, 3} {
			offences = append(offences, commitOffence(f, name, how, size, before, after))
		}
	}
	return offences
}

func everyLimitKeepsItsReason(t *testing.T, runs int) {
	c := harness.Start(t, harness.Options{Agents: 1})
	f, overruns := c.Framework(), overrunsOn(t, c.Agents[0])
	// The offender survives its overrun, succeeds at once, fails at once, or succeeds when told to stop.
	endings := []string{"exec sleep 600", "exit 0", "exit $?", "trap 'exit 0' TERM; sleep 600 & wait"}
	var offences []offence
	for run := range runs {
		offences = append(offences, commitEveryOffence(f, fmt.Sprint(run), overruns, "", endings[run%len(endings)])...)
		if run%2 == 1 || run == runs-1 {
			for _, o := range offences {
				o.expectLimitation(t, f)
			}
			offences = nil
		}
	}
	f.WaitAllOffered()
}

func TestLimitsKeepTheirReasons(t *testing.T) {
	t.Parallel()
	everyLimitKeepsItsReason(t, 4)
}

// limitsSurviveKills kills the leader and the agent around the moment of detection.
func limitsSurviveKills(t *testing.T, runs int) {
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, master := c.Agents[0], c.Masters[0]
	f, overruns := c.Framework(harness.FailoverTimeout(600)), overrunsOn(t, c.Agents[0])
	for run := range runs {
		marker, gate := harness.NewMarker(t), filepath.Join(c.Dir, fmt.Sprint("gate", run))
		before := fmt.Sprintf("sleep %s & until [ -e %s ]; do sleep 0.1; done", marker, gate)
		offences := commitEveryOffence(f, fmt.Sprint(run), overruns, before, "wait")
		marker.WaitSleepers(len(offences))

		// With no leader, the agent detects and kills but cannot report.
		master.Kill()
		require.NoError(t, os.WriteFile(gate, nil, 0o644))
		if run%2 == 0 {
			marker.WaitGone()
		} else {
			harness.Eventually(t, "the first kill", func() error {
				if len(marker.Sleepers()) == len(offences) {
					return errors.New("all still run")
				}
				return nil
			})
		}
		agent.Restart()
		master.Start()
		for _, o := range offences {
			o.expectLimitation(t, f)
		}
	}
}

func TestLimitsSurviveKillsBetweenDetectionAndReport(t *testing.T) {
	t.Parallel()
	limitsSurviveKills(t, 2)
}

func TestLimitsCatchWhatHappenedWhileTheAgentWasDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, marker, gate := c.Framework(), harness.NewMarker(t), filepath.Join(c.Dir, "gate")
	overruns := slices.DeleteFunc(overrunsOn(t, c.Agents[0]), func(o overrun) bool { return o.resource == "ports" })
	var offences []offence
	for _, how := range overruns {
		// Nothing is left running, so that the keeper has no task either.
		offences = append(offences, commitOffence(f, "down", how, 0, fmt.Sprintf("sleep %s & until [ -e %s ]; do sleep 0.1; done", marker, gate), "kill $!"))
	}
	marker.WaitSleepers(len(offences))
	c.Agents[0].Kill()
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	marker.WaitGone()
	c.Agents[0].Start()
	for _, o := range offences {
		o.expectLimitation(t, f)
	}
}

// The task of Mesos's bug MESOS-7963, whose reason was lost.
func TestLimitsEndAWriterInAGroupWithALimitation(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Agents: 1}).Framework()
	const resources, writer = "cpus:0.2;mem:32;disk:2", "sleep 2; dd if=/dev/zero of=out.dat bs=1M count=64; sleep 10000"
	f.LaunchGroup("one", []*mesos.TaskInfo{sizedTask("alone", resources, writer)})
	f.LaunchGroup("two", []*mesos.TaskInfo{sizedTask("beside", resources, writer), sizedTask("idle", resources, "sleep 600")})
	for _, id := range []string{"alone", "beside", "idle"} {
		end := f.WaitEnd(id)
		assert.Equal(t, mesos.TaskState_TASK_FAILED, end.GetState())
		assert.Contains(t, end.GetReason().String(), "REASON_CONTAINER_LIMITATION_", "%v", end)
		assert.NotEmpty(t, end.GetLimitation().GetResources())
	}
}

func TestLimitsNameMemoryWhenItIsATasksFirstAct(t *testing.T) {
	t.Parallel()
	f := startWithAllLimits(t).Framework()
	var tasks []*mesos.TaskInfo
	for i := range 50 {
		task := sizedTask(fmt.Sprint(i), "cpus:0.01;mem:1", "dd")
		task.Command.Shell, task.Command.Arguments = new(false), strings.Fields(overrunMemory)
		tasks = append(tasks, task)
	}
	for batch := range slices.Chunk(tasks, 10) {
		f.Launch(batch...)
		for _, task := range batch {
			end := f.WaitEnd(task.TaskId.GetValue())
			require.Equal(t, mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason(), "%v", end)
		}
	}
}

func TestLimitsFailNoTaskThatKeepsToThem(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, port := c.Framework(), c.Agents[0].FirstPort()
	const linger, output = "; sleep 1.2", "dd if=/dev/zero bs=1M count=40"
	bursting := sizedTask("within its memory cap", "cpus:0.1;mem:8", "dd if=/dev/zero of=/dev/null bs=100M count=1")
	bursting.Limits = map[string]*mesos.Value_Scalar{"mem": {Value: new(128.0)}, "cpus": {Value: new(math.Inf(1))}}
	tasks := []*mesos.TaskInfo{
		bursting,
		sizedTask("within the executor's share", "cpus:0.1;mem:32", "dd if=/dev/zero of=/dev/null bs=48M count=1"),
		sizedTask("output", smallTask, output+linger),
		sizedTask("no disk asked", "cpus:0.1;mem:64", overrunDisk+linger),
		sizedTask("own port", fmt.Sprintf("%s;ports:[%d-%[2]d]", smallTask, port), listenOn(port)+" & sleep 1.2; kill $!"),
		sizedTask("port outside the range", smallTask, listenOn(0)+" & sleep 1.2; kill $!"),
	}
	var filesystem unix.Statfs_t
	require.NoError(t, unix.Statfs(c.Dir, &filesystem))
	if filesystem.Type != unix.TMPFS_MAGIC { // where files are memory
		tasks = append(tasks, sizedTask("page cache", "cpus:0.1;mem:8;disk:200", "dd if=/dev/zero of=f bs=1M count=128 && cat f f >/dev/null"))
	}
	members := []*mesos.TaskInfo{sizedTask("member's output", smallTask, output), sizedTask("its sibling", smallTask, output+linger)}
	f.Launch(tasks...)
	f.LaunchGroup("group", members)
	f.Launch(sizedTask("signal", smallTask, "kill -9 $$"), sizedTask("code", smallTask, "exit 137"))
	for _, task := range append(tasks, members...) {
		f.WaitState(task.TaskId.GetValue(), mesos.TaskState_TASK_FINISHED)
	}
	for id, message := range map[string]string{"signal": "signal Killed", "code": "status 137"} {
		end := f.WaitState(id, mesos.TaskState_TASK_FAILED)
		assert.Contains(t, end.GetMessage(), message)
		assert.Nil(t, end.Limitation)
	}
}

func TestLimitsAreOffWhenNotEnforced(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--enforce", "none"}})
	f := c.Framework()
	f.Launch(sizedTask("greedy", smallTask, fmt.Sprintf("%s & dd if=/dev/zero of=/dev/null bs=100M count=1 && %s && sleep 1.2 && kill $!", listenOn(c.Agents[0].FirstPort()), overrunDisk)))
	f.WaitState("greedy", mesos.TaskState_TASK_FINISHED)
}

func TestLimitsCapCPUAndProcesses(t *testing.T) {
	t.Parallel()
	c := startWithAllLimits(t, "--max-pids", "10")
	f := c.Framework()
	spinner := sizedTask("spinner", smallTask, "while :; do :; done")
	spinner.Limits = map[string]*mesos.Value_Scalar{"cpus": {Value: new(0.05)}}
	f.Run(spinner)
	harness.Eventually(t, "the spinner to be throttled", func() error {
		var containers []struct {
			Statistics struct {
				Throttled int `json:"cpus_nr_throttled"`
			}
		}
		require.NoError(t, json.Unmarshal(c.Agents[0].Get("/monitor/statistics"), &containers))
		if len(containers) != 1 || containers[0].Statistics.Throttled == 0 {
			return fmt.Errorf("%+v", containers)
		}
		return nil
	})
	f.Launch(harness.Task("few", "for i in $(seq 5); do sleep 600 & done"), harness.Task("many", "for i in $(seq 20); do sleep 600 & done"))
	f.WaitState("few", mesos.TaskState_TASK_FINISHED)
	f.WaitState("many", mesos.TaskState_TASK_FAILED)
}
