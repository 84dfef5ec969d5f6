package leader

import (
	"slices"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/fsm"
)

// Observation is what one event of the operators' stream is made from. Its
// records are copies, so that any goroutine can make the event.
type Observation struct {
	Type masterpb.Event_Type
	// Principal owns the framework or the task.
	Principal string
	// App is set for the events of a framework, and Node for those of an agent.
	App  *fsm.App
	Node *fsm.Node
	// Connected is about the one of them that is set.
	Connected bool
	// Task is set for the events of a task. Its Latest is the update to report.
	Task *fsm.Unit
	// Unreachable says that the task's agent has just become so.
	Unreachable bool
}

// Watcher is a subscriber to the operators' events.
type Watcher struct {
	// Deliver must not block, or change what it is given.
	Deliver func([]Observation)
}

type watching struct {
	watchers []*Watcher
	pending  []Observation
	// told has the frameworks that pending already reports on.
	told map[string]bool
}

// Watch returns the present state, and delivers all that happens after it.
func (l *Leader) Watch(w *Watcher) Snapshot {
	l.flushObservations()
	l.watching.watchers = append(l.watching.watchers, w)
	return l.Snapshot()
}

// Unwatch undoes Watch.
func (l *Leader) Unwatch(w *Watcher) {
	l.watching.watchers = slices.DeleteFunc(l.watching.watchers, func(other *Watcher) bool { return other == w })
}

func (l *Leader) observe(event *fsm.Event) {
	if len(l.watching.watchers) == 0 {
		return
	}
	switch event.Kind {
	case fsm.AppAdded:
		l.observeApp(masterpb.Event_FRAMEWORK_ADDED, event.App)
	case fsm.AppUpdated:
		l.observeApp(masterpb.Event_FRAMEWORK_UPDATED, event.App)
	case fsm.AppFinished:
		if _, wasLive := l.frameworks.Get(event.App); wasLive {
			l.observeApp(masterpb.Event_FRAMEWORK_REMOVED, event.App)
		}
	case fsm.UnitAdded:
		l.observeTask(Observation{Type: masterpb.Event_TASK_ADDED}, event.Unit, fsm.Update{State: mesos.TaskState_TASK_STAGING})
	case fsm.TaskUpdated:
		l.observeTask(Observation{Type: masterpb.Event_TASK_UPDATED}, event.Unit, event.Update)
	case fsm.NodeAdded:
		l.observeNode(masterpb.Event_AGENT_ADDED, event.Node)
	case fsm.NodeReturned:
		l.observeNode(masterpb.Event_AGENT_ADDED, event.Node)
		l.observeTasksOn(event.Node, false)
	case fsm.NodeUnreachable, fsm.NodeGone:
		l.observeTasksOn(event.Node, true)
		l.observeNode(masterpb.Event_AGENT_REMOVED, event.Node)
	default:
	}
}

func (l *Leader) observeApp(kind masterpb.Event_Type, id string) {
	w, app := &l.watching, l.state.App(id)
	if len(w.watchers) == 0 || app == nil || kind == masterpb.Event_FRAMEWORK_UPDATED && (w.told[id] || !app.Live()) {
		return
	}
	if w.told == nil {
		w.told = map[string]bool{}
	}
	w.told[id] = true
	w.pending = append(w.pending, Observation{Type: kind, Principal: app.Info.GetPrincipal(), App: new(*app)})
}

func (l *Leader) observeNode(kind masterpb.Event_Type, id string) {
	l.watching.pending = append(l.watching.pending, Observation{Type: kind, Node: new(*l.state.Node(id))})
}

func (l *Leader) observeTasksOn(node string, unreachable bool) {
	for unit := range l.state.UnitsOn(node, link.UnitKey{}) {
		if !unit.Ended() {
			l.observeTask(Observation{Type: masterpb.Event_TASK_UPDATED, Unreachable: unreachable}, unit, unit.Latest)
		}
	}
}

func (l *Leader) observeTask(o Observation, unit *fsm.Unit, update fsm.Update) {
	app := l.state.App(unit.App)
	if unit.IsExecutor || app == nil {
		return
	}
	o.Principal, o.Task = app.Info.GetPrincipal(), new(*unit)
	o.Task.Latest, o.Task.Pending = update, nil
	l.watching.pending = append(l.watching.pending, o)
}

// flushObservations says only now who is connected, because a framework or an
// agent is attached after the entry that adds it is applied.
func (l *Leader) flushObservations() {
	w := &l.watching
	if len(w.pending) == 0 {
		return
	}
	for i := range w.pending {
		if o := &w.pending[i]; o.Node != nil {
			o.Connected = l.InTouch(o.Node.ID)
		} else if o.App != nil {
			o.Connected = l.Subscribed(o.App.ID)
			if app := l.state.App(o.App.ID); app.Live() {
				*o.App = *app
			}
		}
	}
	for _, watcher := range w.watchers {
		watcher.Deliver(w.pending)
	}
	w.pending, w.told = nil, nil
}
