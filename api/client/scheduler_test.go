package client

import (
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/recordio"
)

// script stands in for the scheduler API, to put faults at exact moments.
type script struct {
	t *testing.T
	// events go to the newest stream, which an empty one ends.
	mutex   sync.Mutex
	events  chan string
	streams int
	// faults answer the next calls in place of a 202.
	faults []http.HandlerFunc
	calls  chan *schedulerpb.Call
}

func startScript(t *testing.T, faults ...http.HandlerFunc) (*script, *Scheduler) {
	m := &script{t: t, faults: faults, calls: make(chan *schedulerpb.Call, 100)}
	master, _ := serve(t, m.handle)
	s, err := newClient(t, Config{Masters: []string{master}}).NewScheduler(t.Context(), SchedulerConfig{
		Framework: &mesos.FrameworkInfo{User: new(""), Name: new("test")},
	})
	require.NoError(t, err)
	require.Nil(t, m.expect(schedulerpb.Call_SUBSCRIBE).FrameworkId)
	expectEvent(t, s, schedulerpb.Event_SUBSCRIBED)
	return m, s
}

func (m *script) handle(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	call := &schedulerpb.Call{}
	assert.NoError(m.t, codec.JSON.Unmarshal(body, call))
	m.calls <- call
	m.mutex.Lock()
	if call.GetType() != schedulerpb.Call_SUBSCRIBE {
		defer m.mutex.Unlock()
		assert.Equal(m.t, strconv.Itoa(m.streams), r.Header.Get(streamIDHeader))
		m.faults = append(m.faults, answer(http.StatusAccepted, ""))
		m.faults[0](w, r)
		m.faults = m.faults[1:]
		return
	}
	if m.events != nil {
		m.events <- `{"type":"ERROR","error":{"message":"Framework failed over"}}`
	}
	events := make(chan string, 10)
	m.events, m.streams = events, m.streams+1
	w.Header().Set(streamIDHeader, strconv.Itoa(m.streams))
	m.mutex.Unlock()
	for event := `{"type":"SUBSCRIBED","subscribed":{"framework_id":{"value":"f"}}}`; event != ""; {
		_, _ = w.Write(recordio.Append(nil, []byte(event)))
		w.(http.Flusher).Flush()
		select {
		case event = <-events:
		case <-r.Context().Done():
			return
		}
	}
}

func (m *script) send(event string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.events <- event
}

func (m *script) expect(kind schedulerpb.Call_Type) *schedulerpb.Call {
	call := <-m.calls
	require.Equal(m.t, kind, call.GetType())
	return call
}

func expectEvent(t *testing.T, s *Scheduler, kind schedulerpb.Event_Type) {
	event, err := s.Next()
	require.NoError(t, err)
	require.Equal(t, kind, event.GetType())
}

func TestSchedulerAcknowledgesAndResubscribes(t *testing.T) {
	m, s := startScript(t)
	m.send(`{"type":"UPDATE","update":{"status":{"task_id":{"value":"t"},"agent_id":{"value":"a"},"state":"TASK_RUNNING","uuid":"AQI="}}}`)
	expectEvent(t, s, schedulerpb.Event_UPDATE)
	m.send(`{"type":"HEARTBEAT"}`)
	expectEvent(t, s, schedulerpb.Event_HEARTBEAT)
	require.Equal(t, []byte{1, 2}, m.expect(schedulerpb.Call_ACKNOWLEDGE).GetAcknowledge().GetUuid())

	m.send("")
	expectEvent(t, s, schedulerpb.Event_SUBSCRIBED)
	require.Equal(t, "f", m.expect(schedulerpb.Call_SUBSCRIBE).GetSubscribe().GetFrameworkInfo().GetId().GetValue())

	m.send(`{"type":"ERROR","error":{"message":"Framework has been removed"}}`)
	_, err := s.Next()
	require.Equal(t, &RefusedError{"Framework has been removed"}, err)
	require.Equal(t, err, s.Call(t.Context(), Revive()))
}

// Nothing calls Next meanwhile, as in a scheduler that makes its calls from its event loop.
func TestCallRidesOutAChangeOfLeader(t *testing.T) {
	m, s := startScript(t, answer(http.StatusServiceUnavailable, "no leader"), answer(http.StatusForbidden, "Framework is not subscribed"))
	require.NoError(t, s.Call(t.Context(), Kill("t")))
	for _, kind := range []schedulerpb.Call_Type{schedulerpb.Call_KILL, schedulerpb.Call_KILL, schedulerpb.Call_SUBSCRIBE, schedulerpb.Call_KILL} {
		m.expect(kind)
	}
	expectEvent(t, s, schedulerpb.Event_SUBSCRIBED)
}

func TestCallDoesNotRepeatARefusalOrAMessage(t *testing.T) {
	m, s := startScript(t, answer(http.StatusForbidden, "not your role"), answer(http.StatusServiceUnavailable, "no leader"))
	require.Equal(t, http.StatusForbidden, StatusCode(s.Call(t.Context(), Revive())))
	require.Equal(t, http.StatusServiceUnavailable, StatusCode(s.Call(t.Context(), &schedulerpb.Call{Type: schedulerpb.Call_MESSAGE.Enum()})))
	require.Len(t, m.calls, 2)
}
