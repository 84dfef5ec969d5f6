package master

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go's default lets the heap double between collections. That has a small
// master collect many times a second, and a large one waste a gigabyte.
const (
	wantedHeadroom            = 128 << 20
	leastPercent, mostPercent = 35, 400
)

// PaceCollector fits the garbage collector to the state's size, until ctx ends. GOGC overrides it.
func PaceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for set, ticker := 0, time.NewTicker(time.Second); ctx.Err() == nil; <-ticker.C {
		metrics.Read(live)
		if percent := int(min(max(100*wantedHeadroom/(live[0].Value.Uint64()+1), leastPercent), mostPercent)); percent != set {
			set = percent
			debug.SetGCPercent(percent)
		}
	}
}
