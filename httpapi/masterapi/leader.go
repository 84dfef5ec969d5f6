package masterapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/gorilla/mux"

	"github.com/reeve/reeve/master"
)

const (
	// electionTime is how long a call waits for a leader before it gets a 503.
	electionTime = 2 * time.Second
	// redialTime is the pause before a leader that did not take a call is tried again.
	redialTime = 20 * time.Millisecond
)

// leaderHandler serves a call on the leader. It returns an error only if it has written nothing.
type leaderHandler func(w http.ResponseWriter, r *http.Request, term *master.Term) error

// repetition says whether a call may be carried out twice.
type repetition bool

const (
	once       repetition = false
	repeatable repetition = true
)

// errNotDelivered means that no leader has seen the call.
var errNotDelivered = errors.New("the leader cannot be reached")

// atLeader serves a route here if this master leads, and otherwise forwards it. It rides out an election where that is safe.
func (s *server) atLeader(repeat repetition, handler leaderHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		giveUp := time.Now().Add(electionTime)
		for {
			route, began := s.Master.Route(), time.Now()
			var err error
			switch {
			case route.Term != nil:
				err = handler(w, r, route.Term)
			case forwarded(r) && !s.Master.Node().IsLeader():
				http.Error(w, "This master does not lead", http.StatusMisdirectedRequest)
				return
			case route.Remote != nil:
				err = s.forward(w, r, route.Remote)
			default:
				err = errNotDelivered
			}
			if err == nil {
				return
			}
			if errors.Is(err, master.ErrLeadershipLost) && repeat == repeatable {
				// A call that waited, as a teardown may, has the whole of an election ahead of it.
				giveUp = giveUp.Add(time.Since(began))
			} else if !errors.Is(err, errNotDelivered) {
				fail(w, err)
				return
			}
			if !awaitChange(r, route, giveUp) {
				fail(w, s.noLeader(err))
				return
			}
		}
	}
}

// awaitChange reports whether it is worth trying again.
func awaitChange(r *http.Request, route master.Route, giveUp time.Time) bool {
	wait := time.Until(giveUp)
	if wait <= 0 {
		return false
	}
	if route.Term != nil || route.Remote != nil {
		wait = redialTime
	}
	select {
	case <-route.Changed:
	case <-time.After(wait):
	case <-r.Context().Done():
		return false
	}
	return true
}

func (s *server) noLeader(cause error) error {
	if errors.Is(cause, master.ErrLeadershipLost) || s.Master.Route().Remote != nil {
		return cause
	}
	return fmt.Errorf("No leader elected: %s", s.Master.Node().Waiting())
}

// redirect names the leader, as Mesos does: with no scheme.
func (s *server) redirect(w http.ResponseWriter, r *http.Request) {
	for giveUp := time.Now().Add(electionTime); ; {
		route := s.Master.Route()
		target := url.URL{Host: s.Master.Config().Address, Path: mux.Vars(r)["path"], RawQuery: r.URL.RawQuery}
		if route.Term == nil && route.Remote != nil {
			target.Host = route.Remote.Address
		}
		if route.Term != nil || route.Remote != nil {
			w.Header().Set("Location", target.String())
			w.WriteHeader(http.StatusTemporaryRedirect)
			return
		}
		if !awaitChange(r, route, giveUp) {
			fail(w, s.noLeader(errNotDelivered))
			return
		}
	}
}
