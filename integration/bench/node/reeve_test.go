//go:build bench

package node

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

// frameworkLife fails a job that hangs, so that the rest is still measured and printed.
const frameworkLife = 3 * time.Minute

// taskSize asks for disk, so that all three limits are watched.
var taskSize = harness.Resources("cpus:0.1;mem:32;disk:100")

type reeve struct {
	*harness.Cluster
	t      *testing.T
	leader *harness.Node
	codec  codec.Codec
	// scheduler is the framework of the next job. It has subscribed, and holds no offer.
	scheduler *client.Scheduler
	launched  int
}

func startReeve(t *testing.T) *reeve {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Resources: "cpus:10000;mem:1000000;disk:1000000"})
	r := &reeve{Cluster: c, t: t, leader: c.Leader(), codec: codec.JSON}
	r.subscribe()
	return r
}

func (r *reeve) subscribe() {
	var err error
	toLeader := r.NewClient(client.Config{Masters: []string{r.leader.Address}, Codec: r.codec})
	life, end := context.WithTimeout(r.t.Context(), frameworkLife)
	r.t.Cleanup(end)
	r.scheduler, err = toLeader.NewScheduler(life, client.SchedulerConfig{
		Framework: &mesos.FrameworkInfo{User: new(""), Name: new("bench")}, SuppressedRoles: []string{"*"},
	})
	require.NoError(r.t, err)
}

func (r *reeve) next() *schedulerpb.Event {
	event, err := r.scheduler.Next()
	require.NoError(r.t, err)
	return event
}

func (r *reeve) task(argv ...string) *mesos.TaskInfo {
	r.launched++
	id := fmt.Sprint("task-", r.launched)
	return &mesos.TaskInfo{
		Name: &id, TaskId: &mesos.TaskID{Value: &id}, Resources: taskSize, Command: &mesos.CommandInfo{Shell: new(false), Value: &argv[0], Arguments: argv},
	}
}

func (r *reeve) launch(count int, argv ...string) job {
	return r.launchAdjusted(count, func(*mesos.TaskInfo) {}, argv...)
}

func (r *reeve) launchAdjusted(count int, adjust func(*mesos.TaskInfo), argv ...string) *reeveJob {
	return r.accept(func() (operations []*mesos.Offer_Operation, tasks []*mesos.TaskInfo) {
		for i := range count {
			tasks = append(tasks, r.task(argv...))
			adjust(tasks[i])
		}
		return []*mesos.Offer_Operation{client.Launch(tasks...)}, tasks
	})
}

// accept asks for an offer first, so that allocation is timed too.
func (r *reeve) accept(build func() ([]*mesos.Offer_Operation, []*mesos.TaskInfo)) *reeveJob {
	require.NoError(r.t, r.scheduler.Call(r.t.Context(), client.Revive()))
	var offers []*mesos.Offer
	for len(offers) == 0 {
		offers = r.next().GetOffers().GetOffers()
	}
	operations, tasks := build()
	ids := map[string]bool{}
	for _, task := range tasks {
		task.AgentId, ids[task.TaskId.GetValue()] = offers[0].AgentId, true
	}
	require.NoError(r.t, r.scheduler.Call(r.t.Context(), client.Suppress()))
	require.NoError(r.t, r.scheduler.Call(r.t.Context(), client.Accept(offers[0], 0, operations...)))
	return &reeveJob{r, ids}
}

type reeveJob struct {
	*reeve
	ids map[string]bool
}

func (j *reeveJob) await(reached func(*mesos.TaskStatus) bool) {
	for seen := map[string]bool{}; len(seen) < len(j.ids); {
		switch status := j.next().GetUpdate().GetStatus(); {
		case !j.ids[status.GetTaskId().GetValue()]:
		case reached(status):
			seen[status.TaskId.GetValue()] = true
		case status.GetState().Terminal():
			require.Fail(j.t, "a task ended", "%v", status)
		}
	}
}

func (j *reeveJob) awaitRunning() {
	j.await(func(s *mesos.TaskStatus) bool { return s.GetState() == mesos.TaskState_TASK_RUNNING })
}

func (j *reeveJob) awaitFinished() {
	j.await(func(s *mesos.TaskStatus) bool { return s.GetState() == mesos.TaskState_TASK_FINISHED })
}

func (j *reeveJob) stop() {
	answer := j.leader.PostForm("/master/teardown", "wait=true&frameworkId="+j.scheduler.FrameworkID().GetValue())
	var teardown struct{ Logs string }
	require.NoError(j.t, json.Unmarshal([]byte(answer.Body), &teardown), answer.Body)
	require.Equal(j.t, "stored", teardown.Logs, answer.Body)
	j.scheduler.Close()
	j.subscribe()
}

func (r *reeve) agentPIDs() []int {
	pids := []int{r.Agents[0].PID()}
	_, system := processes(r.t)
	for _, p := range system {
		if args, _ := p.CmdLine(); slices.Contains(args, "keeper") {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (r *reeve) terms() (count int) {
	for _, master := range r.Masters {
		count += strings.Count(master.Log(), ": leading: ")
	}
	return count
}

func (r *reeve) aimAtLeader() (int, func() bool, func()) {
	lost := r.Leader()
	survivors := slices.DeleteFunc(slices.Clone(r.Masters), func(n *harness.Node) bool { return n == lost })
	var attempts atomic.Int64
	write := func() bool {
		request := client.Request{Method: http.MethodPut, Path: "/weights", Body: []byte(`[{"role": "bench", "weight": 2}]`)}
		_, err := survivors[attempts.Add(1)%2].Client.Read(r.t.Context(), request)
		return err == nil
	}
	return lost.PID(), write, func() {
		lost.Restart()
		time.Sleep(catchUpTime)
	}
}
