// Package pace makes a daemon's periodic chores fall due together. Waking an idle process costs more than most of them do.
package pace

import "time"

// origin differs between processes, so that a fleet does not move in step.
var origin = time.Now()

// Next returns a channel that gets a value at the next multiple of interval.
func Next(interval time.Duration) <-chan time.Time {
	return time.After(interval - time.Since(origin)%interval)
}
