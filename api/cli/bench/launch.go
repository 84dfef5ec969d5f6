package bench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
)

// The bounds of one agent's tasks, which may all be in one ACCEPT.
const (
	maxTasksPerAgent = 10_000
	maxBytesPerAgent = 8 << 20
)

// maxTaskBytes leaves room below the masters' limit of 1 MiB.
const maxTaskBytes = 1_000_000

// Plan describes a launch. Its tasks are spread evenly over the agents.
type Plan struct {
	Tasks int
	// TaskBytes is the size of a TaskInfo as protobuf.
	TaskBytes int
	// AppsPerAgent is how many frameworks share an agent, each with one ACCEPT.
	AppsPerAgent int
	// Window is how many tasks may be on their way before the next ACCEPT waits.
	// Zero makes a burst: nothing waits, and nothing is acknowledged until all tasks run.
	Window int
	// Agents, if not zero, confines the launch to so many agents, from FirstAgent on.
	FirstAgent, Agents int
}

// Check says why the plan does not suit so many agents and frameworks.
func (p Plan) Check(agents, frameworks int) error {
	flags := []string{"--agents", "--frameworks", "--tasks", "--apps-per-agent"}
	for i, value := range []int{agents, frameworks, p.Tasks, p.AppsPerAgent} {
		if value < 1 {
			return fmt.Errorf("%s must be at least 1", flags[i])
		}
	}
	switch {
	case p.TaskBytes < minTaskBytes() || p.TaskBytes > maxTaskBytes:
		return fmt.Errorf("--task-bytes must be from %d to %d, not %d", minTaskBytes(), maxTaskBytes, p.TaskBytes)
	case p.AppsPerAgent > frameworks:
		return fmt.Errorf("%d apps per agent need as many frameworks, and there are %d", p.AppsPerAgent, frameworks)
	case share(p.Tasks, agents) > min(maxTasksPerAgent, maxBytesPerAgent/p.TaskBytes):
		return fmt.Errorf("a simulated agent takes at most %d tasks, of %d MiB together: add agents", maxTasksPerAgent, maxBytesPerAgent>>20)
	}
	return nil
}

func share(total, parts int) int { return (total-1)/parts + 1 }

// Launched is the outcome of a launch. Its times begin when the frameworks ask for offers.
type Launched struct {
	// Running is when the masters had committed every TASK_RUNNING, and Acknowledged when the frameworks had acknowledged them.
	Running, Acknowledged time.Duration
	// latencies has, in ascending order, each task's time from its ACCEPT until its framework heard that it runs.
	latencies []time.Duration
}

// Latency returns the time from ACCEPT to TASK_RUNNING that this fraction of the tasks kept within.
func (l Launched) Latency(fraction float64) time.Duration {
	return l.latencies[int(fraction*float64(len(l.latencies)-1))]
}

type pendingTask struct {
	agent    int
	accepted time.Time
}

// launch is a plan under way. It is under the load's lock.
type launch struct {
	Plan
	load      *Load
	tasks     taskMaker
	perAccept int
	// room is how many more tasks each agent gets, and ready has those with room and an offer.
	room               []int
	ready              btree.Set[int]
	unlaunched, flying int
	latencies          []time.Duration
	// work is signalled when an ACCEPT may have become possible.
	work *sync.Cond
	over bool
}

// Launch carries a plan out, and leaves its tasks running.
func (l *Load) Launch(frameworks []*Framework, plan Plan) (result Launched, err error) {
	agents := cmp.Or(plan.Agents, l.config.Agents)
	if err := plan.Check(agents, len(frameworks)); err != nil {
		return result, err
	}
	run := &launch{
		Plan: plan, load: l, tasks: newTaskMaker(l.Run, plan.TaskBytes), perAccept: share(share(plan.Tasks, agents), plan.AppsPerAgent),
		room: make([]int, l.config.Agents), unlaunched: plan.Tasks, work: sync.NewCond(&l.mu),
	}
	for i := range agents {
		run.room[plan.FirstAgent+i] = (plan.Tasks + agents - 1 - i) / agents
	}
	var running int
	l.change(func() { l.launch, running, l.acks.held = run, l.fleet().Running+plan.Tasks, plan.Window == 0 })
	var accepters sync.WaitGroup
	defer accepters.Wait()
	defer l.change(func() {
		l.launch, run.over = nil, true
		run.work.Broadcast()
	})
	for range callers {
		accepters.Go(run.accept)
	}

	began := time.Now()
	if err := l.revive(frameworks); err != nil {
		return result, err
	}
	if err := l.await("tasks to run", func() int { return running - l.fleet().Running }); err != nil {
		return result, err
	}
	result.Running = time.Since(began)
	l.change(l.acks.release)
	if err := l.await("updates", func() int { return plan.Tasks - len(run.latencies) }); err != nil {
		return result, err
	}
	if err := l.await("acknowledgements", func() int { return l.acks.unanswered }); err != nil {
		return result, err
	}
	result.Acknowledged, result.latencies = time.Since(began), run.latencies
	slices.Sort(result.latencies)
	return result, errors.Join(l.suppress(frameworks), l.giveBack())
}

func (r *launch) consider(agent int) {
	if r.room[agent] > 0 {
		r.ready.Insert(agent)
		r.wake()
	}
}

func (r *launch) possible() bool {
	return r.unlaunched > 0 && r.ready.Len() > 0 && (r.Window == 0 || r.flying < r.Window)
}

func (r *launch) wake() {
	if r.possible() {
		r.work.Signal()
	}
}

// accept answers offers until the launch is over.
func (r *launch) accept() {
	for {
		o, tasks := r.next()
		if o.framework == nil {
			return
		}
		// The filter passes the rest of the agent on to the other frameworks.
		call := client.Accept(&mesos.Offer{Id: o.id}, time.Hour, client.Launch(tasks...))
		o.framework.callOrFail(call)
	}
}

// next waits for an offer to use. It fills the agents in their order.
func (r *launch) next() (o offer, tasks []*mesos.TaskInfo) {
	l := r.load
	l.mu.Lock()
	defer l.mu.Unlock()
	defer r.wake()
	var agent int
	for o.framework == nil {
		for !r.over && !r.possible() {
			r.work.Wait()
		}
		if r.over || l.ctx.Err() != nil {
			return offer{}, nil
		}
		agent, _ = r.ready.PopMin()
		o = l.board.take(agent)
	}
	tasks = make([]*mesos.TaskInfo, min(r.perAccept, r.room[agent], r.unlaunched))
	now := time.Now()
	for i := range tasks {
		l.serial++
		tasks[i] = r.tasks.task(l.serial, o.agent)
		o.framework.pending[tasks[i].TaskId.GetValue()] = pendingTask{agent, now}
	}
	r.room[agent] -= len(tasks)
	r.unlaunched, r.flying = r.unlaunched-len(tasks), r.flying+len(tasks)
	return o, tasks
}

func (r *launch) updated(f *Framework, task pendingTask, status *mesos.TaskStatus) {
	switch state, reason := status.GetState(), status.GetReason(); {
	case state == mesos.TaskState_TASK_STAGING || state == mesos.TaskState_TASK_STARTING || state == mesos.TaskState_TASK_UNREACHABLE:
		return
	case state == mesos.TaskState_TASK_RUNNING:
		f.running++
		if r.latencies = append(r.latencies, time.Since(task.accepted)); len(r.latencies) == r.Tasks || len(r.latencies)%1024 == 0 {
			r.load.changed.Broadcast()
		}
	case state == mesos.TaskState_TASK_DROPPED || reason == mesos.TaskStatus_REASON_RECONCILIATION:
		// Its offer was rescinded, or lost in an election. Another task takes its place.
		r.unlaunched++
		r.room[task.agent]++
		r.consider(task.agent)
	default:
		r.load.fail(fmt.Errorf("a task ended as %s: %s", state, status.GetMessage()))
	}
	delete(f.pending, status.TaskId.GetValue())
	r.flying--
	r.wake()
}
