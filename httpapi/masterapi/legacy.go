package masterapi

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/httpapi/listing"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

const defaultTaskLimit = 100

// mountOperator adds the operator API and the legacy endpoints.
func (s *server) mountOperator() {
	route := func(path string, level guard.Level, handler http.HandlerFunc, methods ...string) {
		s.router.Handle(guard.Route{Path: path, V0: true, Methods: methods, Level: level, Handler: handler})
	}
	list := func(write listWriter, paths ...string) {
		for _, path := range paths {
			route(path, guard.Client, s.atLeader(repeatable, s.list(write)))
		}
	}
	whole := func(write func(*listing.View, io.Writer) error) listWriter {
		return func(v *listing.View, out io.Writer, _ url.Values) error { return write(v, out) }
	}
	list(whole((*listing.View).WriteState), "/state", "/state.json")
	list(whole((*listing.View).WriteSummary), "/state-summary")
	list(whole((*listing.View).WriteRoles), "/roles", "/roles.json")
	list(whole((*listing.View).WriteWeights), "/weights")
	list(writeFrameworks, "/frameworks")
	list(writeAgents, "/slaves")
	list(writeTasks, "/tasks", "/tasks.json")
	list(writeQuotas, "/quota")
	route("/metrics/snapshot", guard.Client, s.metricsSnapshot)
	route("/flags", guard.Operator, func(w http.ResponseWriter, _ *http.Request) {
		exchange.JSON(w, map[string]map[string]string{"flags": s.Flags})
	})

	route("/reserve", guard.Operator, s.legacyCall(reserveCall), http.MethodPost)
	route("/unreserve", guard.Operator, s.legacyCall(unreserveCall), http.MethodPost)
	route("/create-volumes", guard.Operator, s.legacyCall(createCall), http.MethodPost)
	route("/destroy-volumes", guard.Operator, s.legacyCall(destroyCall), http.MethodPost)
	route("/weights", guard.Operator, s.legacyCall(weightsCall), http.MethodPut)
	route("/quota", guard.Operator, s.legacyCall(setQuotaCall), http.MethodPost)
	route("/quota/{role:.+}", guard.Operator, s.legacyCall(removeQuotaCall), http.MethodDelete)

	for _, path := range []string{"/maintenance/schedule", "/maintenance/status", "/machine/up", "/machine/down"} {
		route(path, guard.Client, func(w http.ResponseWriter, _ *http.Request) { fail(w, errMaintenance) }, http.MethodGet, http.MethodPost)
	}
	route("/files/{call:.+}", guard.Client, func(w http.ResponseWriter, _ *http.Request) { fail(w, errNoFiles) })

	s.router.Handle(guard.Route{Path: "/api/v1", V0: true, Methods: post, Level: guard.Client, Handler: s.operatorCall, UrgentBody: isOperatorTeardown})
	s.router.Handle(guard.Route{Path: report.WhyPath, Level: guard.Client, Handler: s.atLeader(repeatable, why)})
}

func refusal(fault leader.Fault, format string, args ...any) error {
	return &leader.Refusal{Fault: fault, Message: fmt.Sprintf(format, args...)}
}

func (s *server) newView(r *http.Request, term *master.Term, snapshot leader.Snapshot) *listing.View {
	return listing.New(snapshot, listing.Master{
		Info: term.Self, Started: mesos.Timestamp(s.Master.Started()), Elected: mesos.Timestamp(term.Elected), Flags: s.Flags,
	}, access.From(r.Context()))
}

// view has every call that was answered before it.
func (s *server) view(r *http.Request, term *master.Term) (*listing.View, error) {
	var snapshot leader.Snapshot
	if err := term.Read(r.Context(), func(l *leader.Leader) { snapshot = l.Snapshot() }); err != nil {
		return nil, err
	}
	return s.newView(r, term, snapshot), nil
}

// answerWriter gives up on a reader that has stopped, so that it cannot keep a copy of the state alive.
type answerWriter struct {
	w       http.ResponseWriter
	started bool
}

func (a *answerWriter) Write(data []byte) (int, error) {
	a.started = true
	if err := http.NewResponseController(a.w).SetWriteDeadline(time.Now().Add(evictionTime)); err != nil {
		return 0, err
	}
	return a.w.Write(data)
}

// stream writes an answer of any length. It returns an error only if it has written nothing.
func stream(w http.ResponseWriter, out codec.Codec, write func(io.Writer) error) error {
	w.Header().Set("Content-Type", out.ContentType())
	answer := &answerWriter{w: w}
	err := write(answer)
	if err != nil && answer.started {
		// The client must not take half an answer for the whole.
		panic(http.ErrAbortHandler)
	}
	return err
}

type listWriter func(v *listing.View, out io.Writer, query url.Values) error

func (s *server) list(write listWriter) leaderHandler {
	return func(w http.ResponseWriter, r *http.Request, term *master.Term) error {
		if r.URL.Query().Has("jsonp") {
			return refusal(leader.BadCall, "'jsonp' is not supported, since it lets any web page read the answer")
		}
		v, err := s.view(r, term)
		if err != nil {
			return err
		}
		return stream(w, codec.JSON, func(out io.Writer) error { return write(v, out, r.URL.Query()) })
	}
}

func writeFrameworks(v *listing.View, out io.Writer, query url.Values) error {
	return v.WriteFrameworks(out, query.Get("framework_id"))
}

func writeAgents(v *listing.View, out io.Writer, query url.Values) error {
	return v.WriteAgents(out, query.Get("slave_id"))
}

func writeQuotas(v *listing.View, out io.Writer, _ url.Values) error {
	_, err := out.Write(codec.AppendJSON(nil, v.Quotas()))
	return err
}

func writeTasks(v *listing.View, out io.Writer, query url.Values) error {
	page := listing.TaskQuery{Framework: query.Get("framework_id"), Task: query.Get("task_id"), Ascending: query.Get("order") == "asc"}
	var err error
	if page.Limit, err = countParameter(query, "limit", defaultTaskLimit); err != nil {
		return err
	}
	if page.Offset, err = countParameter(query, "offset", 0); err != nil {
		return err
	}
	return v.WriteTasks(out, page)
}

// countParameter takes a negative number, as Mesos does, for no bound.
func countParameter(query url.Values, name string, absent int) (int, error) {
	const unbounded = 1 << 29
	if query.Get(name) == "" {
		return absent, nil
	}
	count, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil {
		return 0, refusal(leader.BadCall, "'%s' must be a whole number, not %.40q", name, query.Get(name))
	}
	if count < 0 {
		return unbounded, nil
	}
	return int(min(count, unbounded)), nil
}

// metricsSnapshot is never forwarded: monitors find the leader by each master's own master/elected.
func (s *server) metricsSnapshot(w http.ResponseWriter, r *http.Request) {
	exchange.JSON(w, s.mesosMetrics(r, s.Master.Route().Term))
}

func (s *server) mesosMetrics(r *http.Request, term *master.Term) map[string]float64 {
	metrics := map[string]float64{"master/elected": 0}
	if term != nil {
		if v, err := s.view(r, term); err == nil {
			metrics = v.Metrics()
			metrics["master/elected"] = 1
		}
	}
	metrics["master/uptime_secs"] = time.Since(s.Master.Started()).Seconds()
	return metrics
}
