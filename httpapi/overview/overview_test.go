package overview

import (
	"encoding/json"
	"fmt"
	"net/url"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// cluster builds a real state: agents n0 and n1, and the frameworks of ann and bob.
type cluster struct {
	View
	t    require.TestingT
	apps map[string]string
}

func newCluster(t require.TestingT) *cluster {
	c := &cluster{View{State: fsm.New(), ConnectedAgents: map[string]bool{"n0": true, "n1": true}}, t, map[string]string{}}
	c.apply(&fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: "c"}}})
	for id := range c.ConnectedAgents {
		info := &mesos.AgentInfo{Id: &mesos.AgentID{Value: &id}, Hostname: new("host-" + id), Resources: resources.MustParse("cpus:1000000").Proto(resources.Format{})}
		c.apply(&fsmpb.Command{Kind: &fsmpb.Command_RegisterNode{RegisterNode: &fsmpb.RegisterNode{Register: &link.Register{Info: info, Address: id + ":5051", WorkDir: id}}}})
	}
	for _, owner := range []string{"ann", "bob"} {
		info := &mesos.FrameworkInfo{User: new(""), Name: new("of " + owner), Principal: &owner}
		c.apply(&fsmpb.Command{Kind: &fsmpb.Command_PutApp{PutApp: &fsmpb.PutApp{Info: info}}})
	}
	for app := range c.State.Apps() {
		c.apps[app.Info.GetPrincipal()] = app.ID
	}
	return c
}

func (c *cluster) apply(command *fsmpb.Command) {
	entry := &fsmpb.Entry{Wall: int64(c.State.Wall) + 1, Commands: []*fsmpb.Command{command}}
	require.NoError(c.t, c.State.Apply(entry).Results[0].Err)
}

func (c *cluster) launch(owner, node string, ids ...string) {
	accept := &fsmpb.Accept{App: c.apps[owner], Node: node, Role: "*", Offered: c.State.Node(node).Free().Encode()}
	for _, id := range ids {
		task := &fsmpb.PackedUnit{Id: id, Name: "Job " + id, Resources: resources.NewScalar("cpus", 1000).Encode()}
		accept.Steps = append(accept.Steps, &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Launch{Launch: &fsmpb.Launch{Tasks: []*fsmpb.PackedUnit{task}}}})
	}
	c.apply(&fsmpb.Command{Kind: &fsmpb.Command_Accept{Accept: accept}})
}

func (c *cluster) fail(owner, id string) {
	task, updateID := c.State.Task(c.apps[owner], id), uuid.New()
	update := (&link.Update{Key: task.Key.Proto(), Number: 1, PeakMemoryBytes: 4096, CpuNanos: 5e8, Status: &mesos.TaskStatus{
		State: mesos.TaskState_TASK_FAILED.Enum(), Reason: mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY.Enum(),
		Message: new("too much"), Uuid: updateID[:], Timestamp: new(1e300),
	}}).Pack()
	c.apply(&fsmpb.Command{Kind: &fsmpb.Command_Report{Report: &fsmpb.Report{Node: task.Node, Updates: []*link.PackedUpdate{update}}}})
}

func (c *cluster) ask(caller access.Principal, parameters string) report.Status {
	values, err := url.ParseQuery(parameters)
	require.NoError(c.t, err)
	query, err := report.ParseStatusQuery(values)
	require.NoError(c.t, err)
	return Status(c.View, query, caller)
}

func taskIDs(status report.Status) []string {
	return describeAll(status.Tasks, func(task report.TaskStatus) string { return task.ID })
}

func TestFiltersAndOwnership(t *testing.T) {
	c := newCluster(t)
	c.launch("ann", "n0", "a1")
	c.launch("bob", "n1", "b1")
	c.launch("ann", "n1", "a2")
	c.fail("ann", "a2")
	for parameters, want := range map[string][]string{
		"":                           {"b1", "a1", "a2"},
		"state=failed":               {"a2"},
		"framework=of ann":           {"a1", "a2"},
		"framework=" + c.apps["bob"]: {"b1"},
		"agent=host-n1":              {"b1", "a2"},
		"search=jOB+A":               {"a1", "a2"},
		"limit=1&offset=1":           {"a1"},
		"offset=9":                   {},
		"task=a2":                    {"a2"},
		"task=a":                     {},
		"run=" + runOf(c.State.Task(c.apps["ann"], "a1")): {"a1"},
		"show=agents,hard-stops":                          {},
	} {
		assert.Equal(t, want, taskIDs(c.ask(access.Local(), parameters)), parameters)
	}

	c.Lingering.HardStops = []report.HardStop{{FrameworkID: c.apps["bob"]}, {FrameworkID: "pruned"}}
	status := c.ask(access.Principal{Name: "ann"}, "state=failed")
	assert.Equal(t, map[string]int{"TASK_STAGING": 1, "TASK_FAILED": 1}, status.TaskStates)
	assert.Empty(t, status.HardStops)
	require.Len(t, status.Frameworks, 1)
	assert.Equal(t, resources.Quantities{"cpus": 1000}, status.Frameworks[0].Used)
	ended := status.Tasks[0]
	assert.Equal(t, "REASON_CONTAINER_LIMITATION_MEMORY too much 4096 0.5", fmt.Sprintf("%s %s %d %g", ended.Reason, ended.Message, ended.PeakMemoryBytes, ended.CPUSeconds))
	_, err := json.Marshal(status)
	assert.NoError(t, err, "an executor's wild timestamp must not break the answer")
}

func TestAnUnreachableAgentComesFirstWithItsTasksUnreachable(t *testing.T) {
	c := newCluster(t)
	c.launch("ann", "n1", "a1")
	c.apply(&fsmpb.Command{Kind: &fsmpb.Command_MarkUnreachable{MarkUnreachable: &fsmpb.MarkUnreachable{Node: "n1"}}})
	delete(c.ConnectedAgents, "n1")
	status := c.ask(access.Local(), "state=unreachable")
	assert.Equal(t, []string{"a1"}, taskIDs(status))
	assert.Equal(t, "n1 unreachable", status.Agents[0].ID+" "+status.Agents[0].State)
	assert.Equal(t, status.Agents[1].Total, status.Total)
}

func TestPagesAddUpToTheWholeList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		numbers := rapid.SliceOfNDistinct(rapid.IntRange(0, 999), 0, 40, rapid.ID).Draw(t, "tasks")
		count := len(numbers)
		for i, n := range numbers {
			owner, id := rapid.SampledFrom([]string{"ann", "bob"}).Draw(t, "owner"), fmt.Sprint("t", n)
			c.launch(owner, fmt.Sprint("n", i%2), id)
			if rapid.Bool().Draw(t, "ends") {
				c.fail(owner, id)
			}
		}
		whole, paged := taskIDs(c.ask(access.Local(), "")), []string{}
		require.Len(t, whole, count)
		for limit := rapid.IntRange(1, 7).Draw(t, "limit"); len(paged) < count; {
			status := c.ask(access.Local(), fmt.Sprintf("limit=%d&offset=%d", limit, len(paged)))
			require.Equal(t, count, status.Matched[report.Tasks])
			require.NotEmpty(t, status.Tasks)
			paged = append(paged, taskIDs(status)...)
		}
		require.Equal(t, whole, paged)
	})
}

func BenchmarkStatusOf100kTasks(b *testing.B) {
	c := newCluster(b)
	for batch := range 1000 {
		var ids []string
		for i := range 100 {
			ids = append(ids, fmt.Sprintf("task-%06d", batch*100+i))
		}
		c.launch("ann", "n0", ids...)
	}
	for _, parameters := range []string{"limit=100", "show=tasks&search=0777", "show=tasks&offset=99000"} {
		b.Run(parameters, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.ask(access.Local(), parameters)
			}
		})
	}
}
