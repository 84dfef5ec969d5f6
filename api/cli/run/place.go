package run

import (
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

var refined = resources.Format{Refined: true}

// placement is one copy's share of an offer.
type placement struct {
	// shares matches Job.needs, and the first has the ports.
	shares []resources.Set
	// ports matches Job.ports, with every host port chosen.
	ports []port
}

func portSet(number uint32) resources.Set {
	return resources.MustParse(fmt.Sprintf("ports:[%d-%d]", number, number))
}

func (j *Job) fixedPorts() resources.Set {
	var set resources.Set
	for _, p := range j.ports {
		if p.host != 0 {
			set = set.Add(portSet(p.host))
		}
	}
	return set
}

// place finds room for one copy, and returns what is then left of free.
func (j *Job) place(free resources.Set) (placed placement, left resources.Set, fits bool) {
	for i, need := range j.needs {
		if i == 0 {
			need = need.Add(j.fixedPorts())
		}
		share, fits := take(free, need)
		if !fits {
			return placed, left, false
		}
		placed.shares, free = append(placed.shares, share), free.Sub(share)
	}
	for _, p := range j.ports {
		if p.host == 0 {
			ranges := free.Ranges("ports")
			if len(ranges) == 0 {
				return placed, left, false
			}
			p.host = uint32(ranges[0].Begin)
			share, _ := take(free, portSet(p.host))
			placed.shares[0], free = placed.shares[0].Add(share), free.Sub(share)
		}
		placed.ports = append(placed.ports, p)
	}
	return placed, free, true
}

// take finds need in free. What need leaves unreserved comes first from the
// role's reservations, which nobody else could use.
func take(free, need resources.Set) (resources.Set, bool) {
	missing := need.Unreserved()
	taken := need.Sub(missing)
	for _, reserved := range free.Sub(free.Unreserved()).Sub(taken).Proto(refined) {
		if reserved.Disk != nil {
			continue
		}
		reservations := reserved.Reservations
		part := withReservations(nil, reserved).Intersect(missing)
		taken, missing = taken.Add(withReservations(reservations, part.Proto(refined)...)), missing.Sub(part)
	}
	taken = taken.Add(missing)
	return taken, free.Contains(taken)
}

// withReservations takes over messages that a Set made, which stay valid under reservations that one made.
func withReservations(reservations []*mesos.Resource_ReservationInfo, list ...*mesos.Resource) resources.Set {
	for _, resource := range list {
		resource.Reservations = reservations
	}
	set, _ := resources.FromProto(list)
	return set
}

// numbered gives a copy its own ID or name.
func (j *Job) numbered(text string, index int) string {
	if j.options.Count == 1 {
		return text
	}
	return text + "-" + strconv.Itoa(index)
}

// operation returns the launch of one copy on an offer's agent.
func (j *Job) operation(index int, placed placement, offer *mesos.Offer) *mesos.Offer_Operation {
	format := resources.FormatFor(j.framework, offer.GetAllocationInfo().GetRole())
	var variables []*mesos.Environment_Variable
	if j.options.Count > 1 {
		variables = append(variables, variable("REEVE_TASK_INDEX", strconv.Itoa(index)))
	}
	for i, p := range placed.ports {
		variables = append(variables, variable("PORT"+strconv.Itoa(i), strconv.Itoa(int(p.host))))
	}
	tasks := slices.Clone(j.tasks)
	for i := range tasks {
		task := proto.CloneOf(tasks[i])
		task.TaskId.Value, task.Name = new(j.numbered(task.TaskId.GetValue(), index)), new(j.numbered(task.GetName(), index))
		task.AgentId, task.Resources = offer.GetAgentId(), placed.shares[i].Proto(format)
		setVariables(commandOf(task), variables...)
		tasks[i] = task
	}
	executor := tasks[0].Executor
	if j.isGroup() {
		executor = proto.CloneOf(j.executor)
	}
	if executor != nil {
		executor.ExecutorId.Value = new(j.numbered(executor.ExecutorId.GetValue(), index))
		executor.FrameworkId, executor.Resources = offer.GetFrameworkId(), placed.shares[len(tasks)].Proto(format)
	}
	for _, p := range placed.ports {
		if p.container != 0 {
			network := containerOf(tasks[0], executor).NetworkInfos[0]
			network.PortMappings = append(network.PortMappings, &mesos.NetworkInfo_PortMapping{HostPort: &p.host, ContainerPort: &p.container, Protocol: &p.protocol})
		}
	}
	if j.isGroup() {
		return client.LaunchGroup(executor, tasks...)
	}
	return client.Launch(tasks...)
}
