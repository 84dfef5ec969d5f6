//go:build linux

package cgroups

import (
	"errors"
	"io/fs"
	"math"
	"strconv"

	"github.com/reeve/reeve/api/link"
)

// Limits are a container's. Zero is no limit.
type Limits struct {
	// MemoryBytes includes swap.
	MemoryBytes uint64
	// CPUs sets the container's weight while cpus are scarce, and MaxCPUs is a hard cap.
	CPUs, MaxCPUs float64
	Pids          int
}

const (
	// The kernel's default period for cpu caps, and its bounds on a quota, in microseconds.
	cpuPeriod, minCPUQuota, maxCPUQuota = 100_000, 1000, 1<<44 - 1
	// Cgroup v1 shows "no limit" as a number above this.
	unlimitedMemory = 1 << 62
	maxPids         = 1 << 22
)

// Resize changes a container's limits. The memory limit never falls, since that could kill a task.
func (t *Tree) Resize(key link.UnitKey, limits Limits) error {
	return t.limit(containerPath(key), limits, false)
}

// limit spares a fresh cgroup the writes that would only repeat its defaults.
func (t *Tree) limit(path string, limits Limits, fresh bool) error {
	var errs []error
	if t.Memory != "" && (limits.MemoryBytes > 0 || !fresh) {
		errs = append(errs, t.limitMemory(path, limits.MemoryBytes, fresh))
	}
	if t.CPU != "" && limits.CPUs > 0 {
		errs = append(errs, t.weighCPU(path, limits.CPUs))
	}
	if t.CPU != "" && (limits.MaxCPUs > 0 || !fresh) {
		errs = append(errs, t.capCPU(path, limits.MaxCPUs))
	}
	if t.Pids != "" && (limits.Pids > 0 || !fresh) {
		value := "max"
		if limits.Pids > 0 {
			value = strconv.Itoa(min(limits.Pids, maxPids))
		}
		errs = append(errs, writeControl(t.Pids+path+"/pids.max", value))
	}
	return errors.Join(errs...)
}

func (t *Tree) limitMemory(path string, bytes uint64, fresh bool) error {
	if bytes == 0 || bytes > unlimitedMemory {
		bytes = math.MaxInt64
	}
	var current uint64
	if !fresh {
		current = t.memoryLimit(path)
	}
	dir, value := t.Memory+path, strconv.FormatUint(max(bytes, current), 10)
	if t.Memory == t.Unified {
		// memory.oom.group stays off: it would kill the keeper along with a child that has not yet called exec.
		return errors.Join(writeControl(dir+"/memory.max", value), ignoreMissing(writeControl(dir+"/memory.swap.max", "0")))
	}
	limitRAM := func() error { return writeControl(dir+"/memory.limit_in_bytes", value) }
	limitSwap := func() error {
		err := writeControl(dir+"/memory.memsw.limit_in_bytes", value)
		if errors.Is(err, fs.ErrNotExist) {
			return writeControl(dir+"/memory.swappiness", "0")
		}
		return err
	}
	// The limit with swap may at no moment be the lower one.
	if current == 0 {
		return errors.Join(limitRAM(), limitSwap())
	}
	return errors.Join(limitSwap(), limitRAM())
}

// memoryLimit gives 0 for no limit.
func (t *Tree) memoryLimit(path string) uint64 {
	limit := readNumber(t.memoryFile(path, "memory.max", "memory.limit_in_bytes"))
	if limit > unlimitedMemory {
		return 0
	}
	return limit
}

// memoryFile picks between a file's names in cgroup v2 and v1.
func (t *Tree) memoryFile(path, v2, v1 string) string {
	if t.Memory == t.Unified {
		return t.Memory + path + "/" + v2
	}
	return t.Memory + path + "/" + v1
}

// weighCPU gives one cpu the kernel's default weight.
func (t *Tree) weighCPU(path string, cpus float64) error {
	if t.CPU == t.Unified {
		return writeControl(t.CPU+path+"/cpu.weight", clamp(cpus*100, 1, 10_000))
	}
	return writeControl(t.CPU+path+"/cpu.shares", clamp(cpus*1024, 2, 1<<18))
}

func (t *Tree) capCPU(path string, cpus float64) error {
	file, quota := "/cpu.cfs_quota_us", "-1"
	if t.CPU == t.Unified {
		file, quota = "/cpu.max", "max"
	}
	if cpus <= 0 || math.IsInf(cpus, 1) {
		return ignoreMissing(writeControl(t.CPU+path+file, quota))
	}
	return writeControl(t.CPU+path+file, clamp(cpus*cpuPeriod, minCPUQuota, maxCPUQuota))
}

func clamp(value, low, high float64) string {
	return strconv.FormatFloat(min(max(value, low), high), 'f', 0, 64)
}
