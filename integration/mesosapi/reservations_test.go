package mesosapi

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/integration/harness"
)

// reserved is a scalar that is dynamically reserved for the role db, as JSON.
func reserved(name string, amount int, rest string) string {
	return fmt.Sprintf(`{"name":%q,"type":"SCALAR","scalar":{"value":%d},"reservations":[{"type":"DYNAMIC","role":"db"}]%s}`, name, amount, rest)
}

func volume(size int) string {
	return reserved("disk", size, `,"disk":{"persistence":{"id":"v"},"volume":{"container_path":"data","mode":"RW"}}`)
}

func resourceList(t *testing.T, each ...string) []*mesos.Resource {
	t.Helper()
	list, err := codec.UnmarshalStrictList[*mesos.Resource]([]byte("[" + strings.Join(each, ",") + "]"))
	require.NoError(t, err)
	return list
}

func operation(t *testing.T, id, kind, payload string, args ...any) *mesos.Offer_Operation {
	t.Helper()
	return parse[*mesos.Offer_Operation](t, `{"id":{"value":%q},"type":%q,%q:{%s}}`, id, kind, strings.ToLower(kind), fmt.Sprintf(payload, args...))
}

// waitOperation returns an operation's first status that matches.
func waitOperation(t *testing.T, f *harness.Framework, id string, state mesos.OperationState) (found *mesos.OperationStatus) {
	t.Helper()
	harness.Eventually(t, id+" to be "+state.String(), func() error {
		events := f.Events(schedulerpb.Event_UPDATE_OPERATION_STATUS)
		for _, event := range events {
			if found = event.UpdateOperationStatus.Status; found.OperationId.GetValue() == id && found.GetState() == state {
				return nil
			}
		}
		return fmt.Errorf("the events are %v", events)
	})
	return found
}

const operationDone = mesos.OperationState_OPERATION_FINISHED

func TestAVolumeKeepsItsDataUntilItIsDestroyed(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--gc-delay", "0"}})
	f, agent := c.Framework(inRoles("db")), c.Agents[0]
	user := func(id, command string, size int) *mesos.TaskInfo {
		task := harness.Task(id, command)
		task.Resources = append(task.Resources, resourceList(t, volume(size))...)
		return task
	}
	apply := func(f *harness.Framework, operations ...*mesos.Offer_Operation) {
		t.Helper()
		offers := take(f, "cpus:4")
		f.Release()
		f.Accept(offers, operations...)
	}

	marker := harness.NewMarker(t)
	writer := user("writer", "echo kept >data/file; trap '' TERM; "+marker.Sleep(), 64)
	writer.AgentId = agent.AgentID()
	apply(f, operation(t, "reserve", "RESERVE", `"resources":[%s]`, reserved("disk", 100, "")),
		operation(t, "create", "CREATE", `"volumes":[%s]`, volume(64)), client.Launch(writer))
	assert.Equal(t, "v", waitOperation(t, f, "create", operationDone).ConvertedResources[0].Disk.Persistence.GetId())
	marker.WaitSleepers(1)
	destroy := fmt.Sprintf(`{"type":"DESTROY_VOLUMES","destroy_volumes":{"agent_id":{"value":%q},"volumes":[%s]}}`, agent.AgentID().GetValue(), volume(64))
	assertAnswer(t, post(t, c, "%s", destroy), http.StatusConflict, "not in use")

	sandbox := sandboxOf(c, f, "writer")
	f.Teardown("force=true", "wait=true")
	c.Masters[0].Restart()
	agent.Restart()
	harness.WaitRemoved(t, sandbox)

	stranger := c.Framework(inRoles("web"))
	offers := take(stranger, "cpus:4")
	assert.EqualValues(t, 9900_000, sumOf(t, offers...).Scalar("disk"))
	stranger.Teardown()

	heir := c.Framework(inRoles("db"))
	apply(heir, operation(t, "grow", "GROW_VOLUME", `"volume":%s,"addition":%s`, volume(64), reserved("disk", 36, "")))
	waitOperation(t, heir, "grow", operationDone)
	apply(heir, operation(t, "shrink", "SHRINK_VOLUME", `"volume":%s,"subtract":{"value":50}`, volume(100)))
	heir.Launch(user("reader", "grep kept data/file", 50))
	heir.WaitState("reader", finished)

	fresh := user("fresh", "test -d data/ && test ! -e data/file", 50)
	fresh.AgentId = agent.AgentID()
	apply(heir, operation(t, "destroy", "DESTROY", `"volumes":[%s]`, volume(50)), operation(t, "again", "CREATE", `"volumes":[%s]`, volume(50)), client.Launch(fresh))
	heir.WaitState("fresh", finished)
	apply(heir, operation(t, "last", "DESTROY", `"volumes":[%s]`, volume(50)), operation(t, "unreserve", "UNRESERVE", `"resources":[%s]`, reserved("disk", 100, "")))
	heir.WaitAllOffered()
	harness.WaitRemoved(t, filepath.Join(agent.WorkDir, "volumes", "roles", "db", "v"))
}

func TestOperationFeedback(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework(inRoles("db"), harness.NoAcknowledgements)
	readOnly := strings.Replace(volume(1), "RW", "RO", 1)
	f.Accept(take(f, "cpus:4"),
		operation(t, "good", "RESERVE", `"resources":[%s,%s]`, reserved("cpus", 1, ""), reserved("disk", 1, "")),
		operation(t, "large", "RESERVE", `"resources":[%s]`, reserved("cpus", 9, "")),
		operation(t, "foreign", "RESERVE", `"resources":[%s]`, strings.Replace(reserved("cpus", 1, ""), "db", "web", 1)),
		operation(t, "read-only", "CREATE", `"volumes":[%s]`, readOnly),
		parse[*mesos.Offer_Operation](t, `{"id":{"value":"disk"},"type":"CREATE_DISK"}`))
	good := waitOperation(t, f, "good", operationDone)
	for id, message := range map[string]string{"large": "is available", "foreign": "role 'web'", "read-only": "mode RW", "disk": "not supported"} {
		status := waitOperation(t, f, id, mesos.OperationState_OPERATION_ERROR)
		assert.Contains(t, status.GetMessage(), message)
		assert.Nil(t, status.Uuid)
	}
	pending := func() []*mesos.Operation {
		return operate(t, c, `{"type":"GET_OPERATIONS"}`).GetOperations.GetOperations()
	}
	assert.Len(t, pending(), 1)

	c.Masters[0].Kill()
	f.HangUp()
	c.Start()
	f = c.Framework(inRoles("db"), harness.NoAcknowledgements, harness.Resuming(f.ID))
	assert.Equal(t, good.Uuid.Value, waitOperation(t, f, "good", operationDone).Uuid.Value, "it is redelivered")
	f.Call(parse[*schedulerpb.Call](t, `{"type":"RECONCILE_OPERATIONS","reconcile_operations":{}}`))
	waitUntil(t, "an answer, which needs no acknowledgement", func() bool {
		return slices.ContainsFunc(f.Events(schedulerpb.Event_UPDATE_OPERATION_STATUS), func(e *schedulerpb.Event) bool {
			return e.UpdateOperationStatus.Status.Uuid == nil && e.UpdateOperationStatus.Status.GetState() == operationDone
		})
	})

	f.Call(&schedulerpb.Call{Type: schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS.Enum(), AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
		AgentId: good.AgentId, OperationId: good.OperationId, Uuid: good.Uuid.Value,
	}})
	assert.Empty(t, pending())
	f.Call(parse[*schedulerpb.Call](t, `{"type":"RECONCILE_OPERATIONS","reconcile_operations":{"operations":[{"operation_id":{"value":"good"}}]}}`))
	waitOperation(t, f, "good", mesos.OperationState_OPERATION_UNKNOWN)
}

func TestResourcesOfAnyNameAreBookedOnce(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:4;mem:4096;disk:100;seats:2.5;slots:[1-9];licences:{a,b}"})
	f := c.Framework()
	const size = "cpus:1;mem:32;seats:1.25;slots:[2-3];licences:{a}"
	offers := take(f, size)
	f.Accept(offers, client.Launch(on(offers[0], sized("first", harness.NewMarker(t).Sleep(), size)), on(offers[0], sized("second", "true", size))))
	assertEnd(t, f.WaitEnd("second"), mesos.TaskState_TASK_ERROR, mesos.TaskStatus_REASON_TASK_INVALID, "more than available")
	assert.Equal(t, sumOf(t, offers...).Sub(resources.MustParse(size)).String(), sumOf(t, f.TakeOffers(nil)...).String())
}

func TestAnOperatorReservesAndMakesVolumes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, master, agent := c.Framework(), c.Masters[0], c.Agents[0].AgentID().GetValue()
	form := func(path, field, resource string) harness.Answer {
		return master.PostForm(path, url.Values{"slaveId": {agent}, field: {"[" + resource + "]"}}.Encode())
	}
	call := func(kind, payload string) harness.Answer {
		return post(t, c, `{"type":%q,%q:{"agent_id":{"value":%q},%s}}`, kind, strings.ToLower(kind), agent, payload)
	}
	const older = `{"name":"disk","type":"SCALAR","scalar":{"value":100},"role":"db","reservation":{}}`

	take(f, "disk:10000")
	assertAnswer(t, form("/master/reserve", "resources", older), http.StatusAccepted, "")
	f.WaitEvents(schedulerpb.Event_RESCIND, 1)
	assertAnswer(t, form("/create-volumes", "volumes", volume(10)), http.StatusAccepted, "")
	assertAnswer(t, form("/create-volumes", "volumes", volume(10)), http.StatusConflict, "v")
	assertAnswer(t, form("/unreserve", "resources", older), http.StatusConflict, "")
	assertAnswer(t, form("/reserve", "resources", `{"name":"disk","typo":1}`), http.StatusBadRequest, "typo")
	assert.EqualValues(t, 100, getJSON[struct {
		Slaves []struct {
			Reserved map[string]struct{ Disk float64 } `json:"reserved_resources"`
		}
	}](t, master, "/slaves").Slaves[0].Reserved["db"].Disk)

	// A framework without RESERVATION_REFINEMENT gets the older form.
	legacy := c.Framework(func(config *client.SchedulerConfig) { config.Framework.Role = new("db") })
	offer := legacy.TakeOffers(nil, resourceList(t, volume(10))...)[0]
	i := slices.IndexFunc(offer.Resources, func(r *mesos.Resource) bool { return r.Disk != nil })
	assert.Equal(t, "db", offer.Resources[i].GetRole())
	assert.NotNil(t, offer.Resources[i].Reservation)
	assert.Empty(t, offer.Resources[i].Reservations)
	legacy.Teardown()
	f.Teardown()

	for _, answer := range []harness.Answer{
		form("/destroy-volumes", "volumes", volume(10)),
		form("/unreserve", "resources", older),
		call("RESERVE_RESOURCES", `"resources":[`+older+`]`),
		call("CREATE_VOLUMES", `"volumes":[`+volume(10)+`]`),
		call("GROW_VOLUME", `"volume":`+volume(10)+`,"addition":`+reserved("disk", 5, "")),
		call("SHRINK_VOLUME", `"volume":`+volume(15)+`,"subtract":{"value":3}`),
		call("DESTROY_VOLUMES", `"volumes":[`+volume(12)+`]`),
		call("UNRESERVE_RESOURCES", `"resources":[`+older+`]`),
	} {
		assertAnswer(t, answer, http.StatusAccepted, "")
	}
	c.Framework().WaitAllOffered()
}
