//go:build linux

package agent

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/view"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

// calls joins the core's answers and stream events to the goroutines that wait for them.
type calls struct {
	answers sync.Map // core.CallID to chan error
	streams sync.Map // core.CallID to *executorStream
}

// maxUnreadMessages bounds the bytes of messages that wait for an executor. Delivery is best effort.
const maxUnreadMessages = 32 << 20

// executorStream holds the events that an executor has not read.
type executorStream struct {
	*mailbox[*executorpb.Event]
	messageBytes atomic.Int64
}

func (s *executorStream) offer(event *executorpb.Event) {
	if event.GetMessage() == nil || s.messageBytes.Load() < maxUnreadMessages {
		s.messageBytes.Add(messageSize(event))
		s.put(event)
	}
}

func messageSize(event *executorpb.Event) int64 { return int64(event.GetMessage().SizeVT()) }

func (c *calls) answer(id core.CallID, err error) {
	if answer, ok := c.answers.Load(id); ok {
		answer.(chan error) <- err
	}
}

// tell ends the stream if event is nil.
func (c *calls) tell(id core.CallID, event *executorpb.Event) {
	if stream, ok := c.streams.Load(id); ok {
		stream.(*executorStream).offer(event)
	}
}

func (a *Agent) newCallID() core.CallID { return core.CallID(a.lastCall.Add(1)) }

// ask posts an event that gets an Answer, and waits for that.
func (a *Agent) ask(ctx context.Context, id core.CallID, event core.Event) error {
	answer := make(chan error, 1)
	a.calls.answers.Store(id, answer)
	defer a.calls.answers.Delete(id)
	a.post(event)
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-a.ctx.Done():
		return errStopped
	}
}

// Snapshot shows what the agent runs.
func (a *Agent) Snapshot() view.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.core.Snapshot(a.directory)
}

// Executor finds a custom executor that has not ended. Its tasks are left out.
func (a *Agent) Executor(app, executorID string) (view.Container, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.core.Executor(app, executorID, a.directory)
}

// CallExecutor takes an executor's UPDATE, which is durable when it returns, or its MESSAGE.
func (a *Agent) CallExecutor(ctx context.Context, container link.UnitKey, call *executorpb.Call) error {
	id := a.newCallID()
	return a.ask(ctx, id, core.ExecutorCall{ID: id, Container: container, Call: call})
}

// SubscribeExecutor opens an executor's stream, in place of any earlier one.
// The events begin with SUBSCRIBED, and their channel is closed at the end.
func (a *Agent) SubscribeExecutor(container link.UnitKey, subscribe *executorpb.Call_Subscribe) (<-chan *executorpb.Event, func(), error) {
	id, queue := a.newCallID(), &executorStream{mailbox: newMailbox[*executorpb.Event]()}
	a.calls.streams.Store(id, queue)
	ctx, cancel := context.WithCancel(a.ctx)
	hangUp := func() {
		cancel()
		a.calls.streams.Delete(id)
		a.post(core.StreamClosed{Container: container, Stream: id})
	}
	call := &executorpb.Call{Type: executorpb.Call_SUBSCRIBE.Enum(), Subscribe: subscribe}
	if err := a.ask(ctx, id, core.ExecutorCall{ID: id, Container: container, Call: call}); err != nil {
		hangUp()
		return nil, nil, err
	}
	events := make(chan *executorpb.Event)
	go relay(ctx, queue, events)
	return events, hangUp, nil
}

func relay(ctx context.Context, queue *executorStream, events chan<- *executorpb.Event) {
	defer close(events)
	for {
		select {
		case <-ctx.Done():
			return
		case <-queue.ready:
		}
		for _, event := range queue.take() {
			if event == nil {
				return
			}
			select {
			case <-ctx.Done():
				return
			case events <- event:
				queue.messageBytes.Add(-messageSize(event))
			}
		}
	}
}

// uploadSource is the agent as its log uploader sees it.
type uploadSource struct{ *Agent }

func (s uploadSource) Jobs(app string, limit int) ([]*logwire.Job, error) {
	var jobs []*logwire.Job
	var undecodable error
	err := s.journal.Scan(core.UploadPrefix(app), func(_ string, value []byte) bool {
		job := new(logwire.Job)
		jobs, undecodable = append(jobs, job), job.UnmarshalVT(value)
		return undecodable == nil && len(jobs) < limit
	})
	return jobs, errors.Join(err, undecodable)
}

func (s uploadSource) Done(app string, keys []link.UnitKey, lost bool) error {
	id := s.newCallID()
	return s.ask(s.ctx, id, core.Uploaded{ID: id, App: app, Keys: keys, Lost: lost})
}

func (s uploadSource) NeedsToken(app string, needs bool) { s.post(core.Spilling{App: app, Now: needs}) }

func (s uploadSource) Masters() []string { return s.masters.urls() }
