//go:build linux

// Package agentapi serves an agent's HTTP API: executors' calls, the operator API and the legacy endpoints.
package agentapi

import (
	"context"
	"net/http"
	"time"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/httpapi/metrics"
)

// maxExecutorCall leaves room for a resubscription that lists thousands of tasks.
const maxExecutorCall = 16 << 20

// Agent is what the API asks of the agent.
type Agent interface {
	Snapshot() view.State
	Executor(app, executorID string) (view.Container, bool)
	Statistics(container link.UnitKey) (*mesos.ResourceStatistics, error)
	Sandboxes() *sandbox.Tree
	// SocketOwner returns the container that holds a socket of the host's network, or the zero key.
	SocketOwner(cgroupID, inode uint64) link.UnitKey
	// SubscribeExecutor's events begin with SUBSCRIBED. The agent closes the channel to end the stream.
	SubscribeExecutor(container link.UnitKey, subscribe *executorpb.Call_Subscribe) (events <-chan *executorpb.Event, hangUp func(), err error)
	CallExecutor(ctx context.Context, container link.UnitKey, call *executorpb.Call) error
}

// Config is what Mount serves.
type Config struct {
	Agent Agent
	// Flags are shown to operators.
	Flags map[string]string
}

type server struct {
	agent   Agent
	flags   map[string]string
	started time.Time
}

// Mount adds the agent's routes to router.
func Mount(router *guard.Router, config Config) {
	s := &server{agent: config.Agent, flags: config.Flags, started: time.Now()}
	post := []string{http.MethodPost}
	for _, route := range []guard.Route{
		{Path: "/api/v1/executor", Methods: post, Level: guard.Executor, Handler: s.executorCall, MaxBody: maxExecutorCall},
		{Path: "/api/v1", Methods: post, Level: guard.Client, Handler: s.operatorCall},
		{Path: "/health", Level: guard.Open, Handler: func(http.ResponseWriter, *http.Request) {}},
		{Path: "/version", Level: guard.Open, Handler: exchange.Version},
		{Path: "/flags", Level: guard.Operator, Handler: s.legacyFlags},
		{Path: "/state", Level: guard.Client, Handler: s.legacyState},
		{Path: "/state.json", Level: guard.Client, Handler: s.legacyState},
		{Path: "/containers", Level: guard.Client, Handler: s.legacyStatistics},
		{Path: "/monitor/statistics", Level: guard.Client, Handler: s.legacyStatistics},
		{Path: "/monitor/statistics.json", Level: guard.Client, Handler: s.legacyStatistics},
		metrics.Route(s.measure),
		{Path: "/metrics/snapshot", Level: guard.Client, Handler: s.legacyMetrics},
		{Path: "/files/browse", Level: guard.Client, Handler: s.legacyBrowse},
		{Path: "/files/read", Level: guard.Client, Handler: s.legacyRead},
		{Path: "/files/download", Level: guard.Client, Handler: s.legacyDownload},
	} {
		route.V0 = true
		router.Handle(route)
	}
}
