package sim

import (
	"flag"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	schedules = flag.Uint64("schedules", 2000, "how many seeds to run")
	timeLimit = flag.Duration("for", 24*time.Hour, "stop after this long")
	traceLen  = flag.Int("steps", 40, "how many steps to print, of a failure or of a single schedule")
)

func TestPromisesHoldUnderFaults(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	var begun, ran, steps, faults, started atomic.Uint64
	var failure sync.Once
	deadline := time.Now().Add(*timeLimit)
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := begun.Add(1); n <= *schedules && time.Now().Before(deadline) && !t.Failed(); n = begun.Add(1) {
				seed := *firstSeed + n - 1
				outcome := Run(seed, false)
				ran.Add(1)
				steps.Add(uint64(outcome.Steps))
				faults.Add(uint64(outcome.Faults))
				started.Add(uint64(outcome.Started))
				if outcome.Violation != "" {
					failure.Do(func() { report(t, seed) })
				} else if *schedules == 1 {
					t.Logf("seed %d:\n%s", seed, lastSteps(Run(seed, true)))
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d schedules, %d steps, %d faults, %d tasks started", ran.Load(), steps.Load(), faults.Load(), started.Load())
	if ran.Load() >= 100 {
		require.Greater(t, started.Load(), ran.Load(), "too few tasks ran for the schedules to show anything")
	}
}

func report(t *testing.T, seed uint64) {
	replay := Run(seed, true)
	t.Errorf("seed %d: %s\n%s\nreplay: go test ./integration/sim -run Promises -seed %d -schedules 1 -steps 1000",
		seed, replay.Violation, lastSteps(replay), seed)
}

func lastSteps(outcome Outcome) string {
	return strings.Join(outcome.Trace[max(0, len(outcome.Trace)-*traceLen):], "\n")
}

func TestAPortThatPassedToANewerTaskStaysInUseAfterARestore(t *testing.T) {
	require.Empty(t, Run(99177, false).Violation)
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(200) {
		first, quiet := Run(seed, true), Run(seed, false)
		require.Equal(t, first, Run(seed, true), "seed %d", seed)
		first.Trace = nil
		require.Equal(t, first, quiet, "tracing changed seed %d", seed)
	}
}
