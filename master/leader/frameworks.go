package leader

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/allocator"
)

const (
	// HeartbeatInterval is how often the shell puts a HEARTBEAT on a stream.
	HeartbeatInterval = 15 * time.Second
	// ReturnTime is the least that a scheduler has to return when reeve broke its stream.
	ReturnTime = 10 * time.Minute
	// maxUnacknowledged ends stop a framework's offers, until half of them are acknowledged.
	maxUnacknowledged = 20_000
)

// framework is a live app's scheduler.
type framework struct {
	id string
	// stream is nil while the scheduler is away, and the app then finishes at deadline.
	stream   *Stream
	deadline time.Duration
	// lastStream is the ID of its newest stream, whose hang-up a follower may report late.
	lastStream string
	// unheard says that the scheduler came back on that stream, and has made no call with it.
	unheard bool
	// joining counts subscriptions that wait for their commit. They hold the deadline off.
	joining int
	// leaving says that the app's finish is proposed, and quitting that the scheduler itself asked for it.
	leaving, quitting bool
	paused            bool
}

func (f *framework) farewell() string {
	if f.quitting {
		return ""
	}
	return fsm.ErrAppFinished.Error()
}

func (l *Leader) addFramework(app *fsm.App) {
	f := &framework{id: app.ID}
	l.frameworks.Set(app.ID, f)
	l.expect(f, ReturnTime)
}

// expect gives a scheduler that is away its failover timeout to return, or more.
func (l *Leader) expect(f *framework, atLeast time.Duration) {
	f.deadline = l.now.Log + max(atLeast, mesos.Seconds(l.state.App(f.id).Info.GetFailoverTimeout()))
}

func (l *Leader) streamOf(app string) *Stream {
	if f, ok := l.frameworks.Get(app); ok {
		return f.stream
	}
	return nil
}

// Subscribed reports whether an app's scheduler has a stream.
func (l *Leader) Subscribed(app string) bool { return l.streamOf(app) != nil }

// Subscribe opens a stream with a fresh ID. Its first event is SUBSCRIBED, once that is committed, or ERROR.
func (l *Leader) Subscribe(streamID string, call *schedulerpb.Call_Subscribe, caller access.Principal) (*Stream, error) {
	if named := call.FrameworkInfo.GetPrincipal(); named != "" && named != caller.Name && !caller.Operator {
		return nil, refuse(BadCall, "Authenticated principal '%s' does not match principal '%s' set in `FrameworkInfo`", caller.Name, named)
	}
	stream := &Stream{ID: streamID, caller: caller.Name, flights: map[string]*flight{}}
	wanted := allocator.Framework{Info: call.FrameworkInfo, SuppressedRoles: call.SuppressedRoles, Constraints: call.OfferConstraints}
	if err := l.admitFramework(&wanted, caller); err != nil {
		l.closeStream(stream, err.Error())
		return stream, nil
	}
	returning, _ := l.frameworks.Get(wanted.Info.GetId().GetValue())
	if returning != nil {
		returning.joining++
	}
	l.putApp(wanted.Info, func(result *fsm.Result) {
		if returning != nil {
			returning.joining--
		}
		f, live := l.frameworks.Get(result.App)
		switch {
		case result.Err != nil:
			l.closeStream(stream, result.Err.Error())
		case !live:
			l.closeStream(stream, fsm.ErrAppFinished.Error())
		case !stream.closed:
			f.unheard = returning != nil
			l.attach(f, stream, wanted)
		case returning == nil && wanted.Info.GetId().GetValue() == "":
			// Nobody ever learnt the ID.
			f.deadline = l.now.Log
		}
	})
	return stream, nil
}

func (l *Leader) putApp(info *mesos.FrameworkInfo, done func(*fsm.Result)) {
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_PutApp{PutApp: &fsmpb.PutApp{Info: info}}}, done)
}

// admitFramework checks a framework, and gives its info what may not change.
func (l *Leader) admitFramework(wanted *allocator.Framework, caller access.Principal) error {
	if err := cmp.Or(admit.Framework(wanted.Info, caller), wanted.Validate()); err != nil {
		return err
	}
	info := proto.CloneOf(wanted.Info)
	wanted.Info = info
	app := l.state.App(info.GetId().GetValue())
	switch {
	case app == nil:
		if info.GetPrincipal() == "" && caller.Name != "" {
			info.Principal = &caller.Name
		}
	case !caller.Owns(app.Info.GetPrincipal()):
		return fmt.Errorf("%w: framework %s belongs to another principal than '%s'", admit.ErrUnauthorized, app.ID, caller.Name)
	case !app.Live():
		return fsm.ErrAppFinished
	case info.Principal != nil && info.GetPrincipal() != app.Info.GetPrincipal():
		return errors.New("Changing framework's principal is not allowed")
	default:
		info.Principal, info.User, info.Checkpoint = app.Info.Principal, app.Info.User, app.Info.Checkpoint
	}
	return nil
}

func (l *Leader) attach(f *framework, stream *Stream, wanted allocator.Framework) {
	if f.stream != nil {
		l.closeStream(f.stream, "Framework failed over")
	}
	f.stream, f.lastStream, f.paused, stream.app = stream, stream.ID, false, f.id
	if err := l.configure(f, wanted); err != nil {
		l.closeStream(stream, err.Error())
		return
	}
	l.observeApp(masterpb.Event_FRAMEWORK_UPDATED, f.id)
	l.log.Info("a framework subscribed", "framework", f.id, "name", wanted.Info.GetName())
	l.enqueue(stream, item{event: &schedulerpb.Event{Type: schedulerpb.Event_SUBSCRIBED.Enum(), Subscribed: &schedulerpb.Event_Subscribed{
		FrameworkId: &mesos.FrameworkID{Value: &f.id}, HeartbeatIntervalSeconds: new(HeartbeatInterval.Seconds()), MasterInfo: l.config.Self,
	}}})
	l.enqueue(stream, item{event: &schedulerpb.Event{Type: schedulerpb.Event_HEARTBEAT.Enum()}})
	stream.redelivery.running = true
	l.tickFramework(f)
}

func (l *Leader) configure(f *framework, wanted allocator.Framework) error {
	wanted.ID, wanted.Info, l.busy = f.id, l.state.App(f.id).Info, true
	return l.allocator.SetFramework(wanted)
}

// closeStream ends a stream on reeve's side, with an ERROR event if there is a message.
func (l *Leader) closeStream(stream *Stream, message string) {
	if stream.closed {
		return
	}
	if f, ok := l.frameworks.Get(stream.app); ok && f.stream == stream {
		f.stream, l.busy = nil, true
		l.allocator.Resume(f.id)
		l.allocator.Disconnect(f.id)
		l.expect(f, ReturnTime)
		l.observeApp(masterpb.Event_FRAMEWORK_UPDATED, f.id)
	}
	stream.end(message)
	l.effects.Wake = append(l.effects.Wake, stream)
}

// Broke reports that a stream ended by reeve's doing, or for a reason that is not known yet.
func (l *Leader) Broke(stream *Stream) { l.closeStream(stream, "") }

// HungUp reports that the scheduler itself closed a stream. Only this starts the failover timeout.
// One that may have timed out waiting for SUBSCRIBED is about to ask again, and must not lose
// its tasks because the masters were slow. A call with the stream's ID rules that out.
func (l *Leader) HungUp(streamID string, mayHaveTimedOut bool) {
	var found *framework
	l.frameworks.Scan(func(_ string, f *framework) bool {
		if f.lastStream == streamID {
			found = f
		}
		return found == nil
	})
	if found == nil {
		return
	}
	if found.stream != nil {
		l.closeStream(found.stream, "")
	}
	found.lastStream = ""
	if mayHaveTimedOut && found.unheard {
		return
	}
	l.expect(found, 0)
	l.log.Info("a scheduler hung up", "framework", found.id, "failover_timeout", found.deadline-l.now.Log)
	l.tickFramework(found)
}

// Evict ends the stream of a scheduler that does not read it. Its hang-up, when it notices, starts no timeout.
func (l *Leader) Evict(stream *Stream) {
	if f, ok := l.frameworks.Get(stream.app); ok && f.stream == stream {
		f.lastStream = ""
		l.log.Warn("evicted a scheduler that does not read its events", "framework", f.id)
	}
	l.closeStream(stream, "The event stream was closed because it was not being read; subscribe again")
}

func (l *Leader) tickFrameworks() {
	l.frameworks.Scan(func(_ string, f *framework) bool {
		l.tickFramework(f)
		return true
	})
}

func (l *Leader) tickFramework(f *framework) {
	if f.stream == nil {
		if f.deadline < l.now.Log+2*sweepInterval && !f.leaving {
			l.busy = true
		}
		if l.now.Log >= f.deadline && f.joining == 0 && !f.leaving {
			f.leaving = true
			l.finish(f.id, fsmpb.FinishCause_FAILOVER_TIMEOUT, false, nil)
		}
		return
	}
	switch waiting := l.state.App(f.id).Unacknowledged; {
	case !f.paused && waiting >= maxUnacknowledged:
		f.paused = true
		l.allocator.Pause(f.id, fmt.Sprintf("%d or more ends of its tasks are not acknowledged", maxUnacknowledged))
	case f.paused && waiting < maxUnacknowledged/2:
		f.paused = false
		l.allocator.Resume(f.id)
	}
	l.resend(f.stream)
}
