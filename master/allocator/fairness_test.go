package allocator

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/resources"
)

var oneCPU = set("cpus:1;mem:32")

func TestThePapersExample(t *testing.T) {
	for _, refuse := range []float64{0, 5} {
		for _, roleOfB := range []string{"*", "b"} {
			c := newCluster(t, "cpus:9;mem:18432")
			a := c.add("A", scheduler{task: set("cpus:1;mem:4096"), refuse: refuse})
			b := c.add("B", scheduler{task: set("cpus:3;mem:1024"), refuse: refuse}, roleOfB)
			c.run(time.Minute)
			assert.Equal(t, []int{3, 2}, []int{a.launched, b.launched})
		}
	}
}

func TestSharesFollowTheTreeAndWeights(t *testing.T) {
	c := newCluster(t, "cpus:36;mem:9000")
	c.SetWeights(map[string]float64{"eng": 2, "eng/web": 3})
	ops1, ops2 := c.add("ops1", scheduler{task: oneCPU}, "ops"), c.add("ops2", scheduler{task: oneCPU}, "ops")
	web, db := c.add("web", scheduler{task: oneCPU}, "eng/web"), c.add("db", scheduler{task: oneCPU}, "eng/db")
	c.run(0)
	assert.Equal(t, []int{6, 6, 18, 6}, []int{ops1.launched, ops2.launched, web.launched, db.launched})
}

func TestADisconnectedFrameworkStillCountsForItsRole(t *testing.T) {
	c := newCluster(t, "cpus:10;mem:9000")
	c.book("away", &Claim{Agent: "a", Role: "x"}, set("cpus:4"), 0)
	x, y := c.add("x", scheduler{task: oneCPU}, "x"), c.add("y", scheduler{task: oneCPU}, "y")
	c.run(0)
	assert.Equal(t, []int{1, 5}, []int{x.launched, y.launched})
}

func TestQuotaLimitsASubtreeAndCountsReservations(t *testing.T) {
	c := newCluster(t, "cpus:4;mem:900", "cpus:4;cpus(eng/db):1;mem:900")
	c.SetQuotas(map[string]Quota{"eng": {Limits: resources.Quantities{"cpus": 4000}}})
	web := c.add("web", scheduler{task: oneCPU, refuse: 0}, "eng/web")
	c.run(time.Minute)
	assert.Equal(t, 3, web.launched)

	c.end(c.tasks[0])
	c.run(0)
	assert.Equal(t, 4, web.launched, "room is used as soon as it appears")

	db := c.add("db", scheduler{holds: true}, "eng/db")
	c.run(0)
	require.Len(t, db.offers, 2)
	assert.EqualValues(t, 1000, db.offers[0].Resources.Add(db.offers[1].Resources).Scalar("cpus"), "only the reservation")
}

func TestRoomFreedOnOneAgentIsOfferedOnAnother(t *testing.T) {
	c := newCluster(t, "cpus:4;mem:900")
	c.SetQuotas(map[string]Quota{"x": {Limits: oneCPU.Quantities()}})
	c.Charge("away", "x", oneCPU)
	x := c.add("x", scheduler{holds: true}, "x")
	c.run(time.Minute)
	require.Empty(t, x.offers)
	c.Refund("away", "x", oneCPU)
	c.run(0)
	require.Len(t, x.offers, 1)
	assert.Equal(t, oneCPU, x.offers[0].Resources)
}

func TestALowerLimitRescindsOffers(t *testing.T) {
	c := newCluster(t, "cpus:4;mem:900")
	x := c.add("x", scheduler{holds: true}, "x")
	c.run(0)
	c.SetQuotas(map[string]Quota{"x": {Limits: oneCPU.Quantities()}})
	c.run(0)
	assert.Equal(t, []string{x.offers[0].ID}, x.rescinds)
	assert.Equal(t, oneCPU, x.offers[1].Resources)
}

func TestAGuaranteeIsKeptFromOthers(t *testing.T) {
	c := newCluster(t, "cpus:4;mem:900", "cpus:4;mem:900")
	c.SetQuotas(map[string]Quota{"prod": {Guarantees: resources.Quantities{"cpus": 3000}}})
	batch := c.add("batch", scheduler{task: oneCPU}, "batch")
	c.run(time.Minute)
	prod := c.add("prod", scheduler{task: oneCPU}, "prod/web")
	c.run(time.Minute)
	assert.Equal(t, []int{5, 3}, []int{batch.launched, prod.launched})
}

func TestSlowDeclinersDoNotStarveABusyFramework(t *testing.T) {
	c := newCluster(t, "cpus:4;mem:900")
	c.book("busy", &Claim{Agent: "a", Role: "*"}, oneCPU, 0)
	for i := range 20 {
		c.add(fmt.Sprint("idle", i), scheduler{holds: true})
	}
	busy := c.add("busy", scheduler{holds: true})
	// Each takes a second to answer, so filters end long before all have had a turn.
	for range 20 {
		c.run(time.Second)
		o := c.Offers()[0]
		c.Decline(c.clock, o.Framework, ids(o), nil)
	}
	c.run(0)
	assert.Len(t, busy.offers, 1)
}

// stream fills an agent of 4 cpus with small tasks that end one at a time.
func stream(c *cluster, lifetime time.Duration) *scheduler {
	for i := range 4 {
		c.book("small", &Claim{Agent: "a", Role: "*"}, oneCPU, lifetime*time.Duration(i+1)/4)
	}
	return c.add("small", scheduler{task: oneCPU, lifetime: lifetime})
}

func TestLargeTasksAreNotStarvedBySmallOnes(t *testing.T) {
	for _, refuse := range []float64{0, 5, 3600} {
		for lifetime, deadline := range map[time.Duration]time.Duration{time.Second: 5 * time.Second, 10 * time.Second: 20 * time.Second, time.Minute: 10 * time.Minute} {
			c := newCluster(t, "cpus:4;mem:900")
			stream(c, lifetime)
			large := c.add("large", scheduler{task: set("cpus:4;mem:32"), refuse: refuse})
			c.run(deadline)
			assert.Equal(t, 1, large.launched, "refusing for %v s among tasks of %s", refuse, lifetime)
		}
	}
}

func TestIdleFrameworksCostAStreamLittle(t *testing.T) {
	c := newCluster(t, "cpus:5;mem:900")
	c.book("service", &Claim{Agent: "a", Role: "*"}, oneCPU, 0)
	small := stream(c, time.Second)
	for i := range 20 {
		c.add(fmt.Sprint("idle", i), scheduler{refuse: 5})
	}
	c.run(10 * time.Minute)
	assert.Greater(t, small.launched, 4*600*9/10)
}
