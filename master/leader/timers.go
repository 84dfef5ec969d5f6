package leader

import (
	"time"

	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const (
	tickInterval  = 100 * time.Millisecond
	sweepInterval = time.Second
	// graceBeat is how often log time is written down while a grace runs. A master
	// that restarts then knows the time, and does not lengthen the grace if it leads.
	graceBeat = 250 * time.Millisecond
)

type timers struct {
	nextTick, nextSweep time.Duration
	tidying             bool
	// calm says that no deadline is near, and that nothing has happened since the last tick. The next can wait for the sweep.
	calm bool
}

// Advance does what is due, and returns how soon it must be called again.
func (l *Leader) Advance() time.Duration {
	now, t := l.now.Log, &l.timers
	if now >= t.nextTick {
		t.nextTick, t.calm = now+tickInterval, true
		l.tickFrameworks()
		l.tickGraces()
	}
	if now >= t.nextSweep {
		t.nextSweep = now + sweepInterval
		l.invite()
		l.sweepAgents()
		l.tidy()
	}
	next := t.nextTick
	if t.calm = t.calm && !l.busy && l.inGrace.Len() == 0; t.calm {
		next = t.nextSweep
	}
	next = min(next, l.allocate())
	if p := &l.proposals; p.due && p.dueAt > now {
		next = min(next, p.dueAt)
	}
	l.busy = false
	return max(next-now, 0)
}

func (l *Leader) tidy() {
	if l.timers.tidying || !l.state.NeedsTidy(l.now.Log) {
		return
	}
	l.timers.tidying = true
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_Tidy{Tidy: &fsmpb.Tidy{}}}, func(*fsm.Result) {
		l.timers.tidying = false
		l.tidy()
	})
}
