//go:build linux

package agentapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/recordio"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
)

const (
	executorHeartbeat = 30 * time.Minute
	// eventWriteTime is how long an executor may leave its stream unread.
	eventWriteTime = time.Minute
)

func (s *server) executorCall(w http.ResponseWriter, r *http.Request) {
	call := new(executorpb.Call)
	if !exchange.ReadCall(w, r, call) {
		return
	}
	if err := validateExecutorCall(call); err != nil {
		http.Error(w, "Failed to validate the call: "+err.Error(), http.StatusBadRequest)
		return
	}
	app, id := call.GetFrameworkId().GetValue(), call.GetExecutorId().GetValue()
	container, found := s.agent.Executor(app, id)
	if !found {
		http.Error(w, fmt.Sprintf("Executor cannot be found: this agent runs no executor %q of framework %q", id, app), http.StatusBadRequest)
		return
	}
	if !s.calledFrom(container, r) {
		http.Error(w, fmt.Sprintf("Only the processes of executor %q may make its calls, and this connection is from outside its container", id), http.StatusForbidden)
		return
	}

	switch call.GetType() {
	case executorpb.Call_SUBSCRIBE:
		s.subscribe(w, r, container, call.Subscribe)
	case executorpb.Call_UPDATE, executorpb.Call_MESSAGE:
		if err := s.agent.CallExecutor(r.Context(), container.Key, call); err != nil {
			refuseExecutor(w, err)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	case executorpb.Call_HEARTBEAT:
		w.WriteHeader(http.StatusAccepted)
	default:
		http.Error(w, "The call's type is UNKNOWN", http.StatusNotImplemented)
	}
}

func validateExecutorCall(call *executorpb.Call) error {
	switch kind := call.GetType(); {
	case call.Type == nil:
		return errors.New("Expecting 'type' to be present")
	case kind == executorpb.Call_SUBSCRIBE && call.Subscribe == nil:
		return errors.New("Expecting 'subscribe' to be present")
	case kind == executorpb.Call_MESSAGE && call.Message == nil:
		return errors.New("Expecting 'message' to be present")
	case kind == executorpb.Call_UPDATE && call.Update == nil:
		return errors.New("Expecting 'update' to be present")
	case kind == executorpb.Call_UPDATE:
		return validateStatus(call, call.Update.Status)
	}
	for _, update := range call.GetSubscribe().GetUnacknowledgedUpdates() {
		if err := validateStatus(call, update.Status); err != nil {
			return err
		}
	}
	return nil
}

func validateStatus(call *executorpb.Call, status *mesos.TaskStatus) error {
	switch {
	case len(status.GetUuid()) != len(uuid.UUID{}):
		return errors.New("Expecting 'uuid' to be present, and to be 16 bytes")
	case status.ExecutorId != nil && status.ExecutorId.GetValue() != call.ExecutorId.GetValue():
		return errors.New("The status's 'executor_id' differs from the call's")
	case status.GetSource() != mesos.TaskStatus_SOURCE_EXECUTOR:
		return errors.New("Expecting the status's 'source' to be SOURCE_EXECUTOR")
	case status.GetState() == mesos.TaskState_TASK_STAGING:
		return errors.New("An executor may not send TASK_STAGING")
	}
	return nil
}

// calledFrom reports whether the request's connection was made inside the container.
func (s *server) calledFrom(container view.Container, r *http.Request) bool {
	peer, ok := transport.PeerOf(r)
	if !ok {
		return false
	}
	if container.Address.IsValid() {
		// The bridge lets a container send only from its own address.
		return peer.Remote.Addr().Unmap() == container.Address
	}
	socket, err := transport.FindSocket(peer.Remote, peer.Local)
	if err != nil || socket.Listening || socket.Inode == 0 {
		return false
	}
	return s.agent.SocketOwner(socket.CgroupID, uint64(socket.Inode)) == container.Key
}

func refuseExecutor(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, view.ErrNotSubscribed):
		http.Error(w, err.Error(), http.StatusForbidden)
	case errors.Is(err, view.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (s *server) subscribe(w http.ResponseWriter, r *http.Request, container view.Container, subscribe *executorpb.Call_Subscribe) {
	out, ok := exchange.Accepted(w, r)
	if !ok || !guard.Streaming(w, r) {
		return
	}
	events, hangUp, err := s.agent.SubscribeExecutor(container.Key, subscribe)
	if err != nil {
		refuseExecutor(w, err)
		return
	}
	defer hangUp()
	w.Header().Set("Content-Type", out.ContentType())
	heartbeats := time.NewTicker(executorHeartbeat)
	defer heartbeats.Stop()
	for {
		var event *executorpb.Event
		select {
		case event = <-events:
		case <-heartbeats.C:
			event = &executorpb.Event{Type: executorpb.Event_HEARTBEAT.Enum()}
		case <-r.Context().Done():
		}
		if event == nil || sendEvent(w, out, event) != nil {
			return
		}
	}
}

// sendEvent writes one record as one HTTP chunk.
func sendEvent(w http.ResponseWriter, out codec.Codec, event *executorpb.Event) error {
	record, err := out.Append(nil, event)
	if err != nil {
		return err
	}
	control := http.NewResponseController(w)
	if err := control.SetWriteDeadline(time.Now().Add(eventWriteTime)); err != nil {
		return err
	}
	if _, err := w.Write(recordio.Append(nil, record)); err != nil {
		return err
	}
	return errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
}
