package leader

import (
	"time"

	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
)

const (
	// maxBacklog is how many bytes may wait on a stream before its scheduler is evicted.
	maxBacklog = 64 << 20
	itemBytes  = 80
	// pullEvents and pullVisits bound one Pull, so that it holds nobody else up.
	pullEvents = 256
	pullVisits = 4096
)

// Stream is one subscription. It holds names of tasks, not their updates:
// those are read from the state when the scheduler is ready for them.
type Stream struct {
	// ID is the Mesos-Stream-Id.
	ID string

	app, caller string
	closed      bool
	items       queue[item]
	backlog     int
	// flights has the tasks with updates under way, by ID.
	flights map[string]*flight
	// resends has one queue for each delay, so each is in order of time.
	resends          [resendSteps]queue[resend]
	resendOperations time.Duration
	// redelivery finds the updates that were pending at subscription; reconciliation answers an empty RECONCILE.
	redelivery, reconciliation cursor
}

// item is an event, or the promise of one about a task.
type item struct {
	event *schedulerpb.Event
	about topic
	// node is the agent that a reconciliation named.
	task, node string
	// bytes is what it adds to the backlog.
	bytes int
}

type topic uint8

const (
	pendingUpdate topic = iota
	reconciled
	unreachable
	returned
)

// cursor walks an app's tasks in slices.
type cursor struct {
	running bool
	from    string
}

func (s *Stream) end(message string) {
	*s = Stream{ID: s.ID, app: s.app, closed: true}
	if message != "" {
		s.items.push(item{event: &schedulerpb.Event{Type: schedulerpb.Event_ERROR.Enum(), Error: &schedulerpb.Event_Error{Message: &message}}})
	}
}

func (l *Leader) enqueue(stream *Stream, next item) {
	if stream.closed {
		return
	}
	if stream.items.len() == 0 {
		l.effects.Wake = append(l.effects.Wake, stream)
	}
	next.bytes = itemBytes + len(next.task) + len(next.node) + next.event.SizeVT()
	stream.items.push(next)
	if stream.backlog += next.bytes; stream.backlog > maxBacklog {
		l.Evict(stream)
	}
}

// tell sends an event to an app's scheduler, if it is there.
func (l *Leader) tell(app string, event *schedulerpb.Event) {
	if stream := l.streamOf(app); stream != nil {
		l.enqueue(stream, item{event: event})
	}
}

// Pulled is one slice of a stream. Its events must not be changed.
type Pulled struct {
	Events []*schedulerpb.Event
	// More says to Pull again without waiting to be woken.
	More bool
	// Closed says that these events are the last.
	Closed bool
}

// Pull returns a stream's next events.
func (l *Leader) Pull(stream *Stream) Pulled {
	var pulled Pulled
	add := func(event *schedulerpb.Event) {
		if event != nil {
			pulled.Events = append(pulled.Events, event)
		}
	}
	app := l.state.App(stream.app)
	for range min(stream.items.len(), pullEvents) {
		next := stream.items.pop()
		stream.backlog -= next.bytes
		switch {
		case next.event != nil:
			add(next.event)
		case next.about == pendingUpdate:
			add(l.nextUpdate(stream, app, next.task, l.task(stream, next.task)))
		default:
			task := l.state.Task(stream.app, next.task)
			add(l.overdueEnd(stream, app, task))
			add(l.notice(stream, app, next, task))
		}
	}
	// A cursor waits for the queue, so that a scheduler that lags is not given ever more.
	if stream.items.len() < pullEvents {
		l.walk(stream, &stream.redelivery, func(task *fsm.Unit) bool {
			l.queueUpdate(stream, task)
			return len(task.Pending) > 0
		})
	}
	l.walk(stream, &stream.reconciliation, func(task *fsm.Unit) bool {
		if !l.outOfReach(task) && !stream.forgot(task) {
			add(l.overdueEnd(stream, app, task))
			add(l.latestState(stream, app, task))
		}
		return true
	})
	pulled.More = stream.items.len() > 0 || stream.redelivery.running || stream.reconciliation.running
	pulled.Closed = stream.closed && !pulled.More
	return pulled
}

// walk visits the next slice of tasks. visit says whether it made an event.
func (l *Leader) walk(stream *Stream, c *cursor, visit func(*fsm.Unit) bool) {
	if !c.running {
		return
	}
	visits, events := 0, 0
	for task := range l.state.Tasks(stream.app, c.from) {
		if visits++; visits > pullVisits || events == pullEvents {
			c.from = task.ID
			return
		}
		if visit(task) {
			events++
		}
		if stream.closed {
			break
		}
	}
	*c = cursor{}
}
