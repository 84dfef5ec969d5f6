//go:build bench

package node

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/integration/harness"
)

// processes sorts all in the namespace, but the benchmark and its parent, into tasks and the system's own.
func processes(t *testing.T) (tasks, system procfs.Procs) {
	all, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, p := range all {
		switch name, err := p.Comm(); {
		case err != nil || p.PID == 1 || p.PID == os.Getpid():
		case name == "sleep":
			tasks = append(tasks, p)
		default:
			system = append(system, p)
		}
	}
	return tasks, system
}

func awaitSleepers(t *testing.T, count int) {
	harness.Eventually(t, fmt.Sprint(count, " sleep processes"), func() error {
		if tasks, _ := processes(t); len(tasks) != count {
			return fmt.Errorf("there are %d", len(tasks))
		}
		return nil
	})
}

type weight struct {
	pss           int64
	cpu, agentCPU time.Duration
}

// weigh sums over every process of the system. One that has just exited counts as nothing.
func weigh(t *testing.T) (sum weight) {
	_, system := processes(t)
	for _, p := range system {
		memory, _ := p.ProcSMapsRollup()
		// This is the clock that clock_getcpuclockid(3) gives. /proc counts only in hundredths of a second.
		var cpu unix.Timespec
		_ = unix.ClockGettime(int32(^p.PID<<3|2), &cpu)
		sum.pss, sum.cpu = sum.pss+int64(memory.Pss), sum.cpu+time.Duration(cpu.Nano())
		if args, _ := p.CmdLine(); !slices.Contains(args, "master") && !slices.Contains(args, "-server") {
			sum.agentCPU += time.Duration(cpu.Nano())
		}
	}
	return sum
}

// resident counts a binary's pages once for each process that maps them, as RSS does.
func resident(t *testing.T, pids []int) (all, anonymous uint64) {
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		require.NoError(t, err)
		status, err := p.NewStatus()
		require.NoError(t, err)
		all, anonymous = all+status.VmRSS, anonymous+status.RssAnon
	}
	return all, anonymous
}
