//go:build chaos || soak

package chaos

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/reeve/reeve/api/mesos"
)

// behaviour is what a task's command does.
type behaviour int

const (
	exits    behaviour = iota // with task.code
	overeats                  // and is killed at its memory limit
	sleeps                    // until it is signalled
	lingers                   // deaf to SIGTERM, until the hard stop
)

// task is all that was seen of one task.
type task struct {
	id            string
	does          behaviour
	code          int
	app           *app
	agentID, host string
	launched      time.Time
	// pids has one entry for each start.
	pids []int
	// clashed says that the task found its port's lock held.
	clashed bool
	// known says that the masters sent an update that needs an acknowledgement.
	known bool
	// killed says that a KILL was sent, whatever its answer.
	killed bool
	// diedEarly says that the process was gone when nothing had allowed that yet.
	diedEarly bool
	// outlived says that the process still ran when a teardown was reported as done.
	outlived bool
	// ends are the terminal updates, with repeats. endSeen is when the first came.
	ends    []*mesos.TaskStatus
	endSeen time.Time
	// endOwed says that the framework waited for the end, and gave up.
	endOwed bool
	calls   []call
}

func (t *task) longLived() bool { return t.does == sleeps || t.does == lingers }

// app is all that was seen of one framework.
type app struct {
	id string
	// tornDown is when the first teardown was sent.
	tornDown  time.Time
	teardowns []call
	sleepers  []*task
}

// incident is a fault on one node.
type incident struct {
	kind, node  string
	from, until time.Time
}

// ledger is the evidence. Its mutex guards every task and app too.
type ledger struct {
	sync.Mutex
	tasks     map[string]*task
	apps      int
	started   int
	incidents []*incident
	// identities has each host's agent IDs, in the order of their first offers.
	identities map[string][]string
	// complaints are broken promises that need no judging.
	complaints []string

	starts     *os.File
	startsRead int64
}

func (l *ledger) complain(format string, args ...any) {
	l.complaints = append(l.complaints, time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// readStarts takes in the lines that tasks have appended since the last time.
func (l *ledger) readStarts() {
	buffer := make([]byte, 16<<10)
	for {
		n, _ := l.starts.ReadAt(buffer, l.startsRead) // A short read comes with io.EOF.
		whole := string(buffer[:n])
		whole = whole[:strings.LastIndexByte(whole, '\n')+1]
		if whole == "" {
			return
		}
		l.startsRead += int64(len(whole))
		for line := range strings.Lines(whole) {
			var event, id string
			var pid int
			_, err := fmt.Sscan(line, &event, &id, &pid)
			switch t := l.tasks[id]; {
			case err != nil || t == nil:
				l.complain("a task that nobody launched wrote %q", line)
			case event == "clash":
				t.clashed = true
			default:
				t.pids = append(t.pids, pid)
				l.started++
			}
		}
	}
}

// progress counts the launches, and those of them that really started.
func (l *ledger) progress() (launched, started int) {
	l.Lock()
	defer l.Unlock()
	l.readStarts()
	return len(l.tasks), l.started
}
