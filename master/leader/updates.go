package leader

import (
	"bytes"
	"slices"
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// An update is resent after 10 s, and then ever less often, up to every 10 min.
const (
	firstResend = 10 * time.Second
	lastResend  = 10 * time.Minute
	resendSteps = 7
)

// flight is the delivery of one task's updates. It runs ahead of the state,
// so that the next update does not wait for an acknowledgement's commit.
type flight struct {
	node string
	key  link.UnitKey
	// sent is the number of the update that waits for its acknowledgement, or 0.
	sent, acknowledged uint64
	step               int
	queued             bool
}

// resend is a reminder, which is void if its flight has moved on.
type resend struct {
	task   string
	flight *flight
	number uint64
	due    time.Duration
}

// find returns the task's flight, and not that of an earlier task with its ID.
func (s *Stream) find(task *fsm.Unit) *flight {
	if f := s.flights[task.ID]; f != nil && f.key == task.Key && f.node == task.Node {
		return f
	}
	return nil
}

func (s *Stream) flightOf(task *fsm.Unit) *flight {
	f := s.find(task)
	if f == nil {
		f = &flight{node: task.Node, key: task.Key}
		s.flights[task.ID] = f
	}
	return f
}

// task finds a task with updates under way by its key, which is much quicker than by its ID.
func (l *Leader) task(stream *Stream, id string) *fsm.Unit {
	if f := stream.flights[id]; f != nil {
		if task := l.state.Unit(f.node, f.key); task != nil && len(task.Pending) > 0 {
			return task
		}
	}
	return l.state.Task(stream.app, id)
}

// head returns the task's oldest update that the scheduler has not acknowledged.
func (s *Stream) head(task *fsm.Unit) (fsm.Update, bool) {
	var acknowledged uint64
	if f := s.find(task); f != nil {
		acknowledged = f.acknowledged
	}
	i := slices.IndexFunc(task.Pending, func(u fsm.Update) bool { return u.Number > acknowledged })
	if i < 0 {
		return fsm.Update{}, false
	}
	return task.Pending[i], true
}

// forgot reports whether the scheduler has acknowledged the task's end.
func (s *Stream) forgot(task *fsm.Unit) bool {
	_, pending := s.head(task)
	return task.Ended() && !pending
}

// queueUpdate sends a task's next update, unless one is under way.
func (l *Leader) queueUpdate(stream *Stream, task *fsm.Unit) {
	if _, pending := stream.head(task); !pending || stream.closed {
		return
	}
	if f := stream.flightOf(task); f.sent == 0 && !f.queued {
		f.queued = true
		l.enqueue(stream, item{about: pendingUpdate, task: task.ID})
	}
}

func (l *Leader) nextUpdate(stream *Stream, app *fsm.App, id string, task *fsm.Unit) *schedulerpb.Event {
	if task == nil {
		delete(stream.flights, id)
		return nil
	}
	f := stream.find(task)
	if f == nil || !f.queued {
		return nil
	}
	f.queued = false
	update, pending := stream.head(task)
	if !pending {
		return nil
	}
	f.sent = update.Number
	stream.resends[f.step].push(resend{task.ID, f, f.sent, l.now.Log + min(firstResend<<f.step, lastResend)})
	status := task.Status(update)
	status.Uuid = update.UUID[:]
	return statusUpdate(app, status)
}

func statusUpdate(app *fsm.App, status *mesos.TaskStatus) *schedulerpb.Event {
	*status.State = app.Info.Seen(*status.State)
	return &schedulerpb.Event{Type: schedulerpb.Event_UPDATE.Enum(), Update: &schedulerpb.Event_Update{Status: status}}
}

func (l *Leader) resend(stream *Stream) {
	for step := range stream.resends {
		for q := &stream.resends[step]; q.len() > 0; {
			r := q.front()
			void := r.flight.sent != r.number
			if !void && r.due > l.now.Log {
				break
			}
			if q.pop(); !void {
				r.flight.sent, r.flight.step, r.flight.queued = 0, min(step+1, resendSteps-1), true
				l.enqueue(stream, item{about: pendingUpdate, task: r.task})
			}
		}
	}
	// A scheduler that is behind gets nothing twice.
	if l.now.Log >= stream.resendOperations && stream.items.len() < pullEvents {
		stream.resendOperations = l.now.Log + firstResend
		for status := range l.state.Operations(stream.app) {
			l.enqueue(stream, item{event: operationUpdate(status)})
		}
	}
}

// acknowledge is answered at once. If it is lost, an update is repeated and no more.
func (l *Leader) acknowledge(stream *Stream, call *schedulerpb.Call_Acknowledge) {
	task := l.task(stream, call.TaskId.GetValue())
	if task == nil {
		return
	}
	i := slices.IndexFunc(task.Pending, func(u fsm.Update) bool { return bytes.Equal(u.UUID[:], call.Uuid) })
	if i < 0 {
		return
	}
	id, number, f := task.ID, task.Pending[i].Number, stream.flightOf(task)
	if number <= f.acknowledged {
		return
	}
	f.sent, f.acknowledged, f.step = 0, number, 0
	l.queueUpdate(stream, task)
	if !f.queued && l.outOfReach(task) {
		// The update that was just acknowledged is older than the news.
		l.enqueue(stream, item{about: unreachable, task: id})
	}
	command := &fsmpb.Acknowledge{Node: task.Node, Epoch: task.Key.Epoch, Seq: task.Key.Seq, Number: number}
	l.proposeLazily(&fsmpb.Command{Kind: &fsmpb.Command_Acknowledge{Acknowledge: command}}, func(*fsm.Result) {
		if stream.flights[id] == f && f.acknowledged == number && f.sent == 0 && !f.queued {
			delete(stream.flights, id)
		}
	})
}
