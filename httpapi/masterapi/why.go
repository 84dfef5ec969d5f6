package masterapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

// maxNeedBytes bounds a need written as text, and so the work, since it is compared with every agent.
const maxNeedBytes = 1024

func why(w http.ResponseWriter, r *http.Request, term *master.Term) error {
	// A typed "cpus:1;mem:32" has a semicolon that would void the parameter.
	query, err := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "%3B"))
	id, caller := query.Get("framework"), access.From(r.Context())
	if err != nil || id == "" {
		return refusal(leader.BadCall, "Expecting ?framework=ID, and optionally &need=cpus:1;mem:32")
	}
	need, _, err := resources.ParseValue(query.Get("need"))
	if err != nil {
		return refusal(leader.BadCall, "Invalid 'need': %s", err)
	}
	if len(need.String()) > maxNeedBytes {
		return refusal(leader.BadCall, "Invalid 'need': as text it is longer than %d bytes", maxNeedBytes)
	}
	var answer report.Why
	var refused error
	err = term.Read(r.Context(), func(l *leader.Leader) {
		switch app := l.State().App(id); {
		case app != nil && !caller.Owns(app.Info.GetPrincipal()):
			refused = refusal(leader.Forbidden, "Framework %s belongs to another principal than '%s'", id, caller.Name)
		case l.State().Finished(id):
			answer = report.Why{FrameworkID: id, Roles: []report.RoleInfo{}, Reasons: []report.Reason{
				{Cause: report.CauseFinished, Message: "The framework has finished, and can never subscribe again."},
			}}
		case app == nil:
			refused = refusal(leader.BadCall, "No framework found with specified ID %.255q", id)
		default:
			answer = l.Allocator().Why(l.Now().Log, id, need)
		}
	})
	if err = cmp.Or(err, refused); err == nil {
		exchange.JSON(w, answer)
	}
	return err
}
