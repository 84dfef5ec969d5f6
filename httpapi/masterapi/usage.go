package masterapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/reeve/reeve/api/duration"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/overview"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

// recordUsage runs on followers too, so that a new leader knows the past.
func (s *server) recordUsage() {
	for ticks := time.Tick(overview.SampleInterval); ; {
		select {
		case <-s.Master.Running().Done():
			return
		case <-ticks:
		}
		// Without a leader, the state may be stale or not yet loaded.
		if route := s.Master.Route(); route.Term != nil || route.Remote != nil {
			s.Master.Peek(func(state *fsm.State) { s.history.Record(state, time.Now()) })
		}
	}
}

func (s *server) usage(w http.ResponseWriter, r *http.Request, _ *master.Term) error {
	text := cmp.Or(r.URL.Query().Get("span"), "1h")
	span, err := duration.Parse(text)
	if err != nil || span <= 0 || span > overview.MaxSpan {
		return refusal(leader.BadCall, "span must be a duration such as 15m, of at most 24h, not %.100q", text)
	}
	exchange.JSON(w, s.history.Usage(s.Master.State(), time.Now(), span))
	return nil
}
