package mesosapi

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

// documented returns the rows of one kind in docs/api.md: each name, and whether it is refused.
func documented(t *testing.T, kind string) map[string]bool {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Checkout(t), "docs", "api.md"))
	require.NoError(t, err)
	refused := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		cells := strings.Split(line, "|")
		if len(cells) != 6 || strings.TrimSpace(cells[1]) != kind {
			continue
		}
		status := strings.TrimSpace(cells[3])
		require.Contains(t, []string{"supported", "different", "refused", "added"}, status, line)
		require.True(t, status == "supported" || strings.TrimSpace(cells[4]) != "", "it needs a note: %s", line)
		for name := range strings.SplitSeq(cells[2], ",") {
			name = strings.Trim(name, " `")
			require.NotContains(t, refused, name, "it is listed twice")
			refused[name] = status == "refused"
		}
	}
	return refused
}

func TestTheTableListsEveryCallAndEvent(t *testing.T) {
	t.Parallel()
	for kind, values := range map[string]map[string]int32{
		"scheduler call": schedulerpb.Call_Type_value, "scheduler event": schedulerpb.Event_Type_value,
		"executor call": executorpb.Call_Type_value, "executor event": executorpb.Event_Type_value,
		"operator call": masterpb.Call_Type_value, "operator event": masterpb.Event_Type_value,
		"agent call": agentpb.Call_Type_value, "operation": mesos.Offer_Operation_Type_value,
	} {
		assert.ElementsMatch(t, slices.Collect(maps.Keys(values)), append(slices.Collect(maps.Keys(documented(t, kind))), "UNKNOWN"), kind)
	}
}

// assertEventsDocumented holds the table to the events that a test has provoked, and those that it could not.
func assertEventsDocumented[E proto.Message](t *testing.T, kind string, events []E, unprovoked ...string) {
	t.Helper()
	seen := unprovoked
	for _, event := range events {
		field := event.ProtoReflect().Descriptor().Fields().ByName("type")
		seen = append(seen, string(field.Enum().Values().ByNumber(event.ProtoReflect().Get(field).Enum()).Name()))
	}
	for name, refused := range documented(t, kind) {
		assert.Equal(t, !refused, slices.Contains(seen, name), "%s %s", kind, name)
	}
}

// skeleton is the least message that names a type and has its payload.
func skeleton[M proto.Message](name string) M {
	var none M
	message := none.ProtoReflect().Type().New()
	fields := message.Descriptor().Fields()
	kind := fields.ByName("type")
	message.Set(kind, protoreflect.ValueOfEnum(kind.Enum().Values().ByName(protoreflect.Name(name)).Number()))
	if payload := fields.ByName(protoreflect.Name(strings.ToLower(name))); payload != nil {
		fillRequired(message.Mutable(payload).Message())
	}
	return message.Interface().(M)
}

func fillRequired(message protoreflect.Message) {
	for i := range message.Descriptor().Fields().Len() {
		switch field := message.Descriptor().Fields().Get(i); {
		case field.Cardinality() != protoreflect.Required:
		case field.Message() != nil:
			fillRequired(message.Mutable(field).Message())
		case field.Kind() == protoreflect.BytesKind:
			message.Set(field, protoreflect.ValueOfBytes(uuid.NameSpaceURL[:]))
		default:
			message.Set(field, field.Default())
		}
	}
}

// checkCalls sends each call. One that is served may still find fault with a skeleton's empty values.
func checkCalls[M proto.Message](t *testing.T, kind string, send func(M) error) {
	t.Helper()
	for name, refused := range documented(t, kind) {
		err := send(skeleton[M](name))
		code := client.StatusCode(err)
		if refused {
			assert.Equal(t, http.StatusNotImplemented, code, "%s %s: %v", kind, name, err)
		} else {
			assert.True(t, err == nil || code == http.StatusBadRequest || code == http.StatusNotFound, "%s %s: %v", kind, name, err)
		}
	}
}

func sendTo[M proto.Message](t *testing.T, node *harness.Node) func(M) error {
	return func(call M) error {
		request, err := node.Client.Message("/api/v1", call)
		require.NoError(t, err)
		response, err := node.Client.Do(harness.Context(t), request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
}

func TestTheTableAgreesWithALiveCluster(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	checkCalls(t, "operator call", sendTo[*masterpb.Call](t, c.Masters[0]))
	checkCalls(t, "agent call", sendTo[*agentpb.Call](t, c.Agents[0]))
	checkCalls(t, "scheduler call", func(call *schedulerpb.Call) error {
		f := c.Framework()
		defer f.HangUp()
		return f.Scheduler.Call(harness.Context(t), call)
	})

	f := c.Framework()
	for name, refused := range documented(t, "operation") {
		if !strings.HasPrefix(name, "LAUNCH") {
			op := skeleton[*mesos.Offer_Operation](name)
			op.Id = &mesos.OperationID{Value: &name}
			f.Accept(f.TakeOffers(nil), op)
			message := waitOperation(t, f, name, mesos.OperationState_OPERATION_ERROR).GetMessage()
			assert.Equal(t, refused, strings.Contains(message, name+" is not supported"), "%s: %s", name, message)
		}
	}
	p := newPuppet(t, c, f)
	p.run(f, "a")
	checkCalls(t, "executor call", func(call *executorpb.Call) error {
		if call.GetType() == executorpb.Call_SUBSCRIBE {
			return nil // It has subscribed.
		}
		return p.call(call)
	})
}

func TestTheTableListsTheEventsThatAreSent(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, agent := c.Framework(inRoles("db")), c.Agents[0]
	p := newPuppet(t, c, f)
	p.run(f, "a")
	f.LaunchGroup("", []*mesos.TaskInfo{harness.Task("member", "true")}, func(e *mesos.ExecutorInfo) { proto.Reset(e); proto.Merge(e, p.info) })
	assert.Equal(t, "member", p.waitEvent(executorpb.Event_LAUNCH_GROUP).LaunchGroup.TaskGroup.Tasks[0].GetName())
	f.Kill("a")
	p.waitEvent(executorpb.Event_KILL)
	f.Call(messageCall(t, agent, p, "ping"))
	require.NoError(t, p.call(skeleton[*executorpb.Call]("MESSAGE")))
	f.Accept(take(f, "cpus:1"), operation(t, "reserve", "RESERVE", `"resources":[%s]`, reserved("cpus", 1, "")))
	f.TakeOffers(nil)
	operate(t, c, `{"type":"DRAIN_AGENT","drain_agent":{"agent_id":{"value":%q}}}`, agent.AgentID().GetValue())
	p.waitEvent(executorpb.Event_SHUTDOWN)
	p.exit()
	f.WaitEvents(schedulerpb.Event_FAILURE, 1)
	f.Teardown()
	require.ErrorAs(t, f.WaitClosed(), new(*client.RefusedError), "the client makes this of an ERROR event")

	var events []*schedulerpb.Event
	for kind := range schedulerpb.Event_Type_name {
		events = append(events, f.Events(schedulerpb.Event_Type(kind))...)
	}
	assertEventsDocumented(t, "scheduler event", events, "ERROR")
	told, _ := p.all()
	// An executor's heartbeat comes every half hour.
	assertEventsDocumented(t, "executor event", told, "HEARTBEAT")
}

func TestTheTableListsEveryEndpoint(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	variable := regexp.MustCompile(`\{(\w+)[^}]*\}`)
	for kind, node := range map[string]*harness.Node{"master endpoint": c.Masters[0], "agent endpoint": c.Agents[0]} {
		rows, served := documented(t, kind), map[string]bool{}
		for _, route := range getJSON[[]struct {
			Path    string
			Methods []string
		}](t, node, "/debug/routes") {
			// Nodes' own traffic is no API, and a profile takes long to answer.
			if strings.HasPrefix(route.Path, "/internal/") || strings.HasPrefix(route.Path, "/debug/") {
				continue
			}
			path := variable.ReplaceAllString(route.Path, "{$1}")
			served[path] = true
			for _, method := range route.Methods {
				_, err := node.Client.Read(harness.Context(t), client.Request{Method: method, Path: variable.ReplaceAllString(path, "x")})
				assert.Equal(t, rows[path], client.StatusCode(err) == http.StatusNotImplemented, "%s %s: %v", method, path, err)
			}
		}
		assert.ElementsMatch(t, slices.Collect(maps.Keys(served)), slices.Collect(maps.Keys(rows)), "the routes (A) and the %s rows of docs/api.md (B)", kind)
	}
}
