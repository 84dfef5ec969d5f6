//go:build linux

package cgroups

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// kernelTracker asks every hierarchy, since a root task may have left one of them.
type kernelTracker struct{ layout }

func (k kernelTracker) populated(path string) (bool, error) {
	if k.Unified != "" {
		events, err := readControl(k.Unified + path + "/cgroup.events")
		if populated := counters(events).get("populated") == 1; populated || ignoreMissing(err) != nil {
			return populated, err
		}
	}
	// One v1 hierarchy stands for all. Removing the container finds what is only in another.
	if k.Pids == "" || k.Pids == k.Unified {
		return false, nil
	}
	pids, err := pidsBeneath(k.Pids + path)
	return slices.ContainsFunc(pids, func(pid int) bool { return k.holds(path, pid) }), err
}

func (k kernelTracker) pids(path string, _ time.Time) ([]int, error) {
	return pidsBeneath(k.trackingDir() + path)
}

func (k kernelTracker) signal(path string, signal syscall.Signal) error {
	return k.signalIn(k.trackingDir(), path, signal)
}

func (k kernelTracker) signalIn(hierarchy, path string, signal syscall.Signal) error {
	pids, err := pidsBeneath(hierarchy + path)
	for _, pid := range pids {
		err = errors.Join(err, signalIf(pid, signal, func() bool { return k.holds(path, pid) }))
	}
	return err
}

func (k kernelTracker) kill(path string, insist bool) error {
	if k.Unified != "" && !insist {
		wasPopulated := readCounters(k.Unified+path+"/cgroup.events").get("populated") == 1
		if wasPopulated && writeControl(k.Unified+path+"/cgroup.kill", "1") == nil {
			return nil
		}
	}
	// Without cgroup.kill (before Linux 5.14, or outside v2), forks must be stopped or they could outrun the signals.
	if k.Pids != "" {
		_ = writeControl(k.Pids+path+"/pids.max", "0") // a task's leaf has no such file
	}
	var err error
	for _, dir := range k.dirs() {
		err = errors.Join(err, k.signalIn(dir, path, unix.SIGKILL))
	}
	if insist {
		k.thaw(path)
	}
	return err
}

// thaw moves processes out of the v1 freezer, in which even SIGKILL waits.
func (k kernelTracker) thaw(path string) {
	if k.Freezer == "" || os.MkdirAll(k.Freezer, 0o755) != nil {
		return
	}
	pids, _ := pidsBeneath(k.trackingDir() + path)
	for _, pid := range pids {
		if k.holds(path, pid) {
			_ = writeControl(k.Freezer+"/cgroup.procs", strconv.Itoa(pid)) // the next round tries again
		}
	}
}

// holds goes by a process's main thread, so it is false for the keeper while one of its threads visits.
func (k kernelTracker) holds(path string, pid int) bool {
	membership, cgroup := readMembership(pid), "/"+k.Name+path
	return strings.Contains(membership, cgroup+"\n") || strings.Contains(membership, cgroup+"/")
}

func (k kernelTracker) containerOf(pid int) (link.UnitKey, bool) {
	for line := range strings.Lines(readMembership(pid)) {
		if _, path, found := strings.Cut(strings.TrimSuffix(line, "\n"), "/"+k.Name+"/"); found {
			name, _, _ := strings.Cut(path, "/")
			key, err := link.ParseKey(name)
			return key, err == nil
		}
	}
	return link.UnitKey{}, false
}

func pidsBeneath(dir string) ([]int, error) {
	var all []int
	err := walk(dir, func(dir string) error {
		pids, err := readPids(dir)
		all = append(all, pids...)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return nil // a threaded cgroup's processes are listed in its parent
		}
		return err
	})
	slices.Sort(all)
	return slices.Compact(all), err
}

func readPids(dir string) ([]int, error) {
	text, err := readControl(dir + "/cgroup.procs")
	var pids []int
	for line := range bytes.Lines(text) {
		pids = append(pids, int(number(line)))
	}
	return pids, err
}
