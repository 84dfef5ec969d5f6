package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func TestGroupEndsWithAFailedOrKilledTaskOnly(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, marker, gate := c.Framework(), harness.NewMarker(t), filepath.Join(c.Dir, "gate")
	f.LaunchGroup("failing", []*mesos.TaskInfo{
		harness.Task("finishes", "sleep "+marker.String()+" & true"),
		harness.Task("fails", fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done; exit 3", gate)),
		harness.Task("beside-failed", marker.Sleep()),
	})
	f.LaunchGroup("killing", []*mesos.TaskInfo{harness.Task("killed", marker.Sleep()), harness.Task("beside-killed", marker.Sleep())})
	f.WaitState("finishes", mesos.TaskState_TASK_FINISHED)
	cgroups := harness.Cgroups(t, marker.WaitSleepers(3)...)

	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	assert.Contains(t, f.WaitState("fails", mesos.TaskState_TASK_FAILED).GetMessage(), "status 3")
	assert.Contains(t, f.WaitState("beside-failed", mesos.TaskState_TASK_KILLED).GetMessage(), "fails")
	marker.WaitSleepers(2)

	f.Kill("killed")
	f.WaitState("killed", mesos.TaskState_TASK_KILLED)
	assert.Regexp(t, `because .*killed`, f.WaitState("beside-killed", mesos.TaskState_TASK_KILLED).GetMessage())
	assert.Empty(t, marker.PIDs())
	harness.WaitRemoved(t, cgroups...)
	f.WaitAllOffered()
}

func TestGroupStartsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, ran := c.Framework(), filepath.Join(c.Dir, "ran")
	stranger := harness.Task("stranger", "true")
	stranger.Command.User = new("no-such-user")
	unfetchable := harness.Task("unfetchable", "true")
	unfetchable.Command.Uris = []*mesos.CommandInfo_URI{{Value: new("file://" + c.Dir + "/missing")}}
	spoilers := []*mesos.TaskInfo{harness.Task("bad/id", "true"), unfetchable}
	if os.Geteuid() == 0 { // a rootless agent runs everything as itself
		spoilers = append(spoilers, stranger)
	}
	for i, spoiler := range spoilers {
		id := fmt.Sprint("sound", i)
		f.LaunchGroup(id, []*mesos.TaskInfo{harness.Task(id, "echo >"+ran), spoiler})
		assert.NotEqual(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd(spoiler.TaskId.GetValue()).GetState())
		assert.NotEqual(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd(id).GetState())
	}
	f.WaitAllOffered()
	assert.NoFileExists(t, ran)
}

func TestGroupSharesItsLimitsButNotItsSandboxes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, done := c.Framework(), filepath.Join(c.Dir, "done")
	f.LaunchGroup("group", []*mesos.TaskInfo{
		sizedTask("borrower", smallTask, overrunDisk+" && dd if=/dev/zero of=/dev/null bs=100M count=1 && echo >"+done),
		sizedTask("lender", "cpus:0.1;mem:200;disk:100", fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done; [ ! -e out.dat -a -e ../borrower/out.dat ]", done)),
	})
	f.WaitState("borrower", mesos.TaskState_TASK_FINISHED)
	f.WaitState("lender", mesos.TaskState_TASK_FINISHED)
}

func TestATeardownCountsAGroupsTasksAndNotItsExecutor(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	f.LaunchGroup("pod", []*mesos.TaskInfo{harness.Task("only", harness.NewMarker(t).Sleep())})
	f.WaitState("only", mesos.TaskState_TASK_RUNNING)
	c.Agents[0].Pause()
	answer := c.Leader().PostForm("/master/teardown", "frameworkId="+f.Scheduler.FrameworkID().GetValue())
	assert.Contains(t, answer.Body, "tasks: 1)")
}
