//go:build linux

package cgroups

import (
	"bytes"
	"cmp"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// clockTick is the unit of times in /proc on every Linux port that Go supports.
const clockTick = 10 * time.Millisecond

// Process is what /proc/PID/stat says.
type Process struct {
	Pid, Parent, Group int
	// Born counts from boot, and is rounded down.
	Born time.Duration
	// User and System include the children that the process has waited for.
	User, System  time.Duration
	Threads       int
	ResidentBytes uint64
	// background says that it ignores SIGINT and SIGQUIT, as a shell makes the commands that it starts with & do.
	background bool
}

// ReadProcess returns false for a process that is gone.
func ReadProcess(pid int) (Process, bool) {
	text, _ := readControl("/proc/" + strconv.Itoa(pid) + "/stat")
	return parseProcess(pid, text)
}

func parseProcess(pid int, stat []byte) (Process, bool) {
	// The command's name comes second, in parentheses, and may hold anything.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 22 {
		return Process{}, false
	}
	field := func(n int) uint64 { return number(fields[n-3]) } // numbered as in proc(5)
	const keyboardSignals = 1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1)
	return Process{
		Pid: pid, Parent: int(field(4)), Group: int(field(5)),
		Born:          time.Duration(field(22)) * clockTick,
		User:          time.Duration(field(14)+field(16)) * clockTick,
		System:        time.Duration(field(15)+field(17)) * clockTick,
		Threads:       int(field(20)),
		ResidentBytes: field(24) * uint64(os.Getpagesize()),
		background:    len(fields) >= 31 && field(33)&keyboardSignals == keyboardSignals,
	}, true
}

// FindMain looks for the main process of a task whose pid was never recorded: the oldest one in its leaf that leads a
// session, as each is started to. That rules out what a main process leaves behind, whether orphaned, forked twice or
// sent to the background.
func (t *Tree) FindMain(task link.UnitKey) (main Process, found bool) {
	containers, _ := t.List() // What cannot be listed is not found.
	for _, container := range containers {
		pids, _ := t.tracker.pids(Leaf{Container: container, Task: task}.path(), time.Now())
		for _, pid := range pids {
			process, alive := ReadProcess(pid)
			if session, _ := unix.Getsid(pid); !alive || session != pid || process.background {
				continue
			}
			if !found || cmp.Or(cmp.Compare(process.Born, main.Born), cmp.Compare(pid, main.Pid)) < 0 {
				main, found = process, true
			}
		}
	}
	return main, found
}

// processTable has the host's processes by parent.
type processTable map[int][]Process

func readProcessTable() (processTable, error) {
	entries, err := os.ReadDir("/proc")
	table := processTable{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if process, ok := ReadProcess(pid); ok {
				table[process.Parent] = append(table[process.Parent], process)
			}
		}
	}
	return table, err
}

func (t processTable) descendants(ancestors ...int) []Process {
	var found []Process
	for _, ancestor := range ancestors {
		found = append(found, t[ancestor]...)
	}
	// Pids that were reused during the listing could form a cycle.
	seen := map[int]bool{}
	for i := 0; i < len(found); i++ {
		if pid := found[i].Pid; !seen[pid] {
			seen[pid] = true
			found = append(found, t[pid]...)
		}
	}
	return found
}
