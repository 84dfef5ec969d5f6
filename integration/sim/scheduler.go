package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/leader"
)

// app is a framework's scheduler, and what is known of its finish.
type app struct {
	w        *world
	name, id string
	failover time.Duration
	// budget is how many more launches it wants.
	budget   int
	tasks    []*task
	launches []*launch
	// rude says that, during the storm, it keeps offers and acknowledges nothing.
	rude bool

	term       *term
	stream     *leader.Stream
	streams    int
	subscribed bool
	pulling    bool
	// away keeps it from subscribing, and over says that it was refused for good.
	away, over bool
	finish     finish
}

func (w *world) addApp(i int) {
	a := &app{w: w, name: fmt.Sprint("f", i), failover: pick(w, 0, 500*ms, time.Hour), budget: 1 + w.IntN(4), rude: w.chance(0.05), finish: unfinished}
	w.apps = append(w.apps, a)
	w.after(w.between(0, pick(w, 20*ms, w.stormEnd)), a.subscribe)
	if w.chance(0.5) {
		w.after(w.between(0, w.stormEnd), func() { w.teardown(a, w.chance(0.15)) })
	}
}

func (w *world) app(id string) *app {
	return w.apps[slices.IndexFunc(w.apps, func(a *app) bool { return a.id == id })]
}

// someLeader is any master that takes itself for the leader, or nil.
func (w *world) someLeader() *term {
	if t := pick(w, w.cluster.masters...).term; t != nil {
		return t
	}
	return w.cluster.leader
}

func (a *app) subscribe() {
	if a.stream != nil || a.term != nil || a.away || a.over {
		return
	}
	t := a.w.someLeader()
	if t == nil {
		a.w.after(a.w.between(10*ms, 200*ms), a.subscribe)
		return
	}
	info := &mesos.FrameworkInfo{
		User: new("user"), Name: &a.name, FailoverTimeout: new(a.failover.Seconds()),
		Capabilities: []*mesos.FrameworkInfo_Capability{{Type: mesos.FrameworkInfo_Capability_PARTITION_AWARE.Enum()}},
	}
	if a.id != "" {
		info.Id = &mesos.FrameworkID{Value: new(a.id)}
	}
	a.term, a.streams = t, a.streams+1
	a.finish.lateSubscription = a.finish.at < never
	t.do(func(l *leader.Leader) {
		stream, err := l.Subscribe(fmt.Sprint(a.name, "/", a.streams), &schedulerpb.Call_Subscribe{FrameworkInfo: info}, access.Local())
		a.w.must(err)
		a.stream, t.streams[stream] = stream, a
	})
}

func (a *app) lostStream() {
	a.term, a.stream, a.subscribed, a.pulling = nil, nil, false, false
	a.w.after(a.w.between(ms, 200*ms), a.subscribe)
}

// hangUp leaves, and comes back after a while.
func (a *app) hangUp(awayFor time.Duration) {
	if !a.subscribed {
		return
	}
	w, t, stream := a.w, a.term, a.stream
	t.do(func(l *leader.Leader) { l.HungUp(stream.ID, false) })
	a.away, a.finish.mayExpireAt = true, w.now+a.failover
	a.lostStream()
	w.after(awayFor, func() {
		a.away = false
		a.subscribe()
	})
}

func (a *app) wake(stream *leader.Stream) {
	if a.stream != stream || a.pulling {
		return
	}
	a.pulling = true
	t := a.term
	a.w.after(a.w.between(ms/10, 3*ms), func() {
		t.do(func(l *leader.Leader) {
			if a.stream != stream {
				return
			}
			a.pulling = false
			pulled := l.Pull(stream)
			for _, event := range pulled.Events {
				a.checkOffers(event.GetOffers().GetOffers())
			}
			a.w.after(ms/10, func() { a.read(stream, pulled) })
		})
	})
}

func (a *app) read(stream *leader.Stream, pulled leader.Pulled) {
	if a.stream != stream {
		return
	}
	for _, event := range pulled.Events {
		switch event.GetType() {
		case schedulerpb.Event_SUBSCRIBED:
			a.welcomed(event.Subscribed.FrameworkId.GetValue())
		case schedulerpb.Event_OFFERS:
			for _, offer := range event.Offers.Offers {
				a.consider(offer)
			}
		case schedulerpb.Event_UPDATE:
			a.updated(event.Update.Status)
		case schedulerpb.Event_ERROR:
			a.refused(event.Error.GetMessage())
		}
	}
	if pulled.Closed {
		a.lostStream()
	} else if pulled.More {
		a.wake(stream)
	}
}

func (a *app) welcomed(id string) {
	a.w.note("%s is subscribed as %s", a.name, id)
	if a.finish.lateSubscription {
		a.w.fail("P1: %s subscribed again after it had finished", a.name)
	}
	a.id, a.subscribed, a.finish.mayExpireAt = id, true, never
	for _, l := range a.launches {
		l.retry = !l.answered && !l.heard() && a.w.stormy() && a.w.chance(0.5)
	}
	a.reconcile()
}

func (l *launch) heard() bool {
	return slices.ContainsFunc(l.tasks, func(t *task) bool { return t.heard })
}

func (a *app) reconcile() {
	var ids []string
	for _, t := range a.tasks {
		if t.end == nil && !t.launch.retry {
			ids = append(ids, t.id)
		}
	}
	if len(ids) > 0 {
		a.call(client.Reconcile(ids...), nil)
	}
}

func (a *app) caller() leader.Caller {
	return leader.Caller{Principal: access.Local(), App: a.id, StreamID: a.stream.ID}
}

// call calls taken if the answer is a success.
func (a *app) call(call *schedulerpb.Call, taken func()) {
	if !a.subscribed {
		return
	}
	caller := a.caller()
	done := func(err error) {
		if err == nil && taken != nil {
			taken()
		}
	}
	a.term.do(func(l *leader.Leader) {
		if call.Accept == nil {
			l.Call(caller, call, done)
		} else if info, err := l.Framework(caller); err == nil {
			accept, err := admit.NewAccept(call.Accept, info, caller.Principal)
			a.w.must(err)
			l.Accept(caller, accept, done)
		}
	})
}

func portsOf(offer *mesos.Offer) []uint64 {
	var ports []uint64
	for _, resource := range offer.Resources {
		for _, span := range resource.GetRanges().GetRange() {
			for port := span.GetBegin(); port <= span.GetEnd(); port++ {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (w *world) hostOf(offer *mesos.Offer) *host {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == offer.GetHostname() })]
}

func (a *app) consider(offer *mesos.Offer) {
	w := a.w
	var chosen []*launch
	if i := slices.IndexFunc(a.launches, func(l *launch) bool { return l.retry && !l.heard() }); i >= 0 {
		a.launches[i].retry, chosen = false, a.launches[i:i+1]
	} else {
		for ports := portsOf(offer); w.stormy() && a.budget > 0 && len(ports) > 0 && w.chance(0.7); a.budget-- {
			var l *launch
			l, ports = a.newLaunch(ports)
			a.launches, chosen = append(a.launches, l), append(chosen, l)
		}
	}
	refuse := time.Hour
	if w.stormy() && a.budget > 0 {
		refuse = w.between(ms, w.stormEnd/2)
	}
	switch {
	case len(chosen) > 0:
		a.accept(offer, refuse, chosen)
	case !a.rude:
		a.call(client.Decline(refuse, offer), nil)
	}
}

func (a *app) accept(offer *mesos.Offer, refuse time.Duration, launches []*launch) {
	w, h := a.w, a.w.hostOf(offer)
	var operations []*mesos.Offer_Operation
	for _, l := range launches {
		operations = append(operations, l.operation)
		for i, t := range l.tasks {
			w.note("%s launches %s on %s, port %d", a.name, t.id, offer.AgentId.GetValue(), t.port)
			t.forgotten = t.forgotten || h.abandoned || offer.AgentId.GetValue() != h.identity
			l.infos[i].AgentId, t.hosts = offer.AgentId, append(t.hosts, h)
			if w.chance(0.3) {
				w.after(w.between(0, pick(w, 5*ms, time.Second)), t.kill)
			}
		}
	}
	w.temptFate()
	a.call(client.Accept(offer, refuse, operations...), func() {
		for _, l := range launches {
			l.answered = true
		}
	})
}

func (t *task) kill() {
	a := t.app
	// A KILL of a launch that waits for its retry would say, truly, that the task is unknown.
	if !a.subscribed || t.launch.retry {
		return
	}
	a.w.note("%s kills %s", a.name, t.id)
	t.killAskedAt = min(t.killAskedAt, a.w.now)
	a.w.temptFate()
	a.call(client.Kill(t.id), func() { t.killTaken = true })
}

func (a *app) updated(status *mesos.TaskStatus) {
	a.w.note("%s hears that %s is %s %s", a.name, status.TaskId.GetValue(), status.GetState(), status.GetMessage())
	a.w.checkUpdate(a.w.tasks[status.TaskId.GetValue()], status)
	switch {
	case status.Uuid == nil:
	case a.rude && a.w.stormy():
	default:
		a.call(client.Acknowledge(status), nil)
	}
}
