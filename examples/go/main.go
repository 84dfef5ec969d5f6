// This scheduler runs copies of a shell command, through changes of leader.
//
//	go run ./examples/go 127.0.0.1:5050 3 'echo hello'
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
)

// refusal is how long what an answer leaves of an offer is not offered again.
const refusal = 5 * time.Second

var need = resources.MustParse("cpus:0.1;mem:32")

type job struct {
	command  string
	waiting  []string
	launched map[string]bool
	failed   bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: go run ./examples/go HOST:PORT[,HOST:PORT...] COUNT COMMAND")
	}
	count, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	j := &job{command: os.Args[3], launched: map[string]bool{}}
	for i := range count {
		j.waiting = append(j.waiting, fmt.Sprint("task-", i))
	}
	if err := j.run(context.Background(), strings.Split(os.Args[1], ",")); err != nil {
		log.Fatal(err)
	}
}

func (j *job) run(ctx context.Context, masters []string) error {
	cluster, err := client.New(client.Config{Masters: masters, Patience: time.Minute})
	if err != nil {
		return err
	}
	// The Scheduler resubscribes, repeats calls and acknowledges updates.
	scheduler, err := cluster.NewScheduler(ctx, client.SchedulerConfig{Framework: &mesos.FrameworkInfo{
		Name: new("go"), User: new(""),
		Capabilities: []*mesos.FrameworkInfo_Capability{{Type: mesos.FrameworkInfo_Capability_PARTITION_AWARE.Enum()}},
	}})
	if err != nil {
		return err
	}
	defer scheduler.Close()
	for len(j.waiting)+len(j.launched) > 0 {
		event, err := scheduler.Next()
		if err != nil {
			return err
		}
		calls, err := j.handle(event)
		if err != nil {
			return err
		}
		for _, call := range calls {
			if err := scheduler.Call(ctx, call); err != nil {
				return err
			}
		}
	}
	if err := scheduler.Call(ctx, &schedulerpb.Call{Type: schedulerpb.Call_TEARDOWN.Enum()}); err != nil {
		return err
	}
	if j.failed {
		return errors.New("not every task finished")
	}
	return nil
}

func (j *job) handle(event *schedulerpb.Event) (calls []*schedulerpb.Call, err error) {
	switch event.GetType() {
	case schedulerpb.Event_SUBSCRIBED:
		calls = append(calls, client.Reconcile(slices.Collect(maps.Keys(j.launched))...))
	case schedulerpb.Event_OFFERS:
		for _, offer := range event.GetOffers().GetOffers() {
			free, err := resources.FromProto(offer.GetResources())
			if err != nil {
				return nil, err
			}
			calls = append(calls, j.answer(offer, free))
		}
	case schedulerpb.Event_UPDATE:
		j.update(event.GetUpdate().GetStatus())
	default:
	}
	return calls, nil
}

func (j *job) answer(offer *mesos.Offer, free resources.Set) *schedulerpb.Call {
	var tasks []*mesos.TaskInfo
	for ; len(j.waiting) > 0 && free.Contains(need); free = free.Sub(need) {
		id := j.waiting[0]
		j.waiting, j.launched[id] = j.waiting[1:], true
		tasks = append(tasks, &mesos.TaskInfo{
			Name: &id, TaskId: &mesos.TaskID{Value: &id}, AgentId: offer.GetAgentId(),
			Resources: need.Proto(resources.Format{}), Command: &mesos.CommandInfo{Value: &j.command},
		})
	}
	if len(tasks) == 0 {
		return client.Decline(refusal, offer)
	}
	return client.Accept(offer, refusal, client.Launch(tasks...))
}

func (j *job) update(status *mesos.TaskStatus) {
	id, state := status.GetTaskId().GetValue(), status.GetState()
	switch {
	case !j.launched[id]:
		// An update can arrive more than once.
	case state == mesos.TaskState_TASK_DROPPED, state == mesos.TaskState_TASK_UNKNOWN:
		// It never started.
		delete(j.launched, id)
		j.waiting = append(j.waiting, id)
	case state.Terminal():
		delete(j.launched, id)
		j.failed = j.failed || state != mesos.TaskState_TASK_FINISHED
		fmt.Println(id, state, status.GetMessage())
	}
}
