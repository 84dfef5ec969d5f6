//go:build linux

// Package limits detects containers that have exceeded their memory, disk or
// ports. It kills nothing: each detector yields the same kind of Limitation,
// and the agent decides how the container's tasks end.
package limits

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/pace"
)

// Limitation is why a container must end.
type Limitation struct {
	Reason mesos.TaskStatus_Reason
	// Message gives the amounts allowed and used.
	Message string
	// Resources has the memory or disk that was used, or the ports that were not allowed.
	Resources []*mesos.Resource
}

// Allowance is what a container may use.
type Allowance struct {
	// MemoryBytes is for messages; the cgroup enforces it.
	MemoryBytes uint64
	// DiskBytes is the limit on Sandbox, or 0 for none.
	DiskBytes uint64
	Sandbox   string
	// Exclude has the absolute paths of files and directories that do not count: output and volumes.
	Exclude []string
	// HasTaskSandboxes also excludes tasks/*/stdout and tasks/*/stderr.
	HasTaskSandboxes bool
	Ports            []*mesos.Value_Range
	// OwnNetwork means that the container cannot take the host's ports.
	OwnNetwork bool
}

// Config says what a Watcher enforces. OOM kills are always reported.
type Config struct {
	Tree        *cgroups.Tree
	Disk, Ports bool
	// AgentPorts are those that a container needs to be given.
	AgentPorts []*mesos.Value_Range
	Log        hclog.Logger
	// Notify is called at most once for each container, from any of Run's goroutines.
	Notify func(link.UnitKey, Limitation)
}

// Watcher watches containers. Only Check and DiskUsed block.
type Watcher struct {
	config Config

	mu         sync.Mutex
	containers map[link.UnitKey]*container
	// changes counts the calls of Watch.
	changes uint64
}

// container has one version of an allowance. Each other field belongs to one detector.
type container struct {
	key link.UnitKey
	Allowance
	*history

	memoryChecked bool
	disk          diskState
}

// history is what outlasts a change of allowance.
type history struct {
	// limitation is the first that was found. It is guarded by Watcher.mu.
	limitation *Limitation
	excluded   exclusions
	born       time.Time
}

// New returns a Watcher, which detects nothing by itself until Run is called.
func New(config Config) *Watcher {
	return &Watcher{config: config, containers: map[link.UnitKey]*container{}}
}

// Run watches until ctx ends. Each detector has a goroutine, so a slow one delays no other.
func (w *Watcher) Run(ctx context.Context) {
	var group sync.WaitGroup
	every := func(interval time.Duration, step func()) {
		group.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-pace.Next(interval):
					step()
				}
			}
		})
	}
	every(memoryInterval, (&memoryDetector{Watcher: w}).step)
	if w.config.Disk {
		disk := newDiskDetector(w)
		every(diskInterval, func() { disk.step(ctx, &group) })
	}
	if w.config.Ports && len(w.config.AgentPorts) > 0 {
		every(portsInterval, (&portsDetector{Watcher: w}).step)
	}
	group.Wait()
}

// Watch starts to watch a container, or changes its allowance.
func (w *Watcher) Watch(key link.UnitKey, allowance Allowance) {
	c := &container{key: key, Allowance: allowance, history: &history{born: time.Now(), excluded: exclusions{ids: map[string]fileID{}}}}
	w.mu.Lock()
	if old := w.containers[key]; old != nil {
		c.history = old.history
	}
	w.containers[key] = c
	w.changes++
	w.mu.Unlock()
	c.excluded.note(allowance.Exclude...)
}

// Forget stops watching a container.
func (w *Watcher) Forget(key link.UnitKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.containers, key)
}

// Check returns the limitation that a container has met, by now, or nil. Call it
// whenever a main process has exited, before its container is destroyed.
func (w *Watcher) Check(key link.UnitKey) *Limitation {
	c, found := w.lookUp(key)
	if found != nil {
		return found
	}
	if c == nil {
		c = &container{key: key}
	}
	if found = w.checkMemory(c); found == nil && w.config.Disk && c.DiskBytes > 0 {
		found = w.checkDisk(c)
	}
	first, _ := w.settle(c, found)
	return first
}

func (w *Watcher) lookUp(key link.UnitKey) (*container, *Limitation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.containers[key]
	if c == nil {
		return nil, nil
	}
	return c, c.limitation
}

// settle returns the container's first limitation, so that all its tasks get the same.
func (w *Watcher) settle(c *container, found *Limitation) (first *Limitation, isNew bool) {
	if c.history == nil {
		return found, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if isNew = found != nil && c.limitation == nil; isNew {
		c.limitation = found
	}
	return c.limitation, isNew
}

// report drops what was found against an allowance that has since changed.
func (w *Watcher) report(c *container, found *Limitation) {
	if found == nil || !w.isCurrent(c) {
		return
	}
	if first, isNew := w.settle(c, found); isNew {
		w.config.Notify(c.key, *first)
	}
}

func (w *Watcher) isCurrent(c *container) bool {
	current, _ := w.lookUp(c.key)
	return current == c
}

// watched lists the containers that have no limitation yet and that keep accepts.
func (w *Watcher) watched(keep func(*container) bool) []*container {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []*container
	for _, c := range w.containers {
		if c.limitation == nil && keep(c) {
			list = append(list, c)
		}
	}
	return list
}

// stillness tells a detector when it has nothing new to find.
type stillness struct {
	changes    uint64
	nothingRan func() bool
}

// holds reports whether no process ran and no allowance changed since the last call.
func (s *stillness) holds(w *Watcher) bool {
	w.mu.Lock()
	changes, empty := w.changes, len(w.containers) == 0
	w.mu.Unlock()
	if empty {
		return true
	}
	if s.nothingRan == nil {
		s.nothingRan = w.config.Tree.Stillness()
	}
	unchanged := s.changes == changes
	s.changes = changes
	return s.nothingRan() && unchanged
}
