package leader

import "time"

// Clock keeps log time on one master: the newest entry's time, plus the
// monotonic time since that was stored. An entry is stored after it is made,
// so the clock may lag but never runs ahead, and no grace is ever shortened.
type Clock struct{ offset time.Duration }

// Follow sets the clock by what another master has committed, even backwards:
// that leader's time is the one that its deadlines are in. A leader must not
// follow its own entries, or it would lose the time of each commit.
func (c *Clock) Follow(logTime, monotonic time.Duration) { c.offset = logTime - monotonic }

// At returns the log time at a reading of the same monotonic clock.
func (c *Clock) At(monotonic time.Duration) time.Duration { return monotonic + c.offset }
