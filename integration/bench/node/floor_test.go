//go:build bench

package node

import (
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// floor forks the commands and does nothing else: no cgroup, sandbox, journal or network.
type floor struct{ t *testing.T }

type forked struct {
	t    *testing.T
	pids []int
}

func (f floor) launch(count int, argv ...string) job {
	j := forked{f.t, make([]int, count)}
	forkers := 2 * runtime.NumCPU()
	var done sync.WaitGroup
	for first := range forkers {
		done.Go(func() {
			for i := first; i < count; i += forkers {
				var err error
				j.pids[i], err = syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
				assert.NoError(f.t, err)
			}
		})
	}
	done.Wait()
	if f.t.Failed() {
		f.t.FailNow()
	}
	return j
}

func (forked) awaitRunning() {}

func (j forked) awaitFinished() {
	for _, pid := range j.pids {
		_, err := syscall.Wait4(pid, nil, 0, nil)
		assert.NoError(j.t, err)
	}
}

func (j forked) stop() {
	for _, pid := range j.pids {
		assert.NoError(j.t, syscall.Kill(pid, syscall.SIGTERM))
	}
	j.awaitFinished()
}
