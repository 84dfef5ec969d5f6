package leader

import (
	"fmt"
	"time"

	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const (
	// An entry is closed once it has this much, though one command may be larger.
	entryBytes    = 1 << 20
	entryCommands = 4096
	// maxInFlight entries overlap their fsyncs. Whatever arrives meanwhile shares the next.
	maxInFlight = 2
	// lazyDelay is how long a command that nobody waits for may wait for company.
	lazyDelay = 50 * time.Millisecond
)

type proposal struct {
	command *fsmpb.Command
	// done is called once the command is applied and its events are handled. It may be nil.
	done func(*fsm.Result)
}

type proposals struct {
	waiting  queue[proposal]
	inFlight queue[[]proposal]
	// due says that an entry must be made at dueAt, even an empty one.
	due   bool
	dueAt time.Duration
	// made and applied count entries.
	made, applied uint64
	lastMadeAt    time.Duration
}

func (l *Leader) propose(command *fsmpb.Command, done func(*fsm.Result)) {
	l.proposals.waiting.push(proposal{command, done})
	l.entryBy(l.now.Log)
}

func (l *Leader) proposeLazily(command *fsmpb.Command, done func(*fsm.Result)) {
	l.proposals.waiting.push(proposal{command, done})
	l.entryBy(l.now.Log + lazyDelay)
}

func (l *Leader) entryBy(deadline time.Duration) {
	if p := &l.proposals; !p.due || deadline < p.dueAt {
		p.due, p.dueAt, l.busy = true, deadline, true
	}
}

// NextEntry returns the next entry for the log, or nil. Entries must be
// proposed in order; if one fails, the Leader must be dropped.
func (l *Leader) NextEntry() *fsmpb.Entry {
	p := &l.proposals
	if !p.due || p.dueAt > l.now.Log || p.inFlight.len() >= maxInFlight {
		return nil
	}
	p.made++
	entry := &fsmpb.Entry{Version: fsm.FormatVersion, Time: int64(l.now.Log), Wall: l.now.Wall.UnixNano(), Batch: p.made}
	var batch []proposal
	for size := 0; p.waiting.len() > 0 && size < entryBytes && len(batch) < entryCommands; {
		next := p.waiting.pop()
		batch, entry.Commands = append(batch, next), append(entry.Commands, next.command)
		size += next.command.SizeVT()
	}
	p.inFlight.push(batch)
	p.due, p.lastMadeAt = p.waiting.len() > 0, l.now.Log
	return entry
}

// Applied follows every Apply of the state in this Leader's term. After an error the Leader must be dropped.
func (l *Leader) Applied(entry *fsmpb.Entry, changes *fsm.Changes) error {
	p := &l.proposals
	if p.applied++; p.inFlight.len() == 0 || entry.Batch != p.applied {
		return fmt.Errorf("entry %d was applied where %d was expected", entry.Batch, p.applied)
	}
	l.busy = true
	l.react(changes)
	for i, proposed := range p.inFlight.pop() {
		if proposed.done != nil {
			proposed.done(&changes.Results[i])
		}
	}
	return nil
}
