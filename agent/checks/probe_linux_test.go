package checks

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/netiso/netnstest"
)

// first returns the first result of a health check.
func first(ctx context.Context, target Target, check *mesos.HealthCheck) (result Result) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	check.DelaySeconds = new(0.0)
	target.WatchHealth(ctx, check, func(r Result) { result = r; cancel() })
	return result
}

func portOf(server *httptest.Server) *uint32 {
	return new(uint32(server.Listener.Addr().(*net.TCPAddr).Port))
}

func TestHTTPProbes(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch code, err := strconv.Atoi(r.URL.Path[1:]); {
		case err == nil:
			w.WriteHeader(code)
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/503", http.StatusFound)
		default:
			<-r.Context().Done()
		}
	})
	for scheme, server := range map[string]*httptest.Server{"http": httptest.NewServer(handler), "https": httptest.NewTLSServer(handler)} {
		t.Cleanup(server.Close)
		check := func(path string) *mesos.HealthCheck {
			return &mesos.HealthCheck{Http: &mesos.HealthCheck_HTTPCheckInfo{Scheme: &scheme, Port: portOf(server), Path: &path}}
		}
		for path, code := range map[string]int{"/200": 200, "204": 204, "/399": 399, "/400": 400, "/moved": 503} {
			result := first(t.Context(), Target{}, check(path))
			assert.Equal(t, code, result.Code, path)
			assert.Equal(t, code < 400, result.Failure == "", path)
		}
		hangs := check("/hangs")
		hangs.TimeoutSeconds = new(0.05)
		assert.True(t, first(t.Context(), Target{}, hangs).TimedOut)
	}
}

func TestCommandProbes(t *testing.T) {
	for status, want := range map[syscall.WaitStatus]Result{
		0:      {Answered: true},
		3 << 8: {Answered: true, Code: 3, Failure: "the command exited with status 3"},
		9:      {Failure: "the command was ended by a signal: killed"},
	} {
		target := Target{RunCommand: func(ctx context.Context, _ *mesos.CommandInfo) (syscall.WaitStatus, error) { return status, ctx.Err() }}
		got := first(t.Context(), target, &mesos.HealthCheck{Command: &mesos.CommandInfo{}, TimeoutSeconds: new(0.0)})
		got.Elapsed = 0
		assert.Equal(t, want, got)
	}
}

func TestAThousandProbesEachRunInTheirOwnNetwork(t *testing.T) {
	if !netnstest.Inside(t) {
		return
	}
	namespace := netnstest.OtherHost(t)
	netnstest.IPIn(t, namespace, "link", "set", "lo", "up")
	netnstest.Serve(t, namespace, "127.0.0.1:80", "")
	var probes sync.WaitGroup
	for i := range 1000 {
		probes.Go(func() {
			target := Target{Namespace: []string{"", namespace}[i%2]}
			check := &mesos.HealthCheck{Type: mesos.HealthCheck_TCP.Enum(), Tcp: &mesos.HealthCheck_TCPCheckInfo{Port: new(uint32(80))}}
			assert.Equal(t, target.Namespace != "", first(t.Context(), target, check).Answered)
		})
	}
	probes.Wait()
}
