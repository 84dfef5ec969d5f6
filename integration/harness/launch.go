package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// Task returns a shell task with 0.1 cpus and 32 MB. Set its AgentId to choose where Launch puts it.
func Task(id, command string) *mesos.TaskInfo {
	return &mesos.TaskInfo{
		Name: &id, TaskId: &mesos.TaskID{Value: &id}, Resources: Resources("cpus:0.1;mem:32"), Command: &mesos.CommandInfo{Value: &command},
	}
}

// Resources takes the syntax of --resources.
func Resources(text string) []*mesos.Resource {
	return resources.MustParse(text).Proto(resources.Format{})
}

// Fits reports whether an offer has the task's resources. Any goroutine may call it.
func Fits(t testing.TB, task *mesos.TaskInfo, offer *mesos.Offer) bool {
	offered, offerErr := resources.FromProto(offer.GetResources())
	needed, taskErr := resources.FromProto(task.GetResources())
	return assert.NoError(t, errors.Join(offerErr, taskErr)) && offered.Contains(needed)
}

// Hold makes the framework take offers and keep them.
func (f *Framework) Hold() {
	f.t.Helper()
	f.steer(true)
}

// Release declines the offers that are held, and suppresses more.
func (f *Framework) Release() {
	f.t.Helper()
	f.steer(false)
}

// steer reports whether it changed anything.
func (f *Framework) steer(hold bool) bool {
	f.t.Helper()
	f.steering.Lock()
	defer f.steering.Unlock()
	f.mutex.Lock()
	changed := f.holding != hold
	f.holding = hold
	f.mutex.Unlock()
	switch {
	case changed && hold:
		f.Call(client.Revive())
	case changed:
		f.Call(client.Suppress())
		require.NoError(f.t, f.declineAll(Context(f.t)))
	}
	return changed
}

func (f *Framework) declineAll(ctx context.Context) error {
	f.mutex.Lock()
	held := f.offers
	f.offers = nil
	f.mutex.Unlock()
	if len(held) == 0 {
		return nil
	}
	return f.Scheduler.Call(ctx, client.Decline(0, held...))
}

// Offers returns the offers that are held.
func (f *Framework) Offers() []*mesos.Offer {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.offers)
}

// TakeOffers is Hold, then a wait until one agent's offers for one role add up
// to need. The agent may be nil. The caller must answer the offers.
func (f *Framework) TakeOffers(agent *mesos.AgentID, need ...*mesos.Resource) []*mesos.Offer {
	f.t.Helper()
	wanted, err := resources.FromProto(need)
	require.NoError(f.t, err)
	f.Hold()
	var taken []*mesos.Offer
	f.eventually(fmt.Sprint("an offer of ", wanted), func() error {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		for _, first := range f.offers {
			if agent != nil && agent.GetValue() != first.GetAgentId().GetValue() {
				continue
			}
			alike := func(o *mesos.Offer) bool {
				return o.GetAgentId().GetValue() == first.GetAgentId().GetValue() && o.GetAllocationInfo().GetRole() == first.GetAllocationInfo().GetRole()
			}
			taken = slices.DeleteFunc(slices.Clone(f.offers), func(o *mesos.Offer) bool { return !alike(o) })
			if f.sum(taken).Contains(wanted) {
				f.offers = slices.DeleteFunc(f.offers, alike)
				return nil
			}
		}
		return fmt.Errorf("%d offers hold %v", len(f.offers), f.sum(f.offers))
	})
	return taken
}

func (f *Framework) sum(offers []*mesos.Offer) resources.Set {
	var sum resources.Set
	for _, offer := range offers {
		offered, err := resources.FromProto(offer.GetResources())
		require.NoError(f.t, err)
		sum = sum.Add(offered)
	}
	return sum
}

// WaitAllOffered waits until the whole of every agent is on offer, so that nothing is booked on any.
func (f *Framework) WaitAllOffered() {
	f.t.Helper()
	changed := f.steer(true)
	for _, agent := range f.cluster.Agents {
		id := agent.AgentID().GetValue()
		f.eventually("all of "+agent.Name, func() error {
			offered := f.sum(slices.DeleteFunc(f.Offers(), func(o *mesos.Offer) bool { return o.GetAgentId().GetValue() != id }))
			if offered != resources.MustParse(agent.Resources()) {
				return fmt.Errorf("the offers hold %v", offered)
			}
			return nil
		})
	}
	f.steer(!changed)
}

// Accept applies operations to offers, with no filter on what is left.
func (f *Framework) Accept(offers []*mesos.Offer, operations ...*mesos.Offer_Operation) {
	f.t.Helper()
	call := client.Accept(offers[0], 0, operations...)
	for _, offer := range offers[1:] {
		call.Accept.OfferIds = append(call.Accept.OfferIds, offer.GetId())
	}
	f.Call(call)
}

// Launch puts tasks on one agent, in one ACCEPT, and sets their AgentId. It returns once that is answered.
func (f *Framework) Launch(tasks ...*mesos.TaskInfo) {
	f.t.Helper()
	f.place(client.Launch(tasks...), nil, tasks)
}

// LaunchGroup is Launch for a task group. Its DEFAULT executor has 0.1 cpus, 32 MB and 32 MB of disk, unless adjusted.
func (f *Framework) LaunchGroup(executorID string, tasks []*mesos.TaskInfo, adjust ...func(*mesos.ExecutorInfo)) {
	f.t.Helper()
	executor := &mesos.ExecutorInfo{
		Type: mesos.ExecutorInfo_DEFAULT.Enum(), ExecutorId: &mesos.ExecutorID{Value: &executorID},
		FrameworkId: f.Scheduler.FrameworkID(), Resources: Resources("cpus:0.1;mem:32;disk:32"),
	}
	for _, change := range adjust {
		change(executor)
	}
	f.place(client.LaunchGroup(executor, tasks...), executor, tasks)
}

func (f *Framework) place(operation *mesos.Offer_Operation, executor *mesos.ExecutorInfo, tasks []*mesos.TaskInfo) {
	f.t.Helper()
	need := slices.Concat(executor.GetResources(), tasks[0].GetExecutor().GetResources())
	for _, task := range tasks {
		need = append(need, task.GetResources()...)
	}
	changed := f.steer(true)
	offers := f.TakeOffers(tasks[0].GetAgentId(), need...)
	for _, task := range tasks {
		task.AgentId = offers[0].GetAgentId()
	}
	// The ACCEPT comes last, so that a test can act right behind it.
	f.steer(!changed)
	f.Accept(offers, operation)
}

// Run is Launch, then a wait until each task has been reported running.
func (f *Framework) Run(tasks ...*mesos.TaskInfo) {
	f.t.Helper()
	f.Launch(tasks...)
	for _, task := range tasks {
		f.WaitState(task.GetTaskId().GetValue(), mesos.TaskState_TASK_RUNNING)
	}
}
