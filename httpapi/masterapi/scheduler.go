package masterapi

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/leader"
)

const (
	streamIDHeader = "Mesos-Stream-Id"
	maxCallBytes   = 32 << 20
)

func (s *server) scheduler(w http.ResponseWriter, r *http.Request, term *master.Term) error {
	call := &schedulerpb.Call{}
	if !exchange.ReadCall(w, r, call) {
		return nil
	}
	if err := admit.Call(call); err != nil {
		return inadmissible(err)
	}
	caller := leader.Caller{Principal: access.From(r.Context()), App: call.FrameworkId.GetValue(), StreamID: r.Header.Get(streamIDHeader)}
	var err error
	switch call.GetType() {
	case schedulerpb.Call_SUBSCRIBE:
		return s.subscribe(w, r, term, call.Subscribe)
	case schedulerpb.Call_ACCEPT:
		err = accept(r, term, caller, call.Accept)
	default:
		err = term.Await(r.Context(), func(l *leader.Leader, done func(error)) { l.Call(caller, call, done) })
	}
	if err == nil && call.GetType() != schedulerpb.Call_UPDATE_FRAMEWORK {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

// accept checks and packs the tasks outside the leader, so that a large launch holds nobody up.
func accept(r *http.Request, term *master.Term, caller leader.Caller, call *schedulerpb.Call_Accept) error {
	var framework *mesos.FrameworkInfo
	var refusal error
	lost := term.Do(func(l *leader.Leader) { framework, refusal = l.Framework(caller) })
	if err := cmp.Or(lost, refusal); err != nil {
		return err
	}
	checked, err := admit.NewAccept(call, framework, caller.Principal)
	if err != nil {
		return inadmissible(err)
	}
	return term.Await(r.Context(), func(l *leader.Leader, done func(error)) { l.Accept(caller, checked, done) })
}

func (s *server) subscribe(w http.ResponseWriter, r *http.Request, term *master.Term, call *schedulerpb.Call_Subscribe) error {
	out, ok := exchange.Accepted(w, r)
	if !ok {
		return nil
	}
	if r.Header.Get(streamIDHeader) != "" {
		return badCall(errors.New("Subscribe calls should not include the 'Mesos-Stream-Id' header"))
	}
	if !guard.Streaming(w, r) {
		return nil
	}
	opened := opening{asked: guard.Arrived(r)}
	subscription, err := term.Subscribe(call, access.From(r.Context()))
	if err != nil {
		return err
	}
	var writeErr error
	defer func() { subscription.Close(s.ending(r, opened, writeErr)) }()

	// The answer waits for the first event, so that a subscription that was not committed gets a 503.
	events, err := subscription.Next(r.Context())
	if errors.Is(err, io.EOF) {
		return master.ErrLeadershipLost
	}
	if err != nil {
		return err
	}
	if r.Context().Err() == nil {
		opened.answered = time.Now()
	}
	w.Header().Set(streamIDHeader, subscription.ID)
	records := startRecords(w, r, out)
	for ; err == nil; events, err = subscription.Next(r.Context()) {
		for i, event := range events {
			if writeErr = records.send(event, i < len(events)-1); writeErr != nil {
				return nil
			}
		}
	}
	return nil
}

func isTeardownCall(r *http.Request, body []byte) bool {
	in, ok := codec.ForContentType(r.Header.Get("Content-Type"))
	call := &schedulerpb.Call{}
	return ok && in.Unmarshal(body, call) == nil && call.GetType() == schedulerpb.Call_TEARDOWN
}
