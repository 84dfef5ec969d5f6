package leader

import "time"

// Clock keeps log time on one master: the newest entry's time, plus the
// monotonic time since that was applied. An entry is applied after it is made,
// so the clock may lag but never runs ahead, and no grace is ever shortened.
type Clock struct {
	offset  time.Duration
	started bool
}

// Observe notes a log time that was committed by the given reading of a monotonic clock.
func (c *Clock) Observe(logTime, monotonic time.Duration) {
	if offset := logTime - monotonic; !c.started || offset > c.offset {
		c.offset, c.started = offset, true
	}
}

// At returns the log time at a reading of the same monotonic clock.
func (c *Clock) At(monotonic time.Duration) time.Duration { return monotonic + c.offset }
