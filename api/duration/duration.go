// Package duration reads and writes durations in Go's and Mesos's spellings.
package duration

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/mesos"
)

// Mesos's units, from the largest to the smallest.
var units = []struct {
	name string
	size time.Duration
}{
	{"weeks", 7 * 24 * time.Hour},
	{"days", 24 * time.Hour},
	{"hrs", time.Hour},
	{"mins", time.Minute},
	{"secs", time.Second},
	{"ms", time.Millisecond},
	{"us", time.Microsecond},
	{"ns", time.Nanosecond},
}

// Parse reads a duration in Go's form ("1m30s") or Mesos's ("90secs", "1.5days").
// It refuses negative ones. An oversized one saturates at mesos.MaxDuration.
func Parse(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("the duration %q is negative; give zero or more", text)
	}
	if d, err := time.ParseDuration(text); err == nil {
		return min(d, mesos.MaxDuration), nil
	}
	for _, unit := range units {
		number, ok := strings.CutSuffix(text, unit.name)
		if !ok || strings.Trim(number, "0123456789. ") != "" {
			continue
		}
		if count, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil {
			return time.Duration(math.Round(min(count*float64(unit.size), float64(mesos.MaxDuration)))), nil
		}
	}
	return 0, fmt.Errorf("%q is not a duration; write a number and a unit, such as 10s, 1h30m, 10secs or 2days", text)
}

// FormatMesos writes d as Mesos's clients parse it, in the largest unit that divides it: "90secs", "5mins".
func FormatMesos(d time.Duration) string {
	for _, unit := range units {
		if d != 0 && d%unit.size == 0 {
			return strconv.FormatInt(int64(d/unit.size), 10) + unit.name
		}
	}
	return "0ns"
}
