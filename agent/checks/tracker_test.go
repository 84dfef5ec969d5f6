package checks

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
)

func TestHealth(t *testing.T) {
	pass := Result{Answered: true}
	failAt := func(seconds time.Duration) Result { return Result{Failure: "no", Elapsed: seconds * time.Second} }
	var (
		ignored   = Verdict{}
		healthy   = Verdict{Report: true, Healthy: true}
		unchanged = Verdict{Healthy: true}
		unhealthy = Verdict{Report: true}
		kill      = Verdict{Report: true, Kill: true}
	)
	for name, c := range map[string]struct {
		wasHealthy bool
		results    []Result
		want       []Verdict
	}{
		"failures count after the grace": {false, []Result{failAt(10), failAt(11), failAt(12), failAt(13)}, []Verdict{ignored, unhealthy, unhealthy, kill}},
		"a success ends the grace":       {false, []Result{pass, pass, failAt(1)}, []Verdict{healthy, unchanged, unhealthy}},
		"a recovery resets the count": {
			false, []Result{failAt(11), failAt(12), pass, failAt(14), failAt(15)}, []Verdict{unhealthy, unhealthy, healthy, unhealthy, unhealthy},
		},
		"after the agent restarts": {true, []Result{pass, failAt(1)}, []Verdict{unchanged, unhealthy}},
	} {
		health := NewHealth(&mesos.HealthCheck{}, c.wasHealthy)
		for i, result := range c.results {
			assert.Equal(t, c.want[i], health.Observe(result), "%s, step %d", name, i)
		}
	}
}

func TestACheckReportsChanges(t *testing.T) {
	for kind, want := range map[mesos.CheckInfo_Type][3]string{
		mesos.CheckInfo_COMMAND: {`"command":{}`, `"command":{"exit_code":7}`, `"command":{}`},
		mesos.CheckInfo_HTTP:    {`"http":{}`, `"http":{"status_code":7}`, `"http":{}`},
		mesos.CheckInfo_TCP:     {`"tcp":{}`, `"tcp":{"succeeded":true}`, `"tcp":{"succeeded":false}`},
	} {
		check := NewCheck(&mesos.CheckInfo{Type: kind.Enum()}, nil)
		status := func() string { return string(codec.AppendJSON(nil, check.Status())) }
		assert.False(t, check.Observe(Result{TimedOut: true, Failure: "hung"}))
		assert.Contains(t, status(), want[0])
		assert.True(t, check.Observe(Result{Answered: true, Code: 7}))
		assert.False(t, check.Observe(Result{Answered: true, Code: 7}))
		assert.Contains(t, status(), want[1])
		assert.True(t, check.Observe(Result{Failure: "refused"}))
		assert.Contains(t, status(), want[2])
	}
}
