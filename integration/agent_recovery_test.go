//go:build linux

package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/integration/harness"
)

var partitionAware = harness.With(mesos.FrameworkInfo_Capability_PARTITION_AWARE)

// countedTask notes each of its starts, for assertStartedOnce.
func countedTask(c *harness.Cluster, id, command string) *mesos.TaskInfo {
	return harness.Task(id, fmt.Sprintf("echo started >>%s/%s.starts; %s", c.Dir, id, command))
}

func assertStartedOnce(t *testing.T, c *harness.Cluster, ids ...string) {
	t.Helper()
	for _, id := range ids {
		assert.Equal(t, "started\n", harness.WaitFile(t, filepath.Join(c.Dir, id+".starts")), id)
	}
}

// assertOneEnd allows for repeats of the same update.
func assertOneEnd(t *testing.T, f *harness.Framework, id string) {
	t.Helper()
	end, updates := f.WaitEnd(id), f.Updates(id)
	for _, later := range updates[slices.Index(updates, end):] {
		assert.Equal(t, end.GetState(), later.GetState(), id)
		assert.Equal(t, end.GetUuid(), later.GetUuid(), id)
	}
}

func TestTasksOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"crash", "upgrade"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Agents: 1})
			agent, stop := c.Agents[0], c.Agents[0].Kill
			if how == "upgrade" {
				old := filepath.Join(c.Dir, "old-reeve")
				require.NoError(t, exec.Command("cp", harness.Binary(t), old).Run())
				agent.Prepare = func(cmd *exec.Cmd) { cmd.Path = old }
				// The keeper runs on from a file that is gone.
				stop = func() {
					agent.Stop()
					agent.Prepare = nil
					require.NoError(t, os.Remove(old))
				}
			}
			c.Start()
			id, f := agent.AgentID().GetValue(), c.Framework()
			ending, staying := harness.NewMarker(t), harness.NewMarker(t)
			gate, open := logGate(t, c, "gate")
			f.Run(countedTask(c, "before", "true"),
				countedTask(c, "meanwhile", fmt.Sprintf(": %s; %s; echo unseen; exit 7", ending, gate)),
				countedTask(c, "stays", fmt.Sprintf("(setsid sleep %s &); %s", staying, staying.Sleep())))
			f.WaitState("before", mesos.TaskState_TASK_FINISHED)
			pids := staying.WaitSleepers(2)

			stop()
			open()
			ending.WaitGone()
			agent.Start()
			assert.Equal(t, "Command exited with status 7", f.WaitState("meanwhile", mesos.TaskState_TASK_FAILED).GetMessage())
			assert.Equal(t, "unseen\n", printedLog(t, c, "meanwhile"))
			assert.Equal(t, id, agent.AgentID().GetValue())
			f.Launch(countedTask(c, "after", "exit 3"))
			assert.Equal(t, "Command exited with status 3", f.WaitEnd("after").GetMessage())
			assert.Equal(t, pids, staying.Sleepers())

			f.Kill("stays")
			f.WaitState("stays", mesos.TaskState_TASK_KILLED)
			assert.Empty(t, staying.PIDs())
			f.WaitAllOffered()
			for _, task := range []string{"before", "meanwhile", "stays", "after"} {
				assertStartedOnce(t, c, task)
				assertOneEnd(t, f, task)
			}
		})
	}
}

func TestTasksOutliveTheirAgentAndKeeperTogether(t *testing.T) {
	t.Parallel()
	c := startWithAllLimits(t)
	f, marker := c.Framework(), harness.NewMarker(t)
	gate, open := logGate(t, c, "gate")
	f.Run(countedTask(c, "stays", marker.Sleep()), countedTask(c, "ends", gate+"; echo still written"))
	pids := marker.WaitSleepers(1)
	c.Agents[0].Kill()
	require.NoError(t, syscall.Kill(parentProcess(t, pids[0]), syscall.SIGKILL))
	c.Agents[0].Start()

	open()
	assert.Contains(t, f.WaitState("ends", mesos.TaskState_TASK_FAILED).GetMessage(), "exit status was lost")
	assert.Equal(t, "still written\n", printedLog(t, c, "ends"))
	assert.Equal(t, pids, marker.Sleepers())
	f.Kill("stays")
	f.WaitState("stays", mesos.TaskState_TASK_KILLED)
	assert.Empty(t, marker.PIDs())
	f.WaitAllOffered()
	assertStartedOnce(t, c, "stays", "ends")
}

func checkCrashesDuringLaunches(t *testing.T, rounds int) {
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	const perRound = 10
	for round := range rounds {
		var tasks []*mesos.TaskInfo
		for i := range perRound {
			tasks = append(tasks, countedTask(c, fmt.Sprint(round, "-", i), fmt.Sprintf("echo %d; exit %d", round, i)))
		}
		f.Launch(tasks...)
		// Each round's crash comes at another point between the order and the upload.
		time.Sleep(time.Duration(round*round%97) * time.Millisecond)
		c.Agents[0].Restart()
		for i, task := range tasks {
			require.Equal(t, fmt.Sprint("Command exited with status ", i), f.WaitEnd(task.GetName()).GetMessage())
		}
	}
	f.WaitAllOffered()
	require.Contains(t, f.Teardown("wait=true"), "stored")
	for n := range rounds * perRound {
		id := fmt.Sprint(n/perRound, "-", n%perRound)
		assertStartedOnce(t, c, id)
		assertOneEnd(t, f, id)
		assert.Equal(t, fmt.Sprintln(n/perRound), string(c.Masters[0].Get("/logs?task="+id)))
	}
}

func TestACrashNeitherLosesNorDoublesALaunch(t *testing.T) {
	t.Parallel()
	checkCrashesDuringLaunches(t, 8)
}

// reboot ends all that a host's restart would, and has the agent read another boot ID from then on.
func reboot(t *testing.T, c *harness.Cluster, agent *harness.Node, keeper int) {
	agent.Kill()
	require.NoError(t, syscall.Kill(keeper, syscall.SIGKILL))
	// With the work dir out of its sight, a cleanup removes only what lives in the kernel and under /run.
	disk := filepath.Join(c.Dir, "disk")
	require.NoError(t, os.Rename(agent.WorkDir, disk))
	mustRunCLI(t, c, "agent", "--cleanup", "--work-dir", agent.WorkDir)
	require.NoError(t, os.Rename(disk, agent.WorkDir))

	bootID := filepath.Join(c.Dir, "boot_id")
	require.NoError(t, os.WriteFile(bootID, []byte("another-boot\n"), 0o644))
	agent.Prepare = func(cmd *exec.Cmd) {
		cmd.Args = append([]string{"sh", "-c", `mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"`, bootID}, cmd.Args...)
		cmd.Path, cmd.SysProcAttr = "/bin/sh", &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
}

func TestAfterARebootTasksAreGoneAndNeverRerun(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t, "it mounts another boot ID, in a namespace of its own")
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, marker, ending := c.Agents[0], harness.NewMarker(t), harness.NewMarker(t)
	id, f, unaware := agent.AgentID().GetValue(), c.Framework(partitionAware), c.Framework()
	gate, open := logGate(t, c, "gate")
	f.Run(countedTask(c, "service", "echo last words; "+marker.Sleep()), countedTask(c, "ended", fmt.Sprintf(": %s; %s; exit 7", ending, gate)))
	unaware.Run(countedTask(c, "other", marker.Sleep()))
	keeper := parentProcess(t, marker.WaitSleepers(2)[0])
	agent.Kill()
	open()
	ending.WaitGone()

	reboot(t, c, agent, keeper)
	require.Empty(t, marker.PIDs())
	agent.Start()
	assert.Equal(t, mesos.TaskStatus_REASON_AGENT_RESTARTED, f.WaitState("service", mesos.TaskState_TASK_GONE).GetReason())
	unaware.WaitState("other", mesos.TaskState_TASK_LOST)
	// The keeper may or may not have written the status down, but none is made up.
	assert.Contains(t, []string{"Command exited with status 7", "The agent's host restarted"}, f.WaitEnd("ended").GetMessage())
	assert.Equal(t, id, agent.AgentID().GetValue())
	f.Launch(harness.Task("next", "true"))
	f.WaitState("next", mesos.TaskState_TASK_FINISHED)
	f.WaitAllOffered()
	assertStartedOnce(t, c, "service", "ended", "other")
	assert.Contains(t, f.Teardown("wait=true"), "stored")
	assert.Equal(t, "last words\n", printedLog(t, c, "service"))
}

// requireNewIdentity starts an agent that has lost its journal, which must stop its old task before it offers anything.
func requireNewIdentity(t *testing.T, c *harness.Cluster, f *harness.Framework, oldID, task string, marker harness.Marker) {
	t.Helper()
	agent := c.Agents[0]
	agent.Start()
	assert.Empty(t, marker.PIDs())
	assert.Contains(t, f.WaitState(task, mesos.TaskState_TASK_GONE).GetMessage(), "wiped")
	assert.NotEqual(t, oldID, agent.AgentID().GetValue())
	assert.Len(t, c.State().Agents, 1)
	f.WaitAllOffered()
	// The new identity's first launch has the key that the old task had.
	f.Launch(harness.Task("next", "echo anew"))
	f.WaitState("next", mesos.TaskState_TASK_FINISHED)
	assert.Equal(t, "anew\n", printedLog(t, c, "next"))
	assertStartedOnce(t, c, task)
	assert.Contains(t, f.Teardown("wait=true"), "abandoned", "the old task's log was never stored")
}

func TestAWipedWorkDirLeavesNoTask(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(*testing.T, *harness.Node, harness.Marker){
		"of a stopped agent": func(_ *testing.T, agent *harness.Node, _ harness.Marker) { agent.Wipe() },
		"of a running agent": func(t *testing.T, agent *harness.Node, marker harness.Marker) {
			require.NoError(t, os.RemoveAll(agent.WorkDir))
			assert.Equal(t, 1, agent.Wait())
			assert.Empty(t, marker.PIDs(), "nobody may ever start this agent again")
			assert.Contains(t, agent.Log(), "the journal was deleted")
			assert.NoDirExists(t, agent.WorkDir)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Agents: 1})
			agent, f, marker := c.Agents[0], c.Framework(partitionAware), harness.NewMarker(t)
			id := agent.AgentID().GetValue()
			f.Run(countedTask(c, "orphan", fmt.Sprintf("echo old; trap '' TERM; (env -i setsid sleep %s &); %s", marker, marker.Sleep())))
			marker.WaitSleepers(2)
			wipe(t, agent, marker)
			// Under another name, only what the host remembers ties the new identity to the old.
			agent.Flags = append(agent.Flags, "--hostname=renamed")
			requireNewIdentity(t, c, f, id, "orphan", marker)
		})
	}
}

func TestADamagedJournalStopsTheAgentAndNoTask(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, f, marker := c.Agents[0], c.Framework(partitionAware), harness.NewMarker(t)
	id, path := agent.AgentID().GetValue(), filepath.Join(agent.WorkDir, "journal.db")
	f.Run(countedTask(c, "service", marker.Sleep()))
	pids, sandbox := marker.WaitSleepers(1), sandboxOf(t, agent, f, "service")
	agent.Kill()
	whole, err := os.ReadFile(path)
	require.NoError(t, err)

	for name, damaged := range map[string][]byte{
		"emptied": {}, "halved": whole[:len(whole)/2], "zeroed": make([]byte, len(whole)),
		"altered": bytes.ReplaceAll(whole, []byte("service"), []byte("servile")),
	} {
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		earlier := len(agent.Log())
		agent.Spawn()
		assert.Equal(t, 1, agent.Wait(), name)
		assert.Regexp(t, "journal.db: the journal is damaged.* --cleanup", agent.Log()[earlier:], name)
		assert.Equal(t, pids, marker.Sleepers(), name)
		left, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(damaged, left), "the %s journal was changed", name)
	}

	mustRunCLI(t, c, "agent", "--work-dir", agent.WorkDir, "--cleanup")
	assert.Empty(t, marker.PIDs())
	requireNewIdentity(t, c, f, id, "service", marker)
	assert.DirExists(t, sandbox)
}

func TestAWorkDirHasOneAgent(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, f, marker := c.Agents[0], c.Framework(), harness.NewMarker(t)
	f.Run(harness.Task("service", marker.Sleep()))
	pids := marker.WaitSleepers(1)
	alias := filepath.Join(c.Dir, "alias")
	require.NoError(t, os.Symlink(agent.WorkDir, alias))

	for _, intruder := range []*harness.Command{
		c.StartCLI("agent", "--work-dir", alias, "--ip", c.NewIP(), "--port", "0"),
		c.StartCLI("agent", "--work-dir", agent.WorkDir, "--cleanup"),
	} {
		result := intruder.Wait()
		assert.Equal(t, 1, result.Code)
		assert.Contains(t, result.Stderr, "another agent is using the work dir")
	}
	assert.Equal(t, pids, marker.Sleepers())
	f.Kill("service")
	f.WaitState("service", mesos.TaskState_TASK_KILLED)
}

func TestChangedResourcesNeedNoWipe(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, f, marker := c.Agents[0], c.Framework(), harness.NewMarker(t)
	task := harness.Task("service", marker.Sleep())
	task.Resources = harness.Resources("cpus:3;mem:64")
	f.Run(task)
	id, pids := agent.AgentID().GetValue(), marker.WaitSleepers(1)
	f.Hold()
	declare := func(text string) {
		agent.Flags = append(agent.Flags, "--resources", text+";disk:100;ports:[]", "--attributes", "rack:new")
		agent.Restart()
	}
	waitOffered := func(text string) {
		t.Helper()
		harness.Eventually(t, "offers of exactly "+text, func() error {
			var offered resources.Set
			for _, offer := range f.Offers() {
				one, err := resources.FromProto(offer.GetResources())
				require.NoError(t, err)
				offered = offered.Add(one)
			}
			if offered != resources.MustParse(text+";disk:100") {
				return fmt.Errorf("they hold %v", offered)
			}
			return nil
		})
	}

	declare("cpus:8;mem:1064")
	waitOffered("cpus:5;mem:1000")
	assert.Equal(t, "new", f.Offers()[0].GetAttributes()[0].GetText().GetValue())
	// That is less than the task has.
	declare("cpus:1;mem:164")
	waitOffered("mem:100")
	assert.Equal(t, id, agent.AgentID().GetValue())
	assert.Equal(t, pids, marker.Sleepers())
	f.Kill("service")
	f.WaitState("service", mesos.TaskState_TASK_KILLED)
	waitOffered("cpus:1;mem:164")
}

func TestOnlyAFencedAgentStopsItsTasksWhenCutOff(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 2})
	c.Agents[0].Flags = append(c.Agents[0].Flags, "--fence-after=5s")
	networks := []*harness.Proxy{c.Agents[0].BehindProxy(), c.Agents[1].BehindProxy()}
	c.Start()
	f, fenced, kept := c.Framework(partitionAware), harness.NewMarker(t), harness.NewMarker(t)
	for i, task := range []*mesos.TaskInfo{stubbornTask("fenced", fenced), stubbornTask("kept", kept)} {
		task.AgentId = c.Agents[i].AgentID()
		f.Run(task)
	}
	fenced.WaitSleepers(1)
	pids := kept.WaitSleepers(1)

	for _, network := range networks {
		network.Stall()
	}
	fenced.WaitGone()
	assert.Equal(t, pids, kept.Sleepers())
	for _, network := range networks {
		network.Heal()
	}
	assert.Contains(t, f.WaitState("fenced", mesos.TaskState_TASK_GONE).GetMessage(), "--fence-after")
	next := harness.Task("next", "true")
	next.AgentId = c.Agents[0].AgentID()
	f.Launch(next)
	f.WaitState("next", mesos.TaskState_TASK_FINISHED)
	assert.Equal(t, pids, kept.Sleepers())
}

func TestAnAgentMovesToAnotherClusterOnlyWhenTold(t *testing.T) {
	t.Parallel()
	home := harness.Start(t, harness.Options{Agents: 1})
	other := harness.Start(t, harness.Options{MasterFlags: []string{"--hard-stop-grace=0"}})
	agent, f, marker := home.Agents[0], home.Framework(), harness.NewMarker(t)
	f.Run(harness.Task("service", marker.Sleep()))
	pids := marker.WaitSleepers(1)

	agent.Peers = other.MasterAddresses()
	agent.Restart()
	agent.WaitLog("reeve agent --work-dir " + agent.WorkDir + " --cleanup")
	assert.Empty(t, other.State().Agents)

	// With both clusters in reach, it serves its own.
	agent.Peers = append(agent.Peers, home.MasterAddresses()...)
	agent.Restart()
	f.Launch(harness.Task("at-home", "true"))
	f.WaitState("at-home", mesos.TaskState_TASK_FINISHED)
	assert.Equal(t, pids, marker.Sleepers())

	agent.Stop()
	mustRunCLI(t, home, "agent", "--work-dir", agent.WorkDir, "--cleanup")
	assert.Empty(t, marker.PIDs())
	agent.Peers = other.MasterAddresses()
	agent.Start()
	assert.Equal(t, "moved\n", mustRunCLI(t, other, "run", "--", "echo", "moved"))
}

func TestAKillRightBehindItsLaunchLeavesNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:20;mem:4096;disk:10000"})
	f, marker := c.Framework(), harness.NewMarker(t)
	const count = 100
	f.Hold()
	for i := range count {
		task := harness.Task(fmt.Sprint(i), marker.Sleep())
		offers := f.TakeOffers(nil, task.Resources...)
		task.AgentId = offers[0].GetAgentId()
		f.Accept(offers, client.Launch(task))
		f.Kill(fmt.Sprint(i))
	}
	for i := range count {
		f.WaitState(fmt.Sprint(i), mesos.TaskState_TASK_KILLED)
	}
	assert.Empty(t, marker.PIDs())
	f.WaitAllOffered()
	assert.Empty(t, marker.PIDs())
	for i := range count {
		assertOneEnd(t, f, fmt.Sprint(i))
	}
}

func TestAnAgentThatWasMarkedGoneStopsEverythingWhenItReturns(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	agent, f, marker := c.Agents[0], c.Framework(partitionAware), harness.NewMarker(t)
	id := agent.AgentID().GetValue()
	f.Run(stubbornTask("service", marker))
	marker.WaitSleepers(1)
	agent.Kill()
	answer := c.Leader().HTTP(http.MethodPost, "/api/v1", http.Header{"Content-Type": {"application/json"}},
		fmt.Sprintf(`{"type":"MARK_AGENT_GONE","mark_agent_gone":{"agent_id":{"value":%q}}}`, id))
	require.Equal(t, http.StatusOK, answer.Code, answer.Body)
	f.WaitState("service", mesos.TaskState_TASK_GONE_BY_OPERATOR)

	agent.Spawn()
	assert.Equal(t, 1, agent.Wait())
	assert.Contains(t, agent.Log(), "marked gone")
	assert.Empty(t, marker.PIDs())
	agent.Start()
	assert.NotEqual(t, id, agent.AgentID().GetValue())
	f.WaitAllOffered()
}
