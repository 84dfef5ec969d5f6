package mesosapi

import (
	"encoding/json"
	"math"
	"net/http"
	"path/filepath"
	"slices"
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

func TestEachOfferIsAnsweredOnItsOwn(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 3})
	first, second := c.Framework(), c.Framework()
	var offers []*mesos.Offer
	for _, agent := range c.Agents {
		offers = append(offers, first.TakeOffers(agent.AgentID())...)
	}
	require.Len(t, offers, 3)
	second.Hold()

	first.Call(client.Decline(time.Hour, offers[0]))
	passed := second.TakeOffers(offers[0].AgentId)
	assert.Empty(t, first.Events(schedulerpb.Event_RESCIND), "it went on while the other two were held")
	assert.Equal(t, sumOf(t, offers[0]), sumOf(t, passed...))

	first.Call(client.Decline(time.Hour, offers...))
	second.TakeOffers(offers[1].AgentId)
	second.TakeOffers(offers[2].AgentId)
	second.Accept(passed, client.Launch(on(passed[0], harness.Task("a", "true"))))
	second.WaitState("a", finished)
	assert.Empty(t, second.Events(schedulerpb.Event_RESCIND))
}

func TestFilters(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()

	decline := client.Decline(0, take(f, "cpus:4")...)
	decline.Decline.Filters = nil
	declined := time.Now()
	f.Call(decline)
	offers := take(f, "cpus:4")
	assert.GreaterOrEqual(t, time.Since(declined), 5*time.Second, "the default filter")

	f.Call(client.Decline(math.MaxInt64, offers...))
	assert.InDelta(t, 365*24*3600, waitCause(t, c, f.ID, "", report.CauseFiltered).Seconds, 100)
	f.Call(client.Revive())
	offers = take(f, "cpus:4")

	// A filter hides only as much as was refused.
	f.Call(client.Accept(offers[0], time.Hour, client.Launch(on(offers[0], sized("a", harness.NewMarker(t).Sleep(), "cpus:1;mem:32")))))
	waitCause(t, c, f.ID, "", report.CauseFiltered)
	f.Kill("a")
	take(f, "cpus:4")
}

func TestAHeldOfferIsRescindedOnlyForSomeoneElse(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	c.AddAgent("--resources", "cpus(own):1;mem(own):64;disk(own):64;ports(own):[1-1]").Start()
	c.AddAgent().Start()
	hoarder, waiter := c.Framework(inRoles("own")), c.Framework()
	// The agent that only the hoarder can use is offered first, so its offer is the older.
	c.Agents[0].AgentID()
	began := time.Now()
	unwanted, wanted := hoarder.TakeOffers(c.Agents[0].AgentID()), hoarder.TakeOffers(c.Agents[1].AgentID())
	waiter.Hold()
	assert.Equal(t, []string{hoarder.ID}, waitCause(t, c, waiter.ID, "", report.CauseHeld).Frameworks)
	take(waiter, "cpus:4")
	assert.GreaterOrEqual(t, time.Since(began), 10*time.Second)

	hoarder.Accept(wanted, client.Launch(on(wanted[0], harness.Task("late", "true"))))
	assertEnd(t, hoarder.WaitEnd("late"), mesos.TaskState_TASK_LOST, mesos.TaskStatus_REASON_INVALID_OFFERS, "no longer valid")
	hoarder.Accept(unwanted, client.Launch(on(unwanted[0], sized("kept", "true", "cpus(own):1;mem(own):64"))))
	hoarder.WaitState("kept", finished)
	rescinds := hoarder.Events(schedulerpb.Event_RESCIND)
	require.Len(t, rescinds, 1)
	assert.Equal(t, wanted[0].Id.GetValue(), rescinds[0].Rescind.OfferId.GetValue())
}

func TestOffersOfOneAgentCombine(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()
	f.Run(sized("half", harness.NewMarker(t).Sleep(), "cpus:2;mem:32"))
	offers := take(f, "cpus:2")
	f.Kill("half")
	offers = append(offers, take(f, "cpus:2")...)
	f.Accept(offers, client.Launch(on(offers[0], sized("whole", "true", "cpus:4;mem:4096"))))
	f.WaitState("whole", finished)
}

func TestInvalidOffersStartNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 2})
	f, other := c.Framework(harness.With(mesos.FrameworkInfo_Capability_PARTITION_AWARE)), c.Framework()
	ran := filepath.Join(c.Dir, "ran")
	refused := func(name, message string, offers ...*mesos.Offer) {
		t.Helper()
		f.Accept(offers, client.Launch(on(offers[0], harness.Task(name+"1", "touch "+ran)), on(offers[0], harness.Task(name+"2", "touch "+ran))))
		for _, id := range []string{name + "1", name + "2"} {
			assertEnd(t, f.WaitEnd(id), mesos.TaskState_TASK_DROPPED, mesos.TaskStatus_REASON_INVALID_OFFERS, message)
		}
	}
	of := func(agent int) *mesos.Offer { return f.TakeOffers(c.Agents[agent].AgentID())[0] }

	foreign := take(other, "cpus:4")[0]
	refused("foreign", "another framework", foreign)
	other.Release()
	other.Accept([]*mesos.Offer{foreign}, client.Launch(on(foreign, harness.Task("owner", "true"))))
	other.WaitState("owner", finished)
	f.WaitAllOffered()

	refused("mixed", "one single agent", of(0), of(1))
	twice := of(0)
	refused("twice", "Duplicate offer", twice, twice)
	used := of(0)
	f.Accept([]*mesos.Offer{used}, client.Launch(on(used, harness.Task("user", "true"))))
	refused("used", "no longer valid", used)
	f.WaitAllOffered()
	assert.NoFileExists(t, ran)
}

func update(t *testing.T, f *harness.Framework, info, rest string) *schedulerpb.Call {
	t.Helper()
	return parse[*schedulerpb.Call](t, `{"type":"UPDATE_FRAMEWORK","update_framework":{"framework_info":
		{"id":{"value":%q},"user":"","name":"updated","capabilities":[{"type":"MULTI_ROLE"}],%s}%s}}`, f.ID, info, rest)
}

func TestRolesAreSteeredOneByOne(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus(a):1;mem(a):64;cpus(b):2;mem(b):64;cpus(c):3;mem(c):64;disk:10"})
	f := c.Framework(inRoles("a", "b"))
	offerFor := func(role string) (found *mesos.Offer) {
		t.Helper()
		waitUntil(t, "an offer for "+role, func() bool {
			offers := f.Offers()
			i := slices.IndexFunc(offers, func(o *mesos.Offer) bool { return o.AllocationInfo.GetRole() == role })
			if i >= 0 {
				found = offers[i]
			}
			return i >= 0
		})
		return found
	}
	f.Hold()
	a, b := offerFor("a"), offerFor("b")
	assert.EqualValues(t, 2000, sumOf(t, b).Scalar("cpus"))
	assert.Equal(t, "b", b.Resources[0].AllocationInfo.GetRole())

	f.Call(client.Suppress())
	f.Accept([]*mesos.Offer{a, b}, client.Launch(on(a, sized("mixed", "true", "cpus(a):1;mem(a):64"))))
	assertEnd(t, f.WaitEnd("mixed"), mesos.TaskState_TASK_LOST, mesos.TaskStatus_REASON_INVALID_OFFERS, "the same role")
	f.TakeOffers(nil)
	f.TakeOffers(nil)
	f.Call(parse[*schedulerpb.Call](t, `{"type":"REVIVE","revive":{"roles":["b"]}}`))
	b = offerFor("b")
	assert.Len(t, f.Offers(), 1)
	assert.Equal(t, "a", waitCause(t, c, f.ID, "", report.CauseSuppressed).Role)
	assertRefused(t, f, parse[*schedulerpb.Call](t, `{"type":"SUPPRESS","suppress":{"roles":["b","c"]}}`), http.StatusBadRequest, `"c"`)

	f.Call(update(t, f, `"roles":["a","c"]`, `,"suppressed_roles":["a"]`))
	assert.Equal(t, b.Id.GetValue(), f.WaitEvents(schedulerpb.Event_RESCIND, 1)[0].Rescind.OfferId.GetValue())
	third := offerFor("c")
	assert.Len(t, f.Offers(), 1)
	f.Accept([]*mesos.Offer{third}, client.Launch(on(third, sized("c", `test "$MESOS_ALLOCATION_ROLE" = c`, "cpus(c):3;mem(c):64"))))
	f.WaitState("c", finished)
	assert.Equal(t, "updated", c.State().Frameworks[0].Name)

	assertRefused(t, f, update(t, f, `"roles":["a"],"checkpoint":true`, ""), http.StatusBadRequest, "checkpoint")
	assertRefused(t, f, update(t, f, `"roles":["a b"]`, ""), http.StatusBadRequest, "invalid role")
	assertRefused(t, f, update(t, f, `"roles":["a"]`, `,"suppressed_roles":["c"]`), http.StatusBadRequest, "suppressed role")
}

func TestConstraintsAndMinimumsSelectAgents(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	c.AddAgent("--attributes", "rack:r1")
	c.AddAgent("--attributes", "rack:r2", "--resources", "cpus:1;mem:64;disk:64;ports:[1-1]")
	c.Start()
	f := c.Framework(inRoles("a"))
	constraint := func(predicate string) string {
		return `,"offer_constraints":{"role_constraints":{"a":{"groups":[{"attribute_constraints":[
			{"selector":{"attribute_name":"rack"},"predicate":` + predicate + `}]}]}}}`
	}
	only := func(call *schedulerpb.Call, offered, other int, cause report.Cause) {
		t.Helper()
		call.UpdateFramework.SuppressedRoles = []string{"a"}
		f.Call(call)
		assert.Equal(t, c.Agents[offered].Name, f.TakeOffers(nil)[0].GetHostname())
		assert.Equal(t, []string{c.Agents[other].Name}, waitCause(t, c, f.ID, "", cause).Hostnames)
		assert.Empty(t, f.Offers())
		f.Release()
	}
	only(update(t, f, `"roles":["a"]`, constraint(`{"text_matches":{"regex":"r[2-9]"}}`)), 1, 0, report.CauseConstraints)
	only(update(t, f, `"roles":["a"],"offer_filters":{"a":{"min_allocatable_resources":{"quantities":[{"quantities":{"cpus":{"value":2}}}]}}}`, ""),
		0, 1, report.CauseTooSmall)
	assertRefused(t, f, update(t, f, `"roles":["a"]`, constraint(`{"text_matches":{"regex":"("}}`)), http.StatusBadRequest, "missing closing )")
}

func TestWhyAFrameworkGetsNoOffers(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, other := c.Framework(inRoles("web"), harness.FailoverTimeout(600)), c.Framework()
	says := func(cause report.Cause, need, text string) {
		t.Helper()
		waitCause(t, c, f.ID, need, cause)
		result := c.CLI("why", f.ID, "--need", need)
		assert.Zero(t, result.Code, result.Stderr)
		assert.Contains(t, result.Stdout, text)
	}
	says(report.CauseSuppressed, "", "REVIVE resumes them")
	says(report.CauseTooSmall, "cpus:5", "cpus:4")

	held := take(other, "cpus:4")
	says(report.CauseHeld, "cpus:1", other.ID)
	other.Release()
	other.Call(client.Decline(0, held...))

	f.Call(client.Decline(time.Hour, take(f, "cpus:4")...))
	says(report.CauseFiltered, "", "its first filter ends in 59m")
	operate(t, c, `{"type":"UPDATE_QUOTA","update_quota":{"quota_configs":[{"role":"web","limits":{"cpus":{"value":1}}}]}}`)
	says(report.CauseQuota, "cpus:2", `the quota of role "web"`)

	var why report.Why
	require.NoError(t, json.Unmarshal([]byte(c.CLI("why", f.ID, "--json").Stdout), &why))
	assert.Equal(t, resources.Quantities{"cpus": 1000}, why.Roles[0].Limits)

	f.HangUp()
	says(report.CauseDisconnected, "", "not subscribed")
	f.Teardown()
	says(report.CauseFinished, "", "has finished")
	assert.NotZero(t, c.CLI("why", "absent").Code)
}
