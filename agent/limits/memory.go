//go:build linux

package limits

import (
	"cmp"
	"fmt"
	"time"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

const memoryInterval = 250 * time.Millisecond

// memoryDetector finds the OOM kills that a main process survives. It reads
// the containers' counters only when the host's has moved.
type memoryDetector struct {
	*Watcher
	// hostKills has the last two readings, since the host's counter moves just before a container's.
	hostKills [2]uint64
}

func (d *memoryDetector) step() {
	kills := cgroups.HostOOMKills()
	moved := kills != d.hostKills[0]
	d.hostKills = [2]uint64{d.hostKills[1], kills}
	for _, c := range d.watched(func(c *container) bool { return moved || !c.memoryChecked }) {
		c.memoryChecked = true
		d.report(c, d.checkMemory(c))
	}
}

func (w *Watcher) checkMemory(c *container) *Limitation {
	oom, err := w.config.Tree.OOM(c.key)
	if err != nil {
		w.config.Log.Error("cannot read a container's OOM counter", "container", c.key, "error", err)
	}
	if oom.Kills == 0 {
		return nil
	}
	return memoryLimitation(oom, cmp.Or(oom.LimitBytes, c.MemoryBytes))
}

func memoryLimitation(oom cgroups.OOM, allowed uint64) *Limitation {
	used := oom.PeakBytes
	if oom.AtOwnLimit {
		used = max(used, allowed) // older kernels keep no peak
	}
	// Schedulers match on the words that Mesos begins with.
	message := fmt.Sprintf("Memory limit exceeded: allowed %s, used %s and needed more", megabytes(allowed), megabytes(used))
	if !oom.AtOwnLimit {
		limit := "no limit"
		if allowed > 0 {
			limit = megabytes(allowed)
		}
		message = fmt.Sprintf("Out of memory: a process was killed because the host, or a cgroup other than the container's own, ran out; allowed %s, used %s", limit, megabytes(used))
	}
	return &Limitation{Reason: mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, Message: message, Resources: scalar("mem", used)}
}

// thousandthsOfMB rounds up, so that an amount just over a limit does not read as equal to it.
func thousandthsOfMB(bytes uint64) int64 {
	const mb = 1 << 20
	return int64(bytes/mb*1000 + (bytes%mb*1000+mb-1)/mb)
}

func megabytes(bytes uint64) string { return resources.FormatScalar(thousandthsOfMB(bytes)) + "MB" }

func scalar(name string, bytes uint64) []*mesos.Resource {
	amount := resources.Float(thousandthsOfMB(bytes))
	return []*mesos.Resource{{Name: &name, Type: mesos.Value_SCALAR.Enum(), Scalar: &mesos.Value_Scalar{Value: &amount}}}
}
