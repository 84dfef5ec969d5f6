// Package heap fits Go's garbage collector to a daemon that works in bursts.
package heap

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/reeve/reeve/api/pace"
)

// Go's default lets the heap double between collections. That has a small
// daemon collect many times a second, and a large one waste a gigabyte.
const (
	wantedHeadroom            = 320 << 20
	leastPercent, mostPercent = 35, 400
)

// Left alone, Go keeps what a burst took for minutes. A heap that is cheap to
// collect is given back after a quiet second, if there is enough to gain.
const (
	cheapHeap   = 64 << 20
	quietSecond = 256 << 10
	worthwhile  = 1 << 20
)

const startupSeconds = 4

// Tend runs until ctx ends. Setting GOGC turns it off.
func Tend(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	var percent int
	var secondAgo, atRelease uint64
	for seconds := 0; ctx.Err() == nil; <-pace.Next(time.Second) {
		metrics.Read(samples)
		live, allocated := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if fitting := int(min(max(100*wantedHeadroom/(live+1), leastPercent), mostPercent)); fitting != percent {
			percent = fitting
			debug.SetGCPercent(percent)
		}
		if live < cheapHeap && allocated-secondAgo < quietSecond && allocated-atRelease > max(worthwhile, live) {
			atRelease = allocated
			debug.FreeOSMemory()
		}
		secondAgo = allocated
		if seconds++; seconds == startupSeconds {
			unmapStartupPages()
		}
	}
}
