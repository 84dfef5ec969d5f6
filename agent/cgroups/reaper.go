//go:build linux

package cgroups

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// reaperTracker does without cgroups. A leaf's processes are the descendants
// of the subreaper that has a lock on its directory. The kernel names a lock's
// holder and drops the lock when that exits, so no pid is remembered.
type reaperTracker struct{ root string }

func holdDir(dir string) (release func(), err error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", dir, err)
	}
	if err := unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		unix.Close(fd)
		return nil, pathError("lock", dir, err)
	}
	return func() { unix.Close(fd) }, nil
}

// totalsFile is where a leaf's subreaper leaves what a cgroup would have counted.
const totalsFile = "/totals"

// saveReapedTotals has only the peak of the largest process. A child begins with its
// parent's peak, so one that is no higher says nothing about the task, and is left out.
func saveReapedTotals(dir string) {
	var reaped unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped) != nil {
		return
	}
	text := fmt.Appendf(nil, "cpu_nanos %d\n", reaped.Utime.Nano()+reaped.Stime.Nano())
	if uint64(reaped.Maxrss) > ownPeakKilobytes() {
		text = fmt.Appendf(text, "peak_bytes %d\n", reaped.Maxrss<<10)
	}
	_ = os.WriteFile(dir+totalsFile, text, 0o600) // without it, they are unknown
}

// ownPeakKilobytes, unlike getrusage, leaves out what the process had before exec.
func ownPeakKilobytes() uint64 {
	status, _ := readControl("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	amount, _, _ := bytes.Cut(rest, []byte("kB"))
	return number(amount)
}

func reapedTotals(dir string) Totals {
	saved := readCounters(dir + totalsFile)
	return Totals{PeakMemoryBytes: saved.get("peak_bytes"), CPUNanos: saved.get("cpu_nanos")}
}

// holders returns the directories at or beneath path that are locked, by holder.
func (r reaperTracker) holders(path string) (map[int]string, error) {
	holders := map[int]string{}
	err := walk(r.root+path, func(dir string) error {
		fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return pathError("open", dir, err)
		}
		defer unix.Close(fd)
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		err = unix.FcntlFlock(uintptr(fd), unix.F_GETLK, &lock)
		if err == nil && lock.Type != unix.F_UNLCK && lock.Pid > 0 {
			holders[int(lock.Pid)] = strings.TrimPrefix(dir, r.root)
		}
		return pathError("test the lock of", dir, err)
	})
	return holders, err
}

func (r reaperTracker) populated(path string) (bool, error) {
	holders, err := r.holders(path)
	return len(holders) > 0, err
}

func (r reaperTracker) processes(path string, asked time.Time) ([]Process, error) {
	holders, err := r.holders(path)
	if err != nil || len(holders) == 0 {
		return nil, err
	}
	table, err := processesSince(asked)
	var found []Process
	for holder, leaf := range holders {
		if leaf != keeperLeaf {
			found = append(found, table.descendants(holder)...)
		}
	}
	return found, err
}

var lastListing struct {
	sync.Mutex
	began time.Time
	table processTable
}

// processesSince shares one listing of /proc among all who wait for it.
func processesSince(asked time.Time) (processTable, error) {
	lastListing.Lock()
	defer lastListing.Unlock()
	if !lastListing.began.After(asked) {
		began := time.Now()
		table, err := readProcessTable()
		if err != nil {
			return nil, err
		}
		lastListing.began, lastListing.table = began, table
	}
	return lastListing.table, nil
}

func (r reaperTracker) pids(path string, since time.Time) ([]int, error) {
	processes, err := r.processes(path, since)
	pids := make([]int, len(processes))
	for i, process := range processes {
		pids[i] = process.Pid
	}
	return pids, err
}

func (r reaperTracker) signal(path string, signal syscall.Signal) error {
	processes, err := r.processes(path, time.Now())
	return errors.Join(err, signalAll(processes, signal))
}

func (r reaperTracker) kill(path string, insist bool) error {
	err := r.signal(path, unix.SIGKILL)
	if !insist {
		return err
	}
	holders, _ := r.holders(path)
	for holder, leaf := range holders {
		// A stopped subreaper reaps nothing. The keeper leaves by itself unless it is stuck.
		signal := unix.SIGCONT
		if leaf == keeperLeaf {
			signal = unix.SIGKILL
		}
		err = errors.Join(err, signalIf(holder, signal, func() bool {
			now, _ := r.holders(leaf)
			return now[holder] == leaf
		}))
	}
	return err
}

func (r reaperTracker) containerOf(pid int) (link.UnitKey, bool) {
	holders, _ := r.holders("")
	for process, ok := ReadProcess(pid); ok; process, ok = ReadProcess(process.Parent) {
		if leaf, held := holders[process.Parent]; held {
			name, _, _ := strings.Cut(leaf[1:], "/")
			key, err := link.ParseKey(name)
			return key, err == nil
		}
	}
	return link.UnitKey{}, false
}

// signalAll signals those of the processes whose pids have not been reused.
func signalAll(processes []Process, signal syscall.Signal) error {
	var err error
	for _, listed := range processes {
		err = errors.Join(err, signalIf(listed.Pid, signal, func() bool {
			now, ok := ReadProcess(listed.Pid)
			same := ok && now.Born == listed.Born
			// Killing the group catches children forked since the listing. Only a
			// subreaper's own child can be in a group that is not the leaf's, until it calls setsid.
			if same && signal == unix.SIGKILL && now.Group > 1 && now.Group != now.Parent {
				_ = unix.Kill(-now.Group, signal)
			}
			return same
		}))
	}
	return err
}

// KillStrays kills the caller's descendants, except for the children that
// spare accepts and theirs. It reports whether it found any. A subreaper uses
// it on the processes that fell to it when a lower one was killed.
func KillStrays(spare func(child int) bool) (found bool, err error) {
	table, err := readProcessTable()
	self := os.Getpid()
	table[self] = slices.DeleteFunc(table[self], func(child Process) bool { return spare(child.Pid) })
	strays := table.descendants(self)
	return len(strays) > 0, errors.Join(err, signalAll(strays, unix.SIGKILL))
}
