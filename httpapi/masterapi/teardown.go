package masterapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/duration"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

// waitMargin is how long past the grace a teardown waits if it names no timeout.
const waitMargin = 30 * time.Second

type teardownCall struct {
	id          string
	force, wait bool
	// deadline ends the wait.
	deadline time.Time
}

// teardown sets the deadline where the call arrives, so that an election does not restart the wait.
func (s *server) teardown(w http.ResponseWriter, r *http.Request) {
	call, err := parseTeardown(r, s.Master.Config().HardStopGrace+waitMargin)
	if err != nil {
		fail(w, badCall(err))
		return
	}
	if call.wait && !guard.Streaming(w, r) {
		return
	}
	s.atLeader(repeatable, call.serve)(w, withDeadline(r, call.deadline))
}

// parseTeardown takes fields from the body and the query alike, whatever the Content-Type, as curl users expect.
func parseTeardown(r *http.Request, timeout time.Duration) (call teardownCall, err error) {
	form, err := url.ParseQuery(strings.TrimSpace(string(guard.Body(r))) + "&" + r.URL.RawQuery)
	if err != nil {
		return call, fmt.Errorf("Unable to decode the form: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(form)) {
		value := strings.TrimSpace(form.Get(name))
		switch name {
		case "frameworkId":
			call.id = value
		case "force":
			call.force, err = strconv.ParseBool(value)
		case "wait":
			call.wait, err = strconv.ParseBool(value)
		case "timeout":
			timeout, err = parseTimeout(value)
		default:
			return call, fmt.Errorf("Unknown field %.100q: send the form frameworkId=ID, and optionally force=true, wait=true and timeout=30s", name)
		}
		if err != nil || len(form[name]) > 1 {
			return call, fmt.Errorf("'%s' cannot be %.100q: give it once; force and wait are true or false, and timeout is like 30s", name, form[name])
		}
	}
	if call.id == "" {
		return call, errors.New("Missing 'frameworkId' in the request body: send the form frameworkId=ID")
	}
	if left, err := time.ParseDuration(r.Header.Get(timeLeftHeader)); err == nil {
		timeout = left
	}
	call.deadline = time.Now().Add(min(timeout, mesos.MaxDuration))
	return call, nil
}

// parseTimeout takes a bare number as seconds.
func parseTimeout(text string) (time.Duration, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 0 {
		return mesos.Seconds(seconds), nil
	}
	return duration.Parse(text)
}

func (call teardownCall) serve(w http.ResponseWriter, r *http.Request, term *master.Term) error {
	err := term.Await(r.Context(), func(l *leader.Leader, done func(error)) {
		l.Teardown(call.id, call.force, access.From(r.Context()), done)
	})
	if err != nil {
		return err
	}
	if call.wait {
		ctx, cancel := context.WithDeadline(r.Context(), call.deadline)
		defer cancel()
		if err := term.AwaitRelease(ctx, call.id); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	var left report.Teardown
	if err := term.Do(func(l *leader.Leader) { left = l.Left(call.id) }); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	if call.wait && !left.Done {
		w.WriteHeader(http.StatusGatewayTimeout)
	}
	// Indented, because people read this one in a terminal.
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	_ = out.Encode(left)
	return nil
}

func lingering(w http.ResponseWriter, r *http.Request, term *master.Term) error {
	var all report.Lingering
	if err := term.Read(r.Context(), func(l *leader.Leader) { all = l.Lingering(access.From(r.Context())) }); err != nil {
		return err
	}
	exchange.JSON(w, all)
	return nil
}
