package core

import (
	"math"

	"github.com/reeve/reeve/api/resources"
)

// commandExecutorMem is what Mesos adds to a command task for its executor,
// in thousandths of a megabyte. What fitted there must fit here.
const commandExecutorMem = 32_000

// Size is what a container may use. A zero amount means no limit.
type Size struct {
	// CPUs sets the container's weight, and MaxCPUs caps it.
	CPUs, MaxCPUs float64
	MemoryBytes   uint64
	// DiskBytes is for the sandbox, without persistent volumes.
	DiskBytes uint64
	Ports     []resources.Range
}

// sizing sums the shares of a container's units, in thousandths.
type sizing struct {
	total resources.Set
	// maxCPUs and maxMem take a task's limit in place of its request.
	maxCPUs, maxMem int64
	disk            int64
	// These count the tasks with a finite cpu limit, with an infinite one,
	// with an infinite memory limit, and with a request for disk.
	cpuCapped, cpuUncapped, memUncapped, diskAsked int
	// Each change is numbered. A Resize is in progress if asked is above applied.
	changes, asked, applied uint64
}

// add returns the number of the change.
func (s *sizing) add(u *unit) uint64 {
	s.total = s.total.Add(u.Resources)
	return s.count(u, 1)
}

func (s *sizing) remove(u *unit) {
	s.total = s.total.Sub(u.Resources)
	s.count(u, -1)
}

func (s *sizing) count(u *unit, sign int) uint64 {
	cpus, limited, infinite := ceiling(u, "cpus")
	s.maxCPUs += int64(sign) * cpus
	if infinite {
		s.cpuUncapped += sign
	} else if limited {
		s.cpuCapped += sign
	}
	mem, _, infinite := ceiling(u, "mem")
	s.maxMem += int64(sign) * mem
	if infinite {
		s.memUncapped += sign
	}
	disk := u.Resources.Scalar("disk")
	for _, volume := range u.Resources.Volumes() {
		disk -= volume.Size
	}
	s.disk += int64(sign) * disk
	// The default executor must have disk, so its request says nothing of what the user wants.
	if disk > 0 && u.Kind != DefaultExecutor {
		s.diskAsked += sign
	}
	s.changes++
	return s.changes
}

// ceiling returns a task's limit on a resource, or else its request.
func ceiling(u *unit, name string) (thousandths int64, limited, infinite bool) {
	limit, limited := u.Task().GetLimits()[name]
	if !limited {
		return u.Resources.Scalar(name), false, false
	}
	thousandths, err := resources.Thousandths(limit.GetValue())
	if err != nil || math.IsInf(limit.GetValue(), 1) {
		return 0, true, true
	}
	return thousandths, true, false
}

// size gives a container's size now. Memory and disk never shrink: what an
// ended task left in the page cache or the sandbox must not fail the others.
func (c *Core) size(root *unit) *Size {
	var s *sizing
	if root.container != nil {
		s = &root.container.sizing
		s.asked = s.changes
	} else {
		s = &sizing{maxMem: commandExecutorMem}
		s.add(root)
		if root.Resources.Scalar("mem") == 0 && s.maxMem == commandExecutorMem {
			s.memUncapped++
		}
	}
	p := root.progress
	if p.PeakMem = max(p.PeakMem, s.maxMem); s.memUncapped > 0 {
		p.PeakMem = math.MaxInt64
	}
	p.PeakDisk = max(p.PeakDisk, s.disk)
	size := &Size{CPUs: resources.Float(s.total.Scalar("cpus")), Ports: s.total.Ranges("ports")}
	if s.cpuCapped > 0 && s.cpuUncapped == 0 {
		size.MaxCPUs = resources.Float(s.maxCPUs)
	}
	if p.PeakMem != math.MaxInt64 {
		size.MemoryBytes = megabytes(p.PeakMem)
	}
	if s.diskAsked > 0 {
		size.DiskBytes = megabytes(p.PeakDisk)
	}
	c.note(root)
	return size
}

func megabytes(thousandths int64) uint64 {
	return uint64(min(resources.Float(thousandths)*(1<<20), 1<<62))
}

// resize follows a running container's changes, one Resize at a time.
func (c *Core) resize(root *unit) {
	if s := &root.container.sizing; s.asked == s.applied && s.changes > s.applied {
		c.emit(Resize{root.Spec, c.size(root)})
	}
}

func (e Resized) applyTo(c *Core) {
	if root := c.units[e.Container]; root != nil && root.container != nil {
		c.sized(root)
	}
}

func (c *Core) sized(root *unit) {
	box := root.container
	box.sizing.applied = box.sizing.asked
	c.touch(root)
	for _, member := range box.awaitingSize {
		c.touch(member)
	}
	box.awaitingSize = nil
}
