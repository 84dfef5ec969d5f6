package masterapi

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/metrics"
	"github.com/reeve/reeve/httpapi/overview"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

func (s *server) status(w http.ResponseWriter, r *http.Request, term *master.Term) error {
	query, err := report.ParseStatusQuery(r.URL.Query())
	if err != nil {
		return badCall(err)
	}
	caller := access.From(r.Context())
	view, err := s.overview(r.Context(), term, query, caller)
	if err != nil {
		return err
	}
	exchange.JSON(w, overview.Status(view, query, caller))
	return nil
}

// measure is never forwarded, so that scraping every master counts the cluster once.
func (s *server) measure(r *http.Request, scrape *metrics.Scrape) {
	route, leads := s.Master.Route(), false
	if route.Term != nil {
		view, err := s.overview(r.Context(), route.Term, report.StatusQuery{}, access.Local())
		if leads = err == nil; leads {
			overview.Measure(view, scrape)
		}
	}
	scrape.Flag("leader", "Whether this master leads. Only the leader reports the cluster's figures.", leads)
	scrape.Flag("has_leader", "Whether this master knows of a leader.", leads || route.Remote != nil)
}

// overview holds the leader only to copy; tasks are scanned afterwards.
func (s *server) overview(ctx context.Context, term *master.Term, query report.StatusQuery, caller access.Principal) (overview.View, error) {
	view := overview.View{ConnectedAgents: map[string]bool{}, ConnectedFrameworks: map[string]bool{}}
	if query.Shows(report.Masters) {
		view.Masters = s.masters(ctx)
	}
	err := term.Read(ctx, func(l *leader.Leader) {
		view.State, view.Now = l.State().Copy(), l.Now().Wall
		for node := range view.State.Nodes() {
			view.ConnectedAgents[node.ID] = l.InTouch(node.ID)
		}
		for app := range view.State.Apps() {
			view.ConnectedFrameworks[app.ID] = l.Subscribed(app.ID)
		}
		if query.Shows(report.Lingerers) || query.Shows(report.HardStops) {
			view.Lingering = l.Lingering(caller)
		}
	})
	return view, err
}

func (s *server) masters(ctx context.Context) []report.MasterStatus {
	var masters []report.MasterStatus
	for _, peer := range s.Master.Node().Inspect(ctx) {
		masters = append(masters, masterStatus(peer))
	}
	slices.SortFunc(masters, func(a, b report.MasterStatus) int { return strings.Compare(a.Address, b.Address) })
	return masters
}
