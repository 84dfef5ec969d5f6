//go:build soak

package raftnode

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHugeEntriesUnderCPULoadCauseNoElection(t *testing.T) {
	c := startCluster(t, 3)
	leader := c.leader()
	term, end := leader.raft.CurrentTerm(), time.Now().Add(15*time.Second)
	for range 2 * runtime.NumCPU() {
		go func() {
			for time.Now().Before(end) {
			}
		}()
	}
	written := 0
	for data := make([]byte, 32<<20); time.Now().Before(end); written += 2 {
		first, second := leader.Propose(data), leader.Propose(data)
		require.NoError(t, first.Error())
		require.NoError(t, second.Error())
	}
	t.Logf("%d entries of 32 MiB", written)
	for _, m := range c {
		require.Equal(t, term, m.raft.CurrentTerm())
	}
}
