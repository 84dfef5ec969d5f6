package sim

import (
	"fmt"
	"time"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// fate is what a task does if it is left alone.
type fate uint8

const (
	runsForEver fate = iota
	exits
	outOfMemory
	outOfDisk
	unfetchable
)

// task is what a scheduler wanted, what truly happened, and what the scheduler was told.
type task struct {
	id     string
	app    *app
	launch *launch
	port   uint64

	fate                fate
	code                int32
	runsFor, killPolicy time.Duration
	deaf                bool

	// hosts are those that it was sent to: a retry may name another.
	hosts []*host
	// process is set when it starts, and alive until nothing of it runs.
	process *process
	alive   bool
	// failed says that it went wrong by itself, and limited that a limit was broken while it ran.
	failed, limited bool
	// claimed is the end that its custom executor gave it.
	claimed mesos.TaskState
	// forgotten says that a fault destroyed the evidence of how it ended.
	forgotten bool
	// restored says that the masters went back to a backup after its launch.
	restored bool

	killAskedAt time.Duration
	// killTaken says that a KILL was answered.
	killTaken bool
	// heard says that an update came, and seenRunning that it said so.
	heard, seenRunning bool
	end                *mesos.TaskStatus
}

// launch is one operation, kept so that it can be repeated.
type launch struct {
	tasks     []*task
	operation *mesos.Offer_Operation
	infos     []*mesos.TaskInfo
	custom    bool
	// answered says that an ACCEPT with it was answered, and retry that it waits for another offer.
	answered, retry bool
}

var (
	smallShare   = resources.MustParse("cpus:0.1;mem:32")
	someCommand  = &mesos.CommandInfo{Value: new("work")}
	executorSize = resources.MustParse("cpus:0.1;mem:32;disk:32").Proto(resources.Format{})
)

func (a *app) newTask(l *launch, port uint64) {
	w := a.w
	t := &task{
		id: fmt.Sprint("t", len(w.tasks)), app: a, launch: l, port: port, killAskedAt: never,
		fate:    pick(w, runsForEver, runsForEver, runsForEver, exits, exits, exits, outOfMemory, outOfDisk, unfetchable),
		runsFor: w.between(0, pick(w, ms, 50*ms, time.Second)), code: pick[int32](w, 0, 0, 7),
		killPolicy: pick(w, 0, 200*ms, time.Second, time.Hour), deaf: w.chance(0.4),
	}
	w.tasks[t.id], a.tasks, l.tasks = t, append(a.tasks, t), append(l.tasks, t)
	ports := &mesos.Resource{Name: new("ports"), Type: mesos.Value_RANGES.Enum(), Ranges: &mesos.Value_Ranges{Range: []*mesos.Value_Range{{Begin: &port, End: &port}}}}
	l.infos = append(l.infos, &mesos.TaskInfo{
		Name: &t.id, TaskId: &mesos.TaskID{Value: &t.id}, Resources: append(smallShare.Proto(resources.Format{}), ports), Command: someCommand,
		KillPolicy: &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(t.killPolicy))}},
	})
}

// newLaunch makes a command task, a group or a custom executor's task from some of the ports, and returns the rest.
func (a *app) newLaunch(ports []uint64) (*launch, []uint64) {
	l := &launch{}
	executor := &mesos.ExecutorInfo{FrameworkId: &mesos.FrameworkID{Value: &a.id}, Resources: executorSize}
	a.newTask(l, ports[0])
	switch a.w.IntN(5) {
	case 0:
		for _, port := range ports[1:min(len(ports), 1+a.w.IntN(3))] {
			a.newTask(l, port)
		}
		executor.Type, executor.ExecutorId = mesos.ExecutorInfo_DEFAULT.Enum(), &mesos.ExecutorID{Value: new("g" + l.tasks[0].id)}
		l.operation = client.LaunchGroup(executor, l.infos...)
	case 1:
		executor.Command, executor.ExecutorId = someCommand, &mesos.ExecutorID{Value: new("e" + a.name)}
		l.custom, l.infos[0].Command, l.infos[0].Executor = true, nil, executor
		fallthrough
	default:
		l.operation = client.Launch(l.infos...)
	}
	return l, ports[len(l.tasks):]
}
