package integration

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/integration/harness"
)

// routeTable has every route, as "METHOD PATH", by who may call it. Add a new route here.
type routeTable map[guard.Level][]string

var debugRoutes = []string{"GET /debug/routes", "GET /debug/pprof/profile", "GET /debug/pprof/trace", "GET /debug/pprof/{name:[a-z]*}"}

var masterRoutes = routeTable{
	guard.Open: {"GET /health", "GET /version", "GET /redirect", "GET /redirect/{path:.*}"},
	guard.Client: {
		"GET /", "GET /ui/{file}", "POST /api/v1", "POST /api/v1/scheduler", "POST /teardown", "GET /logs", "GET /files/{call:.+}",
		"GET /master/lingering", "GET /master/status", "GET /master/usage", "GET /master/peers", "GET /reeve/v1/why",
		"GET /metrics", "GET /metrics/snapshot", "GET /state", "GET /state.json", "GET /state-summary", "GET /frameworks", "GET /slaves",
		"GET /tasks", "GET /tasks.json", "GET /roles", "GET /roles.json", "GET /weights", "GET /quota",
		"GET /maintenance/schedule", "POST /maintenance/schedule", "GET /maintenance/status", "POST /maintenance/status",
		"GET /machine/up", "POST /machine/up", "GET /machine/down", "POST /machine/down",
	},
	guard.Operator: append([]string{
		"GET /flags", "POST /reserve", "POST /unreserve", "POST /create-volumes", "POST /destroy-volumes", "PUT /weights",
		"POST /quota", "DELETE /quota/{role:.+}", "POST /master/peers/add", "POST /master/peers/remove", "GET /master/backup",
	}, debugRoutes...),
	guard.Agent: {"GET /internal/v1/agent", "POST /internal/v1/logs/upload"},
	guard.Master: {
		"GET /internal/v1/raft", "GET /internal/v1/raft/probe", "POST /internal/v1/hang-up", "POST /internal/v1/logs/runs", "POST /internal/v1/logs/chunk",
	},
}

var agentRoutes = routeTable{
	guard.Open:     {"GET /health", "GET /version"},
	guard.Executor: {"POST /api/v1/executor"},
	guard.Client: {
		"POST /api/v1", "GET /state", "GET /state.json", "GET /containers", "GET /monitor/statistics", "GET /monitor/statistics.json",
		"GET /metrics", "GET /metrics/snapshot", "GET /files/browse", "GET /files/read", "GET /files/download",
	},
	guard.Operator: append([]string{"GET /flags"}, debugRoutes...),
	guard.Master:   {"GET /internal/v1/output"},
}

// An executor's route checks the caller's container once it has parsed the call, which these calls do not get to.
var admittedCallers = map[guard.Level][]string{
	guard.Open:     {"agent", "ann", "master", "ops", "stranger"},
	guard.Executor: {"agent", "ann", "master", "ops", "stranger"},
	guard.Client:   {"ann", "ops"},
	guard.Operator: {"ops"},
	guard.Agent:    {"agent", "master"},
	guard.Master:   {"master"},
}

func TestWhoMayCallEveryRoute(t *testing.T) {
	t.Parallel()
	keys := harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{Agents: 1}))
	for _, node := range []struct {
		*harness.Node
		role   transport.Role
		prefix string
		table  routeTable
	}{{c.Masters[0], transport.Master, "/master", masterRoutes}, {c.Agents[0], transport.Agent, "/slave(1)", agentRoutes}} {
		callers := routeCallers(t, keys, node.role)
		unserved := map[string]guard.Level{}
		for level, routes := range node.table {
			for _, route := range routes {
				unserved[route] = level
			}
		}
		var served []guard.RouteInfo
		require.NoError(t, json.Unmarshal(node.Get(guard.RoutesPath), &served))
		for _, route := range served {
			for _, method := range route.Methods {
				name := method + " " + route.Path
				level, listed := unserved[name]
				delete(unserved, name)
				if !assert.True(t, listed, "the %s's route %q (%s) is missing from the table", node.role, name, route.Level) {
					continue
				}
				paths := []string{regexp.MustCompile(`\{.*\}`).ReplaceAllString(route.Path, "x")}
				if route.V0 {
					paths = append(paths, node.prefix+paths[0])
				}
				for _, path := range paths {
					assert.Equal(t, admittedCallers[level], whoIsAdmitted(t, callers, method, "https://"+node.Address+path), "%s %s", method, path)
				}
			}
		}
		assert.Empty(t, unserved, "the %s does not serve these", node.role)
	}
}

func routeCallers(t *testing.T, keys harness.Keys, callee transport.Role) map[string]*http.Client {
	callers := map[string]*http.Client{}
	for name, config := range map[string]transport.ClientConfig{"stranger": {CAFile: keys.CA}, "ann": keys.As("ann"), "ops": keys.As("ops")} {
		access, err := transport.NewClient(config)
		require.NoError(t, err)
		callers[name] = access.HTTP
	}
	for role, key := range map[transport.Role]string{transport.Master: keys.Cluster, transport.Agent: keys.Agent} {
		network, err := transport.New(transport.Config{Role: role, KeyFile: key})
		require.NoError(t, err)
		callers[string(role)] = network.Client(callee)
	}
	return callers
}

func whoIsAdmitted(t *testing.T, callers map[string]*http.Client, method, url string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(callers)), func(name string) bool {
		// seconds keeps a profile short.
		request, err := http.NewRequestWithContext(harness.Context(t), method, url+"?seconds=1", nil)
		require.NoError(t, err)
		response, err := callers[name].Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
			return false
		}
		why, _ := io.ReadAll(response.Body)
		// An upload also needs its framework's token, which is asked for only of those who may call the route.
		return !strings.Contains(string(why), "token")
	})
}

// typedCall is a call of the operator API with nothing but its type.
func typedCall(kind string) client.Request {
	return client.Request{
		Method: http.MethodPost, Path: "/api/v1", Body: []byte(`{"type": "` + kind + `"}`),
		Header: http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}},
	}
}

// The operator API is one route, so each of its calls says for itself who may make it.
func TestOnlyOperatorsChangeTheCluster(t *testing.T) {
	t.Parallel()
	keys := harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{}))
	ann := clientAs(t, keys, "ann", c.Masters[0])
	ofAnyPrincipal := regexp.MustCompile(`^(GET_.*|LIST_FILES|READ_FILE|TEARDOWN|UNKNOWN)$`)
	for kind := range masterpb.Call_Type_value {
		if kind == "SUBSCRIBE" { // It never ends.
			continue
		}
		_, err := ann.Read(harness.Context(t), typedCall(kind))
		if status := client.StatusCode(err); status != http.StatusNotImplemented {
			assert.Equal(t, kind == "GET_FLAGS" || !ofAnyPrincipal.MatchString(kind), status == http.StatusForbidden, "%s: %v", kind, err)
		}
	}
}
