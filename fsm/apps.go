package fsm

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// finishOrder sorts finished apps by age.
type finishOrder struct {
	at time.Duration
	id string
}

func (a finishOrder) less(b finishOrder) bool { return a.at < b.at || a.at == b.at && a.id < b.id }

func (s *State) putApp(c *fsmpb.PutApp, result *Result) error {
	if c.Info == nil {
		return ErrUnknownApp
	}
	id := c.Info.GetId().GetValue()
	switch {
	case id == "":
		id = s.issueAppID()
	case s.Finished(id):
		return ErrAppFinished
	}
	if err := mesos.ValidateID(id); err != nil {
		return err
	}
	result.App = id
	if s.apps.get(id) == nil {
		s.addApp(id, c.Info)
		return nil
	}
	app := s.editApp(id)
	app.Info, app.Reregistered = c.Info, s.Wall
	s.emit(Event{Kind: AppUpdated, App: app.ID})
	return nil
}

func (s *State) addApp(id string, info *mesos.FrameworkInfo) {
	info = proto.CloneOf(info)
	info.Id = &mesos.FrameworkID{Value: &id}
	s.apps.set(id, &App{ID: id, Info: info, Registered: s.Wall, generation: s.generation})
	s.emit(Event{Kind: AppAdded, App: id})
}

func (s *State) finishApp(c *fsmpb.FinishApp) error {
	app := s.apps.get(c.App)
	switch {
	case app == nil && !s.Finished(c.App):
		return ErrUnknownApp
	case app.Live():
		s.finish(app.ID, c.Cause, span(c.Grace), c.Force)
	case app != nil && c.Force && app.Finish.HardStopAt > s.Time:
		finish := *app.Finish
		finish.HardStopAt, finish.Forced = s.Time, true
		s.editApp(app.ID).Finish = &finish
		s.emit(Event{Kind: AppFinished, App: app.ID})
	}
	return nil
}

// finish is the one way in which an app finishes. It changes one record; the
// roll call stops what runs, and tidy purges the rest.
func (s *State) finish(id string, cause fsmpb.FinishCause, grace time.Duration, force bool) {
	if force {
		grace = 0
	}
	app := s.editApp(id)
	app.Finish = &Finish{At: s.Time, HardStopAt: s.Time + grace, Wall: s.Wall, Cause: cause, Forced: force}
	s.finished.set(finishOrder{s.Time, app.ID}, app.ID)
	s.emit(Event{Kind: AppFinished, App: app.ID})
	if app.Bookings == 0 {
		s.emit(Event{Kind: AppReleased, App: app.ID})
	}
}
