package overview

import (
	"slices"
	"sync"
	"time"

	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
)

const (
	// SampleInterval is how often a History expects a sample.
	SampleInterval = 5 * time.Second
	// MaxSpan is how far back a History goes.
	MaxSpan = 24 * time.Hour
	// maxMeans is about the most points in an answer.
	maxMeans = 180
)

var charted = [...]string{"cpus", "mem", "disk", "gpus"}

// sample has arrays where a point has maps, so that a day of them is under 2 MB.
type sample struct {
	time        time.Time
	tasks       int64
	total, used [len(charted)]int64
}

// History remembers the cluster's use. The zero value is empty, and safe for concurrent use.
type History struct {
	mu      sync.Mutex
	samples []sample
}

// Record adds a sample, and forgets those older than MaxSpan.
func (h *History) Record(state *fsm.State, now time.Time) {
	latest := takeSample(state, now)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.since(now.Add(-MaxSpan)), latest)
}

// Usage gives the span that ends now, with state as its last point.
func (h *History) Usage(state *fsm.State, now time.Time, span time.Duration) report.Usage {
	h.mu.Lock()
	samples := h.since(now.Add(-span)) // Samples are only ever appended, so these stay as they are.
	h.mu.Unlock()
	var usage report.Usage
	if len(samples) > 0 {
		// Intervals are fixed on the clock, so that a chart keeps its shape from one answer to the next.
		interval := now.Sub(samples[0].time).Truncate(maxMeans*SampleInterval)/maxMeans + SampleInterval
		for len(samples) > 0 {
			count := 1
			for count < len(samples) && samples[count].time.Truncate(interval).Equal(samples[0].time.Truncate(interval)) {
				count++
			}
			usage.Points, samples = append(usage.Points, mean(samples[:count])), samples[count:]
		}
	}
	usage.Points = append(usage.Points, mean([]sample{takeSample(state, now)}))
	return usage
}

func (h *History) since(start time.Time) []sample {
	first, _ := slices.BinarySearchFunc(h.samples, start, func(s sample, start time.Time) int { return s.time.Compare(start) })
	return h.samples[first:]
}

// takeSample uses only replicated state, which a follower has too.
func takeSample(state *fsm.State, now time.Time) sample {
	s := sample{time: now}
	total, used := capacity(state, func(node *fsm.Node) bool { return node.Status == fsm.Reachable })
	for i, name := range charted {
		s.total[i], s.used[i] = total[name], used[name]
	}
	for app := range state.Apps() {
		s.tasks += int64(app.Tasks)
	}
	return s
}

func mean(samples []sample) report.UsagePoint {
	of := func(value func(*sample) int64) int64 {
		sum := 0.0
		for i := range samples {
			sum += float64(value(&samples[i]))
		}
		return int64(sum/float64(len(samples)) + 0.5)
	}
	point := report.UsagePoint{
		Time: samples[0].time.UTC(), Tasks: of(func(s *sample) int64 { return s.tasks }),
		Total: resources.Quantities{}, Used: resources.Quantities{},
	}
	for i, name := range charted {
		point.Total[name], point.Used[name] = of(func(s *sample) int64 { return s.total[i] }), of(func(s *sample) int64 { return s.used[i] })
	}
	return point
}
