package mesosapi

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

const roomForThousands = "cpus:1000;mem:2000000;disk:10000"

func manyTasks(prefix string, count int, command func(id string) string) []*mesos.TaskInfo {
	tasks := make([]*mesos.TaskInfo, count)
	for i := range tasks {
		id := fmt.Sprint(prefix, i)
		tasks[i] = sized(id, command(id), "cpus:0.01;mem:32")
	}
	return tasks
}

func doNothing(string) string { return "true" }

func TestAThousandTasksInOneAccept(t *testing.T) { checkLargeAccept(t, 1000) }

func checkLargeAccept(t *testing.T, count int) {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, Resources: roomForThousands})
	f, other, starts := c.Framework(), c.Framework(), filepath.Join(c.Dir, "starts")
	elected := func() float64 { return operate(t, c, `{"type":"GET_MASTER"}`).GetMaster.GetElectedTime() }
	before := elected()

	// A KILL waits for a commit, so it queues behind the launch if anything does.
	var waits []time.Duration
	var caller sync.WaitGroup
	calling, stop := context.WithCancel(t.Context())
	defer func() { stop(); caller.Wait() }()
	caller.Go(func() {
		for pace := time.Tick(20 * time.Millisecond); calling.Err() == nil; <-pace {
			began := time.Now()
			assert.NoError(t, other.Scheduler.Call(t.Context(), client.Kill("absent")))
			waits = append(waits, time.Since(began))
		}
	})

	tasks, began := manyTasks("t", count, func(id string) string { return "echo " + id + " >>" + starts }), time.Now()
	f.Launch(tasks...)
	var want []string
	for _, task := range tasks {
		f.WaitState(task.GetName(), finished)
		want = append(want, task.GetName())
	}
	took := time.Since(began)
	stop()
	caller.Wait()

	assert.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(strings.FieldsSeq(harness.WaitFile(t, starts))))
	assert.InDelta(t, before, elected(), 0, "there was an election")
	slices.Sort(waits)
	t.Logf("%d tasks took %s; %d other calls took %s at the median and %s at most", count, took, len(waits), waits[len(waits)/2], slices.Max(waits))
	assert.Less(t, slices.Max(waits), took/2, "another client waited for the launch")
	f.WaitAllOffered()
}

func TestAnOversizedAcceptStartsNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Resources: roomForThousands, Codec: codec.Protobuf})
	f := c.Framework()
	offers := f.TakeOffers(nil)
	accept := func(tasks []*mesos.TaskInfo) *schedulerpb.Call {
		for _, task := range tasks {
			on(offers[0], task)
		}
		return client.Accept(offers[0], 0, client.Launch(tasks...))
	}
	assertRefused(t, f, accept(slices.Repeat(manyTasks("t", 1, doNothing), 50_001)), http.StatusRequestEntityTooLarge, "the limit is 50000")
	bulky := manyTasks("t", 40, func(string) string { return strings.Repeat(" ", 900_000) })
	assertRefused(t, f, accept(bulky), http.StatusRequestEntityTooLarge, "limit")

	f.Call(accept(manyTasks("after", 1, doNothing)))
	f.WaitState("after0", finished)
	state := c.State().Frameworks[0]
	assert.Len(t, append(state.Tasks, state.CompletedTasks...), 1)
}

// liveHeap is what a node holds after a collection.
func liveHeap(t *testing.T, node *harness.Node) int {
	t.Helper()
	found := regexp.MustCompile(`# HeapAlloc = (\d+)`).FindSubmatch(node.Get("/debug/pprof/heap?gc=1&debug=1"))
	require.NotNil(t, found)
	size, err := strconv.Atoi(string(found[1]))
	require.NoError(t, err)
	return size
}

// subscribeDeaf returns a subscription that is read only when the test does so.
func subscribeDeaf(t *testing.T, via *client.Client) *client.Subscription {
	t.Helper()
	deaf, err := via.Subscribe(t.Context(), &schedulerpb.Call_Subscribe{
		FrameworkInfo: &mesos.FrameworkInfo{User: new(""), Name: new("deaf")}, SuppressedRoles: []string{"*"},
	})
	require.NoError(t, err)
	return deaf
}

// askMuch has the master queue answers, each of which is about a task with a long ID.
func askMuch(count int) *schedulerpb.Call {
	return client.Reconcile(slices.Repeat([]string{strings.Repeat("x", 255)}, count)...)
}

func TestASchedulerThatStopsReadingIsEvicted(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Codec: codec.Protobuf})
	deaf, other, before := subscribeDeaf(t, c.Client), c.Framework(), liveHeap(t, c.Masters[0])
	var err error
	for round := 0; err == nil; round++ {
		require.Less(t, round, 10, "the backlog has no bound")
		assert.Less(t, liveHeap(t, c.Masters[0]), before+150<<20)
		other.Launch(harness.Task(fmt.Sprint(round), "true"))
		other.WaitState(fmt.Sprint(round), finished)
		err = deaf.Call(harness.Context(t), askMuch(50_000))
	}
	require.Equal(t, http.StatusForbidden, client.StatusCode(err), "%v", err)
	assert.Less(t, liveHeap(t, c.Masters[0]), before+20<<20)

	for err = nil; err == nil; {
		_, err = deaf.Next()
	}
	assert.NotContains(t, err.Error(), "no event or heartbeat", "the master closes the stream")
	// It did not hang up, so it may return in spite of having no failover timeout.
	c.Framework(harness.Resuming(deaf.FrameworkID().GetValue()))
}

// Finished operations count as ends do, and cost no process.
func TestASchedulerThatNeverAcknowledgesGetsNoMoreOffers(t *testing.T) {
	t.Parallel()
	checkUnacknowledged(t, func(f *harness.Framework) {
		reserved := `[{"name":"cpus","type":"SCALAR","scalar":{"value":1},"reservations":[{"type":"DYNAMIC","role":"lazy"}]}]`
		pair := []*mesos.Offer_Operation{
			parse[*mesos.Offer_Operation](t, `{"type":"RESERVE","reserve":{"resources":%s}}`, reserved),
			parse[*mesos.Offer_Operation](t, `{"type":"UNRESERVE","unreserve":{"resources":%s}}`, reserved),
		}
		operations := make([]*mesos.Offer_Operation, 20_000)
		for i := range operations {
			operations[i] = proto.CloneOf(pair[i%2])
			operations[i].Id = &mesos.OperationID{Value: new(fmt.Sprint(i))}
		}
		offers := f.TakeOffers(nil)
		f.Release()
		f.Accept(offers, operations...)
	})
}

func checkUnacknowledged(t *testing.T, pileUp func(*harness.Framework)) (*harness.Cluster, *harness.Framework) {
	c := harness.Start(t, harness.Options{Agents: 1, Resources: roomForThousands, Codec: codec.Protobuf})
	lazy, other, before := c.Framework(inRoles("lazy"), harness.NoAcknowledgements), c.Framework(), liveHeap(t, c.Masters[0])
	pileUp(lazy)
	waitCause(t, c, lazy.ID, "", report.CausePaused)
	lazy.Hold()
	other.Launch(harness.Task("other", "true"))
	other.WaitState("other", finished)
	assert.Empty(t, lazy.Offers())
	grown := liveHeap(t, c.Masters[0]) - before
	t.Logf("the master holds %d KiB more", grown>>10)
	assert.Less(t, grown, 64<<20)
	return c, lazy
}

func TestAnUnacknowledgedEndIsNeverLost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	f := c.Framework(harness.NoAcknowledgements)
	f.Launch(harness.Task("a", "true"))
	f.Call(client.Acknowledge(f.WaitState("a", mesos.TaskState_TASK_STARTING)))
	f.Call(client.Acknowledge(f.WaitState("a", running)))
	end := f.WaitState("a", finished)
	count := func(match func(*mesos.TaskStatus) bool) int {
		return len(slices.DeleteFunc(f.Updates("a"), func(s *mesos.TaskStatus) bool { return !match(s) }))
	}
	isEnd := func(s *mesos.TaskStatus) bool { return bytes.Equal(s.Uuid, end.Uuid) }
	isAnswer := func(s *mesos.TaskStatus) bool { return s.Uuid == nil }
	reconcile := func(call *schedulerpb.Call) {
		t.Helper()
		before := count(isAnswer)
		f.Call(call)
		waitUntil(t, "an answer", func() bool { return count(isAnswer) > before })
	}
	reconcile(client.Reconcile("a"))
	reconcile(client.Reconcile())
	waitUntil(t, "the end to be resent", func() bool { return count(isEnd) > 1 })

	sent := count(isEnd)
	c.Leader().Kill()
	reconcile(client.Reconcile("a"))
	waitUntil(t, "the new leader to resend the end", func() bool { return count(isEnd) > sent })
	assert.Zero(t, count(func(s *mesos.TaskStatus) bool { return isAnswer(s) && s.GetState() != finished }), "%v", f.Updates("a"))

	f.Call(client.Acknowledge(end))
	f.Call(client.Reconcile("a"))
	f.WaitUpdate("a", func(s *mesos.TaskStatus) bool { return s.GetState() == mesos.TaskState_TASK_LOST })
}
