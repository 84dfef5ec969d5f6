// Package mesosapi tests the scheduler, executor and operator APIs on real processes.
package mesosapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/integration/harness"
)

const (
	running  = mesos.TaskState_TASK_RUNNING
	finished = mesos.TaskState_TASK_FINISHED
	failed   = mesos.TaskState_TASK_FAILED
	killed   = mesos.TaskState_TASK_KILLED
)

var jsonHeader = http.Header{"Content-Type": {"application/json"}}

// parse reads a message from JSON, which is written as a format.
func parse[M proto.Message](t *testing.T, format string, args ...any) M {
	t.Helper()
	var none M
	message := none.ProtoReflect().Type().New().Interface().(M)
	require.NoError(t, codec.UnmarshalStrict(fmt.Appendf(nil, format, args...), message))
	return message
}

func post(t *testing.T, c *harness.Cluster, format string, args ...any) harness.Answer {
	t.Helper()
	return c.Masters[0].HTTP(http.MethodPost, "/api/v1", jsonHeader, fmt.Sprintf(format, args...))
}

// operate makes an operator's call that must succeed.
func operate(t *testing.T, c *harness.Cluster, format string, args ...any) *masterpb.Response {
	t.Helper()
	response, err := c.Client.Operator(harness.Context(t), parse[*masterpb.Call](t, format, args...))
	require.NoError(t, err)
	return response
}

func assertAnswer(t *testing.T, answer harness.Answer, code int, text string) {
	t.Helper()
	assert.Equal(t, code, answer.Code, answer.Body)
	assert.Contains(t, answer.Body, text)
}

func assertRefused(t *testing.T, f *harness.Framework, call *schedulerpb.Call, code int, text string) {
	t.Helper()
	err := f.Scheduler.Call(harness.Context(t), call)
	assert.Equal(t, code, client.StatusCode(err), "%v", err)
	assert.ErrorContains(t, err, text)
}

func getJSON[T any](t *testing.T, node *harness.Node, path string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(node.Get(path), &value))
	return value
}

func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		if !holds() {
			return errors.New("it is not so")
		}
		return nil
	})
}

func inRoles(roles ...string) harness.FrameworkOption {
	return func(config *client.SchedulerConfig) {
		harness.With(mesos.FrameworkInfo_Capability_MULTI_ROLE, mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT)(config)
		config.Framework.Roles = roles
	}
}

func sized(id, command, size string) *mesos.TaskInfo {
	task := harness.Task(id, command)
	task.Resources = harness.Resources(size)
	return task
}

// on addresses a task to an offer's agent.
func on(offer *mesos.Offer, task *mesos.TaskInfo) *mesos.TaskInfo {
	task.AgentId = offer.AgentId
	return task
}

func sumOf(t *testing.T, offers ...*mesos.Offer) (sum resources.Set) {
	t.Helper()
	for _, offer := range offers {
		set, err := resources.FromProto(offer.Resources)
		require.NoError(t, err)
		sum = sum.Add(set)
	}
	return sum
}

// take waits for offers of one agent that hold at least size.
func take(f *harness.Framework, size string) []*mesos.Offer {
	return f.TakeOffers(nil, harness.Resources(size)...)
}

func assertEnd(t *testing.T, end *mesos.TaskStatus, state mesos.TaskState, reason mesos.TaskStatus_Reason, message string) {
	t.Helper()
	assert.Equal(t, state.String(), end.GetState().String(), "%v", end)
	assert.Equal(t, reason.String(), end.GetReason().String(), "%v", end)
	assert.Contains(t, end.GetMessage(), message)
}

// waitCause waits until a cause is among those that keep a framework from a task of this size.
func waitCause(t *testing.T, c *harness.Cluster, framework, need string, cause report.Cause) (found report.Reason) {
	t.Helper()
	path := report.WhyPath + "?" + url.Values{"framework": {framework}, "need": {need}}.Encode()
	harness.Eventually(t, "the cause "+string(cause), func() error {
		reasons := getJSON[report.Why](t, c.Masters[0], path).Reasons
		for _, found = range reasons {
			if found.Cause == cause {
				return nil
			}
		}
		return fmt.Errorf("the reasons are %+v", reasons)
	})
	return found
}

// journal collects what a goroutine reads from a stream.
type journal[E any] struct {
	mutex  sync.Mutex
	events []E
	closed bool
}

func follow[E any](next func() (E, error)) *journal[E] {
	j := &journal[E]{}
	go func() {
		for open := true; open; {
			event, err := next()
			open = err == nil
			j.mutex.Lock()
			if j.closed = !open; open {
				j.events = append(j.events, event)
			}
			j.mutex.Unlock()
		}
	}()
	return j
}

func (j *journal[E]) all() (events []E, closed bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return slices.Clone(j.events), j.closed
}

// wait returns the first event that matches, past or future.
func (j *journal[E]) wait(t *testing.T, what string, match func(E) bool) (found E) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		events, closed := j.all()
		if i := slices.IndexFunc(events, match); i >= 0 {
			found = events[i]
			return nil
		}
		require.False(t, closed, "the stream ended before %s: %v", what, events)
		return fmt.Errorf("none matches in %v", events)
	})
	return found
}

func watchCluster(t *testing.T, via *client.Client) *journal[*masterpb.Event] {
	t.Helper()
	stream, err := via.OperatorEvents(t.Context())
	require.NoError(t, err)
	return follow(stream.Next)
}
