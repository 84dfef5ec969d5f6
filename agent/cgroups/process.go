//go:build linux

package cgroups

import (
	"bytes"
	"os"
	"strconv"
	"time"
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
	return Process{
		Pid: pid, Parent: int(field(4)), Group: int(field(5)),
		Born:          time.Duration(field(22)) * clockTick,
		User:          time.Duration(field(14)+field(16)) * clockTick,
		System:        time.Duration(field(15)+field(17)) * clockTick,
		Threads:       int(field(20)),
		ResidentBytes: field(24) * uint64(os.Getpagesize()),
	}, true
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
