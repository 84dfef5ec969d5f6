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

func TestSoakLimitsUnderLoad(t *testing.T) {
	loadEveryCPU(t)
	for name, test := range map[string]func(*testing.T, int){"undisturbed": everyLimitKeepsItsReason, "with kills": limitsSurviveKills} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, 200)
		})
	}
}
