package mesosapi

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/integration/harness"
)

// appetite describes a scheduler that launches one task on each offer that fits it, and declines the others.
type appetite struct {
	role, size, command string
	// most bounds the launches, unless it is zero.
	most int64
	// refuse is the filter on a decline, and ponder the time taken over each offer.
	refuse, ponder time.Duration
}

type eater struct {
	id                 string
	launched, declined atomic.Int64
}

func (a appetite) start(t *testing.T, c *harness.Cluster) *eater {
	t.Helper()
	scheduler, err := c.Client.NewScheduler(t.Context(), client.SchedulerConfig{
		Framework: &mesos.FrameworkInfo{User: new(""), Name: new(a.size), Role: new(cmp.Or(a.role, "*"))},
	})
	require.NoError(t, err)
	e, need := &eater{id: scheduler.FrameworkID().GetValue()}, resources.MustParse(a.size)
	answer := func(offer *mesos.Offer) *schedulerpb.Call {
		time.Sleep(a.ponder)
		if offered, _ := resources.FromProto(offer.Resources); !offered.Contains(need) || a.most > 0 && e.launched.Load() == a.most {
			e.declined.Add(1)
			return client.Decline(a.refuse, offer)
		}
		return client.Accept(offer, 0, client.Launch(on(offer, sized(fmt.Sprint(e.launched.Add(1)), a.command, a.size))))
	}
	go func() {
		for event, err := scheduler.Next(); err == nil; event, err = scheduler.Next() {
			for _, offer := range event.GetOffers().GetOffers() {
				// A call that fails shows as launches that never come.
				_ = scheduler.Call(t.Context(), answer(offer))
			}
		}
	}()
	return e
}

func TestFrameworksShareAnAgentFairly(t *testing.T) {
	t.Parallel()
	const one, twelve = "cpus:1;mem:32", "cpus:12;mem:4096"
	for name, test := range map[string]struct {
		agent, setUp string
		appetites    []appetite
		want         []int64
	}{
		"the example of the dominant resource fairness paper": {
			agent: "cpus:9;mem:18432", appetites: []appetite{{size: "cpus:1;mem:4096"}, {size: "cpus:3;mem:1024"}}, want: []int64{3, 2},
		},
		"weights": {
			agent: twelve, setUp: `{"type":"UPDATE_WEIGHTS","update_weights":{"weight_infos":[{"role":"web","weight":2}]}}`,
			appetites: []appetite{{role: "web", size: one}, {role: "batch", size: one}}, want: []int64{8, 4},
		},
		"nested roles": {
			agent: twelve, appetites: []appetite{{role: "eng/a", size: one}, {role: "eng/b", size: one}, {role: "ops", size: one}}, want: []int64{3, 3, 6},
		},
		"a parent's limit": {
			agent: twelve, setUp: `{"type":"UPDATE_QUOTA","update_quota":{"quota_configs":[{"role":"eng","limits":{"cpus":{"value":2}}}]}}`,
			appetites: []appetite{{role: "eng/a", size: one}, {role: "eng/b", size: one}, {role: "ops", size: one}}, want: []int64{1, 1, 10},
		},
		"a guarantee": {
			agent: twelve, setUp: `{"type":"UPDATE_QUOTA","update_quota":{"force":true,"quota_configs":[{"role":"db","guarantees":{"cpus":{"value":9}}}]}}`,
			appetites: []appetite{{role: "db", size: one}, {role: "ops", size: one}}, want: []int64{9, 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, marker := harness.Start(t, harness.Options{Resources: test.agent}), harness.NewMarker(t)
			if test.setUp != "" {
				operate(t, c, "%s", test.setUp)
			}
			var eaters []*eater
			var total int64
			for i, a := range test.appetites {
				a.command = marker.Sleep()
				eaters, total = append(eaters, a.start(t, c)), total+test.want[i]
			}
			c.AddAgent().Start()
			marker.WaitSleepers(int(total))
			for i, e := range eaters {
				// With every cpu in use, the counts are final.
				waitCause(t, c, e.id, "cpus:1", report.CauseInUse)
				assert.Equal(t, test.want[i], e.launched.Load(), "%+v", test.appetites[i])
			}
		})
	}
}

func TestSmallTasksDoNotStarveALargeOne(t *testing.T) {
	t.Parallel()
	c, marker := harness.Start(t, harness.Options{Agents: 1}), harness.NewMarker(t)
	// Tasks of four lengths never end together.
	var small []*eater
	for _, seconds := range []string{"0.31", "0.43", "0.59", "0.71"} {
		small = append(small, appetite{size: "cpus:0.5;mem:32", command: "sleep " + seconds}.start(t, c))
	}
	waitUntil(t, "a stream of small tasks", func() bool { return small[0].launched.Load() > 8 })
	large := appetite{size: "cpus:4;mem:32", command: marker.Sleep(), most: 1, refuse: 5 * time.Second}.start(t, c)
	marker.WaitSleepers(1)
	assert.Positive(t, large.declined.Load(), "it had to wait")
}

func TestIdleFrameworksDoNotStarveABusyOne(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	busy := c.Framework()
	busy.Run(sized("first", harness.NewMarker(t).Sleep(), "cpus:2;mem:32"))
	// One round of them outlasts the default filter, so one with a smaller share is always ready for the offer.
	var idle []*eater
	for range 20 {
		idle = append(idle, appetite{size: "cpus:100", refuse: 5 * time.Second, ponder: 270 * time.Millisecond}.start(t, c))
	}
	busy.Launch(harness.Task("second", "true"))
	for _, e := range idle {
		assert.LessOrEqual(t, e.declined.Load(), int64(2), "the busy framework waits for one round")
	}
	busy.WaitState("second", finished)
}
