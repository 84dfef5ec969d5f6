//go:build soak

package integration

import (
	"runtime"
	"sync/atomic"
	"testing"
)

// loadEveryCPU spins until the test ends.
func loadEveryCPU(t *testing.T) {
	var done atomic.Bool
	t.Cleanup(func() { done.Store(true) })
	for range runtime.NumCPU() {
		go func() {
			for !done.Load() {
				runtime.Gosched()
			}
		}()
	}
}

func TestSoakLimitsKeepTheirReasonsUnderLoad(t *testing.T) {
	loadEveryCPU(t)
	everyLimitKeepsItsReason(t, 200)
}

func TestSoakLimitsSurviveKillsUnderLoad(t *testing.T) {
	loadEveryCPU(t)
	limitsSurviveKills(t, 200)
}
