package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

// unforgiving makes masters carry out at once any stop that they wrongly decide on.
var unforgiving = []string{"--hard-stop-grace", "0"}

// launchLoad is a framework that launches short tasks until it is stopped. Each
// task appends its ID to a file, which shows how often it really ran.
type launchLoad struct {
	t       *testing.T
	starts  string
	mutex   sync.Mutex
	stopped bool
	failure error
	// ends has every task that was launched, with nil until it has ended.
	ends     map[string]*mesos.TaskStatus
	finished int
}

func startLaunchLoad(t *testing.T, c *harness.Cluster, via *client.Client) *launchLoad {
	load := &launchLoad{t: t, starts: filepath.Join(c.Dir, "load-starts"), ends: map[string]*mesos.TaskStatus{}}
	scheduler, err := via.NewScheduler(t.Context(), client.SchedulerConfig{Framework: &mesos.FrameworkInfo{User: new(""), Name: new("load")}})
	require.NoError(t, err)
	go func() {
		var err error
		for err == nil {
			err = load.step(t.Context(), scheduler)
		}
		load.mutex.Lock()
		defer load.mutex.Unlock()
		load.failure = err
	}()
	load.waitProgress()
	return load
}

func (l *launchLoad) step(ctx context.Context, scheduler *client.Scheduler) error {
	event, err := scheduler.Next()
	if err != nil {
		return err
	}
	if event.GetType() == schedulerpb.Event_UPDATE {
		l.record(event.GetUpdate().GetStatus())
	}
	for _, offer := range event.GetOffers().GetOffers() {
		const pace = 30 * time.Millisecond
		call := client.Decline(pace, offer)
		if task := l.nextTask(offer); task != nil {
			call = client.Accept(offer, pace, client.Launch(task))
		}
		if err := scheduler.Call(ctx, call); err != nil {
			return err
		}
	}
	if event.GetType() == schedulerpb.Event_SUBSCRIBED {
		// The refusal of a launch is not stored, so a change of leader can lose it.
		if pending := l.pending(); len(pending) > 0 {
			return scheduler.Call(ctx, client.Reconcile(pending...))
		}
	}
	return nil
}

// nextTask returns nil if the task does not fit, as when a slow agent has filled up.
func (l *launchLoad) nextTask(offer *mesos.Offer) *mesos.TaskInfo {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	id := fmt.Sprint("load-", len(l.ends))
	task := harness.Task(id, fmt.Sprintf("echo %s >> %s", id, l.starts))
	if l.stopped || !harness.Fits(l.t, task, offer) {
		return nil
	}
	l.ends[id], task.AgentId = nil, offer.AgentId
	return task
}

func (l *launchLoad) record(status *mesos.TaskStatus) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	id := status.GetTaskId().GetValue()
	if status.GetState().Terminal() && l.ends[id] == nil {
		l.ends[id] = status
		if status.GetState() == mesos.TaskState_TASK_FINISHED {
			l.finished++
		}
	}
}

func (l *launchLoad) pending() (ids []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for id, end := range l.ends {
		if end == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func (l *launchLoad) progress() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	require.NoError(l.t, l.failure)
	return l.finished
}

// waitProgress waits until some more tasks have finished.
func (l *launchLoad) waitProgress() {
	l.t.Helper()
	goal := l.progress() + 3
	harness.Eventually(l.t, "more tasks to finish", func() error {
		if l.progress() < goal {
			return fmt.Errorf("these have not ended: %v", l.pending())
		}
		return nil
	})
}

// finish checks that every task either ran once and finished, or was turned away and never ran.
func (l *launchLoad) finish() {
	l.t.Helper()
	l.waitProgress()
	l.mutex.Lock()
	l.stopped = true
	l.mutex.Unlock()
	harness.Eventually(l.t, "every task to end", func() error {
		if pending := l.pending(); len(pending) > 0 {
			return fmt.Errorf("these have not: %v", pending)
		}
		return nil
	})
	starts, err := os.ReadFile(l.starts)
	require.NoError(l.t, err)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for id, end := range l.ends {
		runs := strings.Count(string(starts), id+"\n")
		switch end.GetReason() {
		case mesos.TaskStatus_REASON_INVALID_OFFERS, mesos.TaskStatus_REASON_RECONCILIATION:
			if end.GetState() != mesos.TaskState_TASK_FINISHED {
				assert.Zero(l.t, runs, "%v", end)
				continue
			}
		default:
		}
		assert.Equal(l.t, mesos.TaskState_TASK_FINISHED, end.GetState(), "%v", end)
		assert.Equal(l.t, 1, runs, "%v", end)
	}
}

// bystander is a framework with one long task, which nothing may disturb.
type bystander struct {
	*harness.Framework
	t      *testing.T
	marker harness.Marker
	starts string
	pids   []int
}

func startBystander(t *testing.T, c *harness.Cluster, f *harness.Framework) *bystander {
	b := &bystander{Framework: f, t: t, marker: harness.NewMarker(t)}
	b.starts = filepath.Join(c.Dir, "starts-"+b.marker.String())
	f.Run(harness.Task(b.taskID(), "echo started >> "+b.starts+"; "+b.marker.Sleep()))
	b.pids = b.marker.WaitSleepers(1)
	return b
}

func (b *bystander) taskID() string { return "bystander-" + b.marker.String() }

// assertUndisturbed first lets some roll calls pass, in which a wrong order would come.
func assertUndisturbed(bystanders ...*bystander) {
	time.Sleep(2*link.HeartbeatInterval + link.HeartbeatInterval/2)
	for _, b := range bystanders {
		b.t.Helper()
		assert.Equal(b.t, b.pids, b.marker.Sleepers())
		assert.Equal(b.t, "started\n", harness.WaitFile(b.t, b.starts))
		for _, update := range b.Updates(b.taskID()) {
			assert.False(b.t, update.GetState().Terminal(), "%v", update)
		}
	}
}

// waitListed waits until the leader knows the task to be running.
func (b *bystander) waitListed(c *harness.Cluster) {
	b.t.Helper()
	harness.Eventually(b.t, "the leader to list "+b.taskID(), func() error {
		for _, framework := range c.State().Frameworks {
			for _, task := range framework.Tasks {
				if framework.ID == b.ID && task.ID == b.taskID() && task.State == "TASK_RUNNING" {
					return nil
				}
			}
		}
		return errors.New("it does not")
	})
}
