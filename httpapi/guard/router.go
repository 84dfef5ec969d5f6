// Package guard is the HTTP front of masters and agents. It routes, decides who
// is calling and whether they may, and keeps load within limits.
package guard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gorilla/mux"
	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
)

// Level says who may call a route.
type Level string

const (
	// Open routes need nothing.
	Open Level = "open"
	// Client routes need a principal, which the handler gets from access.From(r.Context()).
	Client Level = "client"
	// Operator routes need a principal that is an operator.
	Operator Level = "operator"
	// Master routes need the cluster key.
	Master Level = "master"
	// Agent routes need an agent key or the cluster key.
	Agent Level = "agent"
	// Executor routes admit any user and plain HTTP. The handler must check the caller's container.
	Executor Level = "executor"
)

// Route is one path and who may call it.
type Route struct {
	// Path is a gorilla/mux template.
	Path string
	// Methods is GET if empty. GET includes HEAD.
	Methods []string
	Level   Level
	Handler http.HandlerFunc
	// V0 also serves the path under the router's V0Prefixes.
	V0 bool
	// MaxBody is DefaultMaxBody if zero. The router reads the body before Handler runs: see Body.
	MaxBody int64
	// StreamBody leaves the body to Handler, with no deadline; reading past MaxBody fails.
	StreamBody bool
	// Urgent calls, such as teardown, have room of their own under overload.
	Urgent bool
	// UrgentBody is asked, under overload, whether a call with this small body is urgent.
	UrgentBody func(r *http.Request, body []byte) bool
}

// Config describes a router. The zero value is that of a node without a key.
type Config struct {
	Network *transport.Network
	Policy  *access.Policy
	// V0Prefixes is "/master" on masters and "/slave(1)" on agents.
	V0Prefixes []string
	// Limits takes its zero fields from DefaultLimits.
	Limits Limits
	Logger hclog.Logger
}

// Router serves routes.
type Router struct {
	config Config
	mux    *mux.Router
	routes []Route
	load   *load
	server *http.Server
}

// New returns a router that has only the /debug routes, for operators.
func New(config Config) *Router {
	if config.Network == nil {
		config.Network = transport.Keyless()
	}
	config.Policy = cmp.Or(config.Policy, &access.Policy{})
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	config.Limits = config.Limits.withDefaults()
	g := &Router{config: config, mux: mux.NewRouter(), load: newLoad(config.Limits)}
	g.mux.NotFoundHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.refuse(w, r, &refusal{http.StatusNotFound, fmt.Sprintf("There is nothing at %q", r.URL.Path)})
	})
	g.mux.MethodNotAllowedHandler = http.HandlerFunc(g.refuseMethod)
	g.server = &http.Server{
		Handler:           http.HandlerFunc(g.dispatch),
		ConnContext:       transport.ConnContext,
		ConnState:         newConnections(config.Limits.Connections).track,
		ReadHeaderTimeout: config.Limits.HeaderTime,
		IdleTimeout:       idleTime,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          config.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	g.Handle(Route{Path: RoutesPath, Level: Operator, Handler: g.listRoutes})
	// The command line is left out: it may hold secrets.
	g.Handle(Route{Path: "/debug/pprof/profile", Level: Operator, Handler: pprof.Profile})
	g.Handle(Route{Path: "/debug/pprof/trace", Level: Operator, Handler: pprof.Trace})
	g.Handle(Route{Path: "/debug/pprof/{name:[a-z]*}", Level: Operator, Handler: pprof.Index})
	return g
}

// Handle adds a route, before Serve. The first route that matches a request serves it.
func (g *Router) Handle(route Route) {
	if !slices.Contains([]Level{Open, Client, Operator, Master, Agent, Executor}, route.Level) {
		panic("route " + route.Path + " has no access level")
	}
	if len(route.Methods) == 0 {
		route.Methods = []string{http.MethodGet}
	}
	route.MaxBody = cmp.Or(route.MaxBody, DefaultMaxBody)
	g.routes = append(g.routes, route)
	methods, prefixes := slices.Clone(route.Methods), []string{""}
	if slices.Contains(methods, http.MethodGet) {
		methods = append(methods, http.MethodHead)
	}
	if route.V0 {
		prefixes = append(prefixes, g.config.V0Prefixes...)
	}
	for _, prefix := range prefixes {
		g.mux.HandleFunc(prefix+route.Path, func(w http.ResponseWriter, r *http.Request) { g.serve(&route, w, r) }).Methods(methods...)
	}
}

// Routes lists the routes in the order that they were added.
func (g *Router) Routes() []Route { return slices.Clone(g.routes) }

// RoutesPath answers with a JSON list of RouteInfo.
const RoutesPath = "/debug/routes"

// RouteInfo tells an operator what a node serves, and to whom.
type RouteInfo struct {
	Path    string   `json:"path"`
	Methods []string `json:"methods"`
	Level   Level    `json:"level"`
	MaxBody int64    `json:"max_body_bytes"`
	V0      bool     `json:"v0"`
}

func (g *Router) listRoutes(w http.ResponseWriter, _ *http.Request) {
	var list []RouteInfo
	for _, route := range g.routes {
		list = append(list, RouteInfo{route.Path, route.Methods, route.Level, route.MaxBody, route.V0})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // It fails only if the caller has gone.
}

// Network returns the node's network.
func (g *Router) Network() *transport.Network { return g.config.Network }

// Serve serves a listener until Close or Shutdown, and then returns nil. It may
// be called for several listeners.
func (g *Router) Serve(listener net.Listener) error {
	if err := g.server.Serve(g.config.Network.Adopt(listener)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close closes the listeners, and every connection that was not upgraded.
func (g *Router) Close() error { return g.server.Close() }

// Shutdown is Close that lets calls finish until ctx ends.
func (g *Router) Shutdown(ctx context.Context) error {
	_ = g.server.Shutdown(ctx) // Streams never finish, so running out of time is usual.
	return g.Close()
}

// dispatch serves "/api/v1/" and "//master/teardown" as the routes that they mean. A redirect
// would not do: curl stops at it and reports success, and other clients turn a POST into a GET.
func (g *Router) dispatch(w http.ResponseWriter, r *http.Request) {
	if clean := path.Clean(r.URL.Path); clean != r.URL.Path {
		meant := r.Clone(r.Context())
		meant.URL.Path, meant.URL.RawPath = clean, ""
		if match := new(mux.RouteMatch); g.mux.Match(meant, match) && !errors.Is(match.MatchErr, mux.ErrNotFound) {
			r = meant
		}
	}
	g.mux.ServeHTTP(w, r)
}

func (g *Router) serve(route *Route, w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	principal, refused := g.authorize(route.Level, r)
	if refused != nil {
		g.refuse(w, r, refused)
		return
	}
	c := &call{load: g.load, principal: principal.Name, arrived: time.Now()}
	defer c.leave()
	if refused := c.admit(route, w, r); refused != nil {
		g.refuse(w, r, refused)
		return
	}
	route.Handler(w, r.WithContext(context.WithValue(access.With(r.Context(), principal), callKey{}, c)))
}

type refusal struct {
	status  int
	message string
}

func (g *Router) refuse(w http.ResponseWriter, r *http.Request, refused *refusal) {
	g.config.Logger.Debug("refused a request", "from", r.RemoteAddr, "path", r.URL.EscapedPath(), "status", refused.status, "why", hclog.Quote(refused.message))
	if r.ContentLength != 0 {
		// The server would otherwise wait, without a deadline, for the rest of the body.
		w.Header().Set("Connection", "close")
		limitReadTime(w, refusedBodyTime)
	}
	refused.write(w)
}

func (refused *refusal) write(w http.ResponseWriter) {
	switch refused.status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Basic realm="reeve", charset="UTF-8"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, refused.message, refused.status)
}

func (g *Router) refuseMethod(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		probe := *r
		probe.Method = method
		if match := new(mux.RouteMatch); g.mux.Match(&probe, match) && match.MatchErr == nil {
			allowed = append(allowed, method)
		}
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	g.refuse(w, r, &refusal{http.StatusMethodNotAllowed, fmt.Sprintf("Expecting one of { '%s' }, but received '%s'", strings.Join(allowed, "', '"), r.Method)})
}
