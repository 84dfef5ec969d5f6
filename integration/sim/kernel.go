package sim

import (
	"slices"
	"syscall"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// kernel is what a host runs, and what its keeper remembers.
type kernel struct {
	containers []*container
	// processes are those of which anything still runs.
	processes, kept []*process
}

type container struct {
	key link.UnitKey
	app *app
	// broken is the limit that it has broken, which its counters show from then on.
	broken *core.Limitation
}

// process is a unit's main process, with all that it started.
type process struct {
	host *host
	spec *core.Spec
	app  *app
	box  *container
	// One of task and executor is set.
	task     *task
	executor *executor
	// pid is zero while it waits in the keeper's queue.
	pid                  int
	mainAlive, signalled bool
	status               int32
	failure              string
	// orphaned says that its keeper died, so nobody will learn its status.
	orphaned bool
}

func (k *kernel) container(key link.UnitKey) *container {
	if i := slices.IndexFunc(k.containers, func(c *container) bool { return c.key == key }); i >= 0 {
		return k.containers[i]
	}
	return nil
}

func find(processes []*process, key link.UnitKey) *process {
	if i := slices.IndexFunc(processes, func(p *process) bool { return p.spec.Key == key }); i >= 0 {
		return processes[i]
	}
	return nil
}

func (a *agent) prepare(e core.Prepare) {
	spec, done := e.Spec, core.Prepared{Key: e.Spec.Key}
	if spec.Kind.IsRoot() && !e.Resume && a.container(spec.Key) == nil {
		a.containers = append(a.containers, &container{key: spec.Key, app: a.w.app(spec.App)})
	}
	if t := a.w.tasks[spec.Name()]; t != nil && t.fate == unfetchable {
		t.failed, done.Failure = true, "the download failed"
	}
	a.soon(a.work(), func() { a.post(done) })
}

// askKeeper starts a key once. The fork goes ahead even if the agent crashes meanwhile.
func (h *host) askKeeper(spec *core.Spec) {
	if p := find(h.kept, spec.Key); p != nil {
		if p.pid != 0 || p.failure != "" {
			h.agent.post(p.report())
		}
		return
	}
	p := &process{host: h, spec: spec, app: h.w.app(spec.App), task: h.w.tasks[spec.Name()]}
	h.kept = append(h.kept, p)
	h.w.after(h.work(), p.fork)
}

func (p *process) fork() {
	h, w := p.host, p.host.w
	if !slices.Contains(h.kept, p) {
		return
	}
	if p.box = h.container(p.spec.Root.Key); p.box == nil {
		p.failure = "cannot enter the container"
		h.agent.post(p.report())
		return
	}
	w.note("%s starts %s as %v", h.name, p.spec.Name(), p.spec.Key)
	p.pid, p.mainAlive = 100+w.Steps, true
	if p.task == nil {
		p.executor = newExecutor(p)
	} else {
		w.checkStart(p.task, p)
		p.liveOut()
	}
	h.processes = append(h.processes, p)
	h.agent.post(p.report())
}

func (p *process) liveOut() {
	w, t := p.host.w, p.task
	w.after(t.runsFor, func() {
		switch {
		case !p.mainAlive:
		case t.fate == exits:
			p.exit(t.code << 8)
		case t.fate == outOfMemory:
			p.breakLimit(mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY)
			if w.chance(0.7) {
				p.exit(pick(w, int32(syscall.SIGKILL), 0))
			}
		case t.fate == outOfDisk:
			p.breakLimit(mesos.TaskStatus_REASON_CONTAINER_LIMITATION_DISK)
		}
	})
}

func (p *process) breakLimit(reason mesos.TaskStatus_Reason) {
	h := p.host
	if p.box.broken != nil {
		return
	}
	h.w.note("%s of %s breaks a limit", p.spec.Name(), h.name)
	p.box.broken = &core.Limitation{Reason: reason, Message: "over the limit"}
	for _, other := range h.processes {
		if other.box == p.box && other.mainAlive {
			for _, t := range other.runs() {
				t.limited = true
			}
		}
	}
	if h.agent != nil {
		h.agent.detect(p.box)
	}
}

// runs lists the tasks that would die with the process.
func (p *process) runs() []*task {
	if p.executor != nil {
		return p.executor.running
	}
	return []*task{p.task}
}

func (a *agent) detect(c *container) {
	if c.broken != nil {
		a.soon(a.w.between(0, pick(a.w, ms, 200*ms)), func() { a.post(core.Limited{Container: c.key, Limitation: *c.broken}) })
	}
}

func (p *process) report() core.Event {
	switch {
	case p.mainAlive:
		return core.Started{Key: p.spec.Key, Pid: p.pid}
	case p.orphaned:
		return core.Exited{Key: p.spec.Key, Pid: p.pid, WaitStatus: core.LostStatus}
	}
	return core.Exited{Key: p.spec.Key, Pid: p.pid, WaitStatus: p.status, StartFailure: p.failure}
}

// exit ends the main process. Its children live on until a sweep.
func (p *process) exit(status int32) {
	if !p.mainAlive {
		return
	}
	h := p.host
	h.w.note("%s of %s exits with wait status %#x", p.spec.Name(), h.name, status)
	p.mainAlive, p.status = false, status
	if p.task != nil {
		p.task.failed = p.task.failed || status != 0 || p.orphaned
	}
	h.w.after(h.work(), func() {
		if slices.Contains(h.kept, p) {
			h.agent.post(p.report())
		}
	})
}

func (p *process) die() {
	p.exit(int32(syscall.SIGKILL))
	for _, t := range p.runs() {
		t.alive = false
	}
}

func (h *host) kill(p *process) {
	p.signalled = p.signalled || p.mainAlive
	p.die()
	h.processes = slices.DeleteFunc(h.processes, func(other *process) bool { return other == p })
}

func (h *host) forget(p *process) {
	if p.pid != 0 {
		h.kill(p)
	}
	h.kept = slices.DeleteFunc(h.kept, func(other *process) bool { return other == p })
}

func (a *agent) terminate(spec *core.Spec) {
	p := find(a.processes, spec.Key)
	if p == nil || !p.mainAlive {
		return
	}
	a.w.note("%s sends SIGTERM to %s", a.name, spec.Name())
	a.w.checkKill(p, false)
	p.signalled = true
	if !p.task.deaf {
		a.w.after(a.w.between(0, 50*ms), func() { p.exit(pick(a.w, 0, int32(syscall.SIGTERM))) })
	}
}

func (a *agent) sweep(spec *core.Spec) {
	for _, p := range slices.Clone(a.processes) {
		if p.spec.Key == spec.Key || p.spec.Root.Key == spec.Key {
			a.w.checkKill(p, true)
			a.kill(p)
		}
	}
	done := core.Swept{Key: spec.Key}
	if box := a.container(spec.Root.Key); box != nil {
		done.Limitation = box.broken
	}
	a.soon(a.work(), func() { a.post(done) })
}

func (a *agent) release(spec *core.Spec) {
	for _, p := range slices.Clone(a.kept) {
		if p.spec.Key == spec.Key {
			a.w.checkKill(p, true)
			a.forget(p)
		}
	}
	if spec.Kind.IsRoot() {
		a.containers = slices.DeleteFunc(a.containers, func(c *container) bool { return c.key == spec.Key })
	}
	a.soon(a.work(), func() { a.post(core.Released{Key: spec.Key}) })
}
