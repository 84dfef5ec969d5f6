package bench

import (
	"fmt"
	"strings"

	"github.com/reeve/reeve/api/cli/bench/simulated"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// UpdatesPerTask is how many updates a task makes until it runs: TASK_STARTING and TASK_RUNNING.
const UpdatesPerTask = 2

// taskMaker makes tasks of one size.
type taskMaker struct {
	resources []*mesos.Resource
	padding   string
}

var sampleAgent = &mesos.AgentID{Value: new(strings.Repeat("0", 36))}

// minTaskBytes is the size of a task with no padding.
func minTaskBytes() int { return newTaskMaker(newRunName(), 0).task(0, sampleAgent).SizeVT() }

// newTaskMaker pads the command so that a TaskInfo has about size bytes as protobuf.
func newTaskMaker(run string, size int) taskMaker {
	maker := taskMaker{resources: simulated.Resources(run, "cpus:0.001", "mem:4").Proto(resources.Format{AllocationRole: run})}
	// Twice, since the padding lengthens its own length fields.
	for range 2 {
		maker.padding = strings.Repeat("x", max(0, len(maker.padding)+size-maker.task(0, sampleAgent).SizeVT()))
	}
	return maker
}

// task gives every task its own ID, name and command, so that the masters can share nothing that they could not in real use.
func (m taskMaker) task(serial uint64, agent *mesos.AgentID) *mesos.TaskInfo {
	// Multiplying by an odd number scatters the IDs, as random ones would be, and repeats none.
	id := fmt.Sprintf("task-%016x", serial*0x9e3779b97f4a7c15)
	return &mesos.TaskInfo{
		Name: new("name of " + id[5:]), TaskId: &mesos.TaskID{Value: &id}, AgentId: agent, Resources: m.resources,
		Command: &mesos.CommandInfo{Value: new("true " + id + " " + m.padding)},
	}
}
