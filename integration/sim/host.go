package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

var hostResources = resources.MustParse("cpus:4;mem:1024;disk:1024;ports:[1-4]").Proto(resources.Format{Refined: true})

// host is a machine: what outlives each run of its agent.
type host struct {
	weather
	kernel
	w    *world
	name string
	// agent is nil while none runs.
	agent           *agent
	journal         map[string][]byte
	identity        string
	retired         string
	wipes, boots    int
	bootedAt, skew  time.Duration
	slowUntil       time.Duration
	storeHangsUntil time.Duration
	// crashIn counts down the effects until the agent crashes, if it is above zero.
	crashIn int
	// condemned says that an operator drained it or marked it gone, and abandoned the latter.
	condemned, abandoned bool
	// calmFrom is when the last fault that touched it was over.
	calmFrom time.Duration
	// served is the highest epoch and term whose leader it has answered.
	served link.UnitKey
}

func (w *world) addHost(i int) {
	h := &host{w: w, name: fmt.Sprint("a", i), journal: map[string][]byte{}, bootedAt: -time.Hour}
	h.identity = h.name
	w.hosts = append(w.hosts, h)
	w.after(w.between(0, 20*ms), h.start)
}

func (h *host) disturb(lasting time.Duration) { h.calmFrom = max(h.calmFrom, h.w.now+lasting) }

func (w *world) disturbAll(lasting time.Duration) {
	for _, h := range w.hosts {
		h.disturb(lasting)
	}
}

// work is how long one step of the disk or the kernel takes.
func (h *host) work() time.Duration {
	return h.w.between(ms/10, 2*ms+max(h.slowUntil-h.w.now, 0))
}

func (h *host) instant() core.Instant {
	return core.Instant{Wall: h.w.wall(h.skew), Uptime: h.w.now - h.bootedAt}
}

func (h *host) start() {
	if h.agent != nil {
		return
	}
	w := h.w
	w.note("%s starts as %s", h.name, h.identity)
	h.disturb(0)
	config := core.Config{
		Info:    &mesos.AgentInfo{Hostname: &h.name, Resources: hostResources},
		Address: "127.0.0.1:5051", IP: "127.0.0.1", NewID: h.identity, Retires: h.retired, BootID: fmt.Sprint("boot", h.boots),
		FenceAfter: w.fenceAfter, RegistrationTimeout: time.Minute, ReregistrationTimeout: time.Minute, ShutdownGrace: shutdownGrace,
	}
	recovered, err := core.Recover(config, h.instant(), func(visit func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(h.journal)) {
			visit(key, h.journal[key])
		}
	})
	w.must(err)
	a := &agent{host: h, core: recovered, wires: map[string]*wire{}, tickAt: never, tokens: map[string]bool{}, calls: map[core.CallID]*executor{}}
	h.agent = a
	a.takeUpContainers()
	for _, m := range w.cluster.masters {
		a.soon(w.between(0, 5*ms), func() { a.dial(m) })
	}
	a.post(core.Tick{})
}

func (h *host) crash(downFor time.Duration) {
	a := h.agent
	if a == nil {
		return
	}
	h.w.note("%s crashes", h.name)
	h.agent = nil
	for _, m := range h.w.cluster.masters {
		a.wires[m.name].close()
	}
	h.disturb(downFor)
	h.w.after(downFor, h.start)
}

func (h *host) reboot(downFor time.Duration) {
	h.crash(downFor)
	h.boots, h.bootedAt = h.boots+1, h.w.now
	h.clearKernel()
}

// wipe gives the host a new identity, whose agent first sweeps what the old one left.
func (h *host) wipe(downFor time.Duration) {
	h.crash(downFor)
	h.clearKernel()
	h.wipes++
	h.retired, h.identity = h.identity, fmt.Sprint(h.name, ".", h.wipes)
	h.journal, h.served, h.condemned, h.abandoned = map[string][]byte{}, link.UnitKey{}, false, false
}

func (h *host) clearKernel() {
	for _, p := range h.processes {
		p.die()
	}
	h.w.forgetTasks(func(t *task) bool { return slices.Contains(t.hosts, h) })
	h.kernel = kernel{}
}
