package leader

import (
	"slices"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// Teardown finishes an app for an operator, or for its owner. It may be repeated.
func (l *Leader) Teardown(id string, force bool, caller access.Principal, done func(error)) {
	if app := l.state.App(id); app != nil && !caller.Owns(app.Info.GetPrincipal()) {
		done(refuse(Forbidden, "Principal '%s' may not tear down framework %s, which belongs to another principal", caller.Name, id))
		return
	}
	l.finish(id, fsmpb.FinishCause_OPERATOR, force, func(result *fsm.Result) {
		if result.Err != nil {
			done(refuse(BadCall, "No framework found with specified ID: this cluster has never had a framework %.255q", id))
			return
		}
		done(nil)
	})
}

// finish is the one path for every way in which an app finishes.
func (l *Leader) finish(id string, cause fsmpb.FinishCause, force bool, done func(*fsm.Result)) {
	command := &fsmpb.FinishApp{App: id, Cause: cause, Grace: int64(l.config.HardStopGrace), Force: force}
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_FinishApp{FinishApp: command}}, done)
}

func (l *Leader) appFinished(id string) {
	if f, ok := l.frameworks.Delete(id); ok && f.stream != nil {
		l.closeStream(f.stream, f.farewell())
	}
	l.allocator.RemoveFramework(id)
	app := l.state.App(id)
	if app == nil {
		return
	}
	l.log.Info("a framework finished", "framework", id, "name", app.Info.GetName(), "cause", causeText(app.Finish.Cause),
		"agents", app.Bookings, "grace", app.Finish.HardStopAt-app.Finish.At)
	if app.Bookings > 0 {
		l.awaitHardStop(app)
		l.summon(app)
	}
}

func (l *Leader) awaitHardStop(app *fsm.App) {
	if l.now.Log < app.Finish.HardStopAt {
		l.inGrace.Insert(app.ID)
	} else {
		l.inGrace.Delete(app.ID)
	}
}

// summon tells a finished app's agents now, so that the roll call does not wait for their next heartbeats.
func (l *Leader) summon(app *fsm.App) {
	for node := range l.state.NodesOf(app.ID) {
		s := l.sessions[node]
		if s == nil {
			continue
		}
		s.settled = false
		if l.config.DropPushes {
			continue
		}
		orders := &link.Orders{WantList: true}
		if l.now.Log < app.Finish.HardStopAt {
			// An agent that has something to stop speaks up by itself, once that is gone.
			booking, _ := l.state.Booking(node, app.ID)
			orders.Stop, orders.WantList = []string{app.ID}, booking.Units == 0 || booking.Last.Compare(s.watermark) > 0
		}
		l.sendOrders(s, orders)
	}
}

func (l *Leader) tickGraces() {
	for _, id := range l.inGrace.Keys() {
		if app := l.state.App(id); l.now.Log >= app.Finish.HardStopAt {
			l.inGrace.Delete(id)
			l.summon(app)
		}
	}
	if l.inGrace.Len() > 0 {
		l.entryBy(l.proposals.lastMadeAt + graceBeat)
	}
}

func (l *Leader) hardStopRecorded(node, app string) {
	if s := l.sessions[node]; s != nil {
		l.sendOrders(s, &link.Orders{HardStop: []string{app}})
	}
	for _, record := range slices.Backward(l.state.HardStops) {
		if record.Node == node && record.App == app {
			stop := hardStopReport(record)
			l.log.Warn("hard stop", "framework", app, "name", stop.Name, "agent", node, "hostname", stop.Hostname,
				"phase", stop.Phase, "tasks", stop.Tasks, "why", stop.Why)
			return
		}
	}
	l.log.Warn("hard stop", "framework", app, "agent", node)
}
