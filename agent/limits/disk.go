//go:build linux

package limits

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// Costs are in directory entries, each a few microseconds of cpu.
const (
	diskInterval = 500 * time.Millisecond
	// scanOverhead is the cost of measuring an empty sandbox.
	scanOverhead = 20
	// A sandbox with more entries is large: it is walked slowly, beside the others.
	smallSandbox = 4 * entryBatch
	// The budgets are per second, for small sandboxes and again for large ones. A
	// sandbox is urgent when its filesystem has grown by as much as it had left.
	routineBudget, urgentBudget = 10_000, 100_000
	// maxWalks bounds the slow walks that are under way.
	maxWalks = 32
	// usedMaxAge is how old an answer of DiskUsed may be.
	usedMaxAge = 15 * time.Second
)

// diskState is what is known of one sandbox.
type diskState struct {
	// The detector's step owns these.
	activity uint64
	scanned  time.Time
	// unwalked means that a large sandbox's container has run since its last walk began.
	unwalked bool

	walking atomic.Bool
	last    atomic.Pointer[diskUse]
}

// diskUse is the result of a whole measurement.
type diskUse struct {
	bytes uint64
	// growth is the detector's when the measurement began.
	growth uint64
	at     time.Time
}

// diskDetector measures only sandboxes whose containers have run, longest unmeasured first, within a budget.
type diskDetector struct {
	*Watcher
	still   stillness
	backlog bool
	// growth sums the increases in the space used on the sandboxes' filesystem.
	growth  atomic.Uint64
	lastUse uint64

	walks           atomic.Int32
	routine, urgent *rate.Limiter
}

func newDiskDetector(w *Watcher) *diskDetector {
	return &diskDetector{Watcher: w, routine: rate.NewLimiter(routineBudget, smallSandbox), urgent: rate.NewLimiter(urgentBudget, smallSandbox)}
}

func (d *diskDetector) step(ctx context.Context, walks *sync.WaitGroup) {
	if d.still.holds(d.Watcher) && !d.backlog {
		return
	}
	d.backlog = false
	containers := d.watched(func(c *container) bool { return c.DiskBytes > 0 })
	if len(containers) == 0 {
		return
	}
	d.noteGrowth(containers[0].Sandbox)
	slices.SortFunc(containers, func(a, b *container) int { return a.disk.scanned.Compare(b.disk.scanned) })
	began := time.Now()
	budgets := map[bool]int{false: int(routineBudget * diskInterval.Seconds()), true: int(urgentBudget * diskInterval.Seconds())}
	for _, c := range containers {
		urgent := d.isUrgent(c)
		// Most that are this young will have ended, and been measured, by the next step.
		if budgets[urgent] <= 0 || began.Sub(c.born) < diskInterval/2 {
			d.backlog = true
			continue
		}
		if activity := d.config.Tree.Activity(c.key); activity == 0 || activity != c.disk.activity {
			c.disk.activity, c.disk.scanned = activity, time.Now()
			budgets[urgent] -= d.scan(c, began) + scanOverhead
		}
		if c.disk.unwalked && !c.disk.walking.Load() && d.walks.Load() < maxWalks {
			c.disk.unwalked = false
			c.disk.walking.Store(true)
			d.walks.Add(1)
			walks.Go(func() { d.walk(ctx, c) })
		}
		d.backlog = d.backlog || c.disk.unwalked
	}
}

// noteGrowth only sets priorities, since a deletion elsewhere can hide a write.
func (d *diskDetector) noteGrowth(path string) {
	var filesystem unix.Statfs_t
	if unix.Statfs(path, &filesystem) != nil {
		return
	}
	use := (filesystem.Blocks - filesystem.Bfree) * uint64(filesystem.Bsize)
	if use > d.lastUse && d.lastUse > 0 {
		d.growth.Add(use - d.lastUse)
	}
	d.lastUse = use
}

func (d *diskDetector) isUrgent(c *container) bool {
	last := c.disk.last.Load()
	return last == nil || last.bytes+d.growth.Load()-last.growth > c.DiskBytes
}

// scan measures a small sandbox whole. In a large one it sees at least the open files, and so a fast writer.
func (d *diskDetector) scan(c *container, since time.Time) (cost int) {
	batches := 0
	m := d.measure(c, since, func(*measurement) bool { batches++; return batches*entryBatch < smallSandbox })
	c.disk.unwalked = m.cut
	return m.cost
}

func (d *diskDetector) walk(ctx context.Context, c *container) {
	defer d.walks.Add(-1)
	defer c.disk.walking.Store(false)
	d.measure(c, time.Now(), func(m *measurement) bool {
		budget := d.routine
		if d.isUrgent(c) {
			budget = d.urgent
		}
		return m.bytes <= c.DiskBytes && d.isCurrent(c) && budget.WaitN(ctx, entryBatch) == nil
	})
}

func (d *diskDetector) measure(c *container, since time.Time, proceed func(*measurement) bool) *measurement {
	growth := d.growth.Load()
	m := d.measureSandbox(c, since, proceed)
	if !m.cut {
		c.disk.last.Store(&diskUse{m.bytes, growth, time.Now()})
	}
	// A task that deletes one file and writes another can be caught with both. It must be caught twice.
	if m.bytes > c.DiskBytes {
		d.report(c, d.checkDisk(c))
	}
	return m
}

func (w *Watcher) measureSandbox(c *container, since time.Time, proceed func(*measurement) bool) *measurement {
	pids, _ := w.config.Tree.ListPids(c.key, since) // without them, only deleted files are missed
	return c.measure(pids, proceed)
}

// checkDisk measures at full speed, until the answer is known.
func (w *Watcher) checkDisk(c *container) *Limitation {
	m := w.measureSandbox(c, time.Now(), func(m *measurement) bool { return m.bytes <= c.DiskBytes || m.cost < smallSandbox })
	if m.bytes <= c.DiskBytes {
		return nil
	}
	used := megabytes(m.bytes)
	if m.cut {
		used = "at least " + used
	}
	return &Limitation{
		Reason:    mesos.TaskStatus_REASON_CONTAINER_LIMITATION_DISK,
		Message:   fmt.Sprintf("Disk limit exceeded: allowed %s, used %s", megabytes(c.DiskBytes), used),
		Resources: scalar("disk", m.bytes),
	}
}

// DiskUsed returns the bytes that count against a container's disk limit. For
// a large sandbox that is the latest whole measurement or, failing that, a part.
func (w *Watcher) DiskUsed(key link.UnitKey) uint64 {
	c, _ := w.lookUp(key)
	if c == nil {
		return 0
	}
	last := c.disk.last.Load()
	if last == nil || time.Since(last.at) > usedMaxAge {
		m := w.measureSandbox(c, time.Now().Add(-time.Second), func(m *measurement) bool { return m.cost < smallSandbox })
		if !m.cut || last == nil {
			return m.bytes
		}
	}
	return last.bytes
}
