package master

import (
	"context"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/master/leader"
)

// Subscription is a scheduler's event stream, for one goroutine.
type Subscription struct {
	// ID is the Mesos-Stream-Id.
	ID string

	term      *Term
	stream    *leader.Stream
	wake      chan struct{}
	heartbeat *time.Ticker
	// more says that events are waiting, and ended that the last were returned.
	more, ended bool
}

// Subscribe opens a stream, which the caller must Close.
func (t *Term) Subscribe(call *schedulerpb.Call_Subscribe, caller access.Principal) (*Subscription, error) {
	s := &Subscription{ID: uuid.NewString(), term: t, wake: make(chan struct{}, 1), heartbeat: time.NewTicker(leader.HeartbeatInterval)}
	var refusal error
	err := t.Do(func(l *leader.Leader) {
		if s.stream, refusal = l.Subscribe(s.ID, call, caller); refusal == nil {
			t.wakes[s.stream] = s.wake
		}
	})
	if err != nil {
		return nil, err
	}
	return s, refusal
}

// Next waits for events. It returns io.EOF after the last.
func (s *Subscription) Next(ctx context.Context) ([]*schedulerpb.Event, error) {
	for !s.ended {
		if s.more {
			signal(s.wake)
		}
		select {
		case <-s.wake:
		case <-s.heartbeat.C:
			return []*schedulerpb.Event{{Type: schedulerpb.Event_HEARTBEAT.Enum()}}, nil
		case <-s.term.Done():
			return nil, ErrLeadershipLost
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		var pulled leader.Pulled
		if err := s.term.Do(func(l *leader.Leader) { pulled = l.Pull(s.stream) }); err != nil {
			return nil, err
		}
		if s.more, s.ended = pulled.More, pulled.Closed; len(pulled.Events) > 0 {
			return pulled.Events, nil
		}
	}
	return nil, io.EOF
}

// Ending says why a stream ended.
type Ending uint8

const (
	// Broke is by reeve's doing, or for a reason that is not known.
	Broke Ending = iota
	// HungUp is by the scheduler's.
	HungUp
	// MayHaveTimedOut is HungUp before a SUBSCRIBE was answered, or soon after a slow answer.
	MayHaveTimedOut
	// Unread is because the scheduler stopped reading.
	Unread
)

// Close ends the stream.
func (s *Subscription) Close(ending Ending) {
	s.heartbeat.Stop()
	// After the term there is nothing to tell: the next leader expects every scheduler afresh.
	_ = s.term.Do(func(l *leader.Leader) {
		delete(s.term.wakes, s.stream)
		if ending == Unread {
			l.Evict(s.stream)
		}
		l.Broke(s.stream)
		if ending == HungUp || ending == MayHaveTimedOut {
			l.HungUp(s.ID, ending == MayHaveTimedOut)
		}
	})
}
