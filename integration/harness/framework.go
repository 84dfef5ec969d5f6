package harness

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// Framework is a scheduler that records its events, acknowledges updates and
// resubscribes. It takes offers only while it launches, or between Hold and
// Release, so that it keeps no other framework waiting.
type Framework struct {
	ID string
	// Scheduler is for calls that are expected to fail. Do not call its Next.
	Scheduler *client.Scheduler

	t       testing.TB
	cluster *Cluster
	// steering orders the calls that suppress and revive.
	steering sync.Mutex

	mutex   sync.Mutex
	events  []*schedulerpb.Event
	updates map[string][]*mesos.TaskStatus
	offers  []*mesos.Offer
	holding bool
	ended   error
}

// FrameworkOption adjusts a framework before it subscribes.
type FrameworkOption func(*client.SchedulerConfig)

// With declares capabilities.
func With(capabilities ...mesos.FrameworkInfo_Capability_Type) FrameworkOption {
	return func(config *client.SchedulerConfig) {
		for _, capability := range capabilities {
			config.Framework.Capabilities = append(config.Framework.Capabilities, &mesos.FrameworkInfo_Capability{Type: &capability})
		}
	}
}

// FailoverTimeout keeps the framework for some seconds after it hangs up.
func FailoverTimeout(seconds float64) FrameworkOption {
	return func(config *client.SchedulerConfig) { config.Framework.FailoverTimeout = &seconds }
}

// Resuming takes over the framework with this ID.
func Resuming(id string) FrameworkOption {
	return func(config *client.SchedulerConfig) { config.Framework.Id = &mesos.FrameworkID{Value: &id} }
}

// NoAcknowledgements leaves every update unacknowledged.
func NoAcknowledgements(config *client.SchedulerConfig) { config.ManualAcknowledge = true }

// Framework subscribes a framework with no user, role or failover timeout, at any master.
func (c *Cluster) Framework(options ...FrameworkOption) *Framework {
	c.t.Helper()
	return c.FrameworkVia(c.Client, options...)
}

// FrameworkVia is Framework through a given client, such as one node's.
func (c *Cluster) FrameworkVia(via *client.Client, options ...FrameworkOption) *Framework {
	c.t.Helper()
	f := &Framework{t: c.t, cluster: c, updates: map[string][]*mesos.TaskStatus{}}
	config := client.SchedulerConfig{Framework: &mesos.FrameworkInfo{User: new(""), Name: new(c.t.Name())}}
	for _, option := range options {
		option(&config)
	}
	config.SuppressedRoles = config.Framework.AllRoles()
	var err error
	f.Scheduler, err = via.NewScheduler(c.t.Context(), config)
	require.NoError(c.t, err)
	f.ID = f.Scheduler.FrameworkID().GetValue()
	first, err := f.Scheduler.Next()
	require.NoError(c.t, err)
	f.events = append(f.events, first)
	go f.listen(c.t.Context())
	return f
}

func (f *Framework) listen(ctx context.Context) {
	for {
		event, err := f.Scheduler.Next()
		f.record(event, err)
		if err != nil {
			return
		}
		if kind := event.GetType(); kind == schedulerpb.Event_SUBSCRIBED || kind == schedulerpb.Event_OFFERS {
			// A failure here also ends the scheduler, which Next then reports.
			_ = f.settle(ctx, kind == schedulerpb.Event_SUBSCRIBED)
		}
	}
}

// settle declines offers that are not wanted, or asks a new leader for those that are.
func (f *Framework) settle(ctx context.Context, resubscribed bool) error {
	f.steering.Lock()
	defer f.steering.Unlock()
	f.mutex.Lock()
	holding := f.holding
	f.mutex.Unlock()
	if holding && resubscribed {
		return f.Scheduler.Call(ctx, client.Revive())
	}
	if holding {
		return nil
	}
	return f.declineAll(ctx)
}

func (f *Framework) record(event *schedulerpb.Event, err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.ended = err; err != nil {
		return
	}
	f.events = append(f.events, event)
	switch event.GetType() {
	case schedulerpb.Event_SUBSCRIBED:
		f.offers = nil
	case schedulerpb.Event_OFFERS:
		f.offers = append(f.offers, event.GetOffers().GetOffers()...)
	case schedulerpb.Event_RESCIND:
		f.offers = slices.DeleteFunc(f.offers, func(o *mesos.Offer) bool {
			return o.GetId().GetValue() == event.GetRescind().GetOfferId().GetValue()
		})
	case schedulerpb.Event_UPDATE:
		status := event.GetUpdate().GetStatus()
		f.updates[status.GetTaskId().GetValue()] = append(f.updates[status.GetTaskId().GetValue()], status)
	default:
	}
}

// Call makes a call that must succeed.
func (f *Framework) Call(call *schedulerpb.Call) {
	f.t.Helper()
	require.NoError(f.t, f.Scheduler.Call(Context(f.t), call), "%s", call.GetType())
}

// Kill sends KILL.
func (f *Framework) Kill(taskID string) {
	f.t.Helper()
	f.Call(client.Kill(taskID))
}

// HangUp closes the stream and does not resubscribe.
func (f *Framework) HangUp() { f.Scheduler.Close() }

// Teardown posts to /master/teardown, with options such as "wait=true", and returns the body of its 200.
func (f *Framework) Teardown(options ...string) string {
	f.t.Helper()
	form, err := url.ParseQuery(strings.Join(options, "&"))
	require.NoError(f.t, err)
	form.Set("frameworkId", f.ID)
	request := client.Form("/master/teardown", form)
	request.Repeatable, request.Timeout = true, Patience
	body, err := f.cluster.Client.Read(Context(f.t), request)
	require.NoError(f.t, err)
	return string(body)
}

// Events returns the events of a type so far.
func (f *Framework) Events(kind schedulerpb.Event_Type) []*schedulerpb.Event {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e *schedulerpb.Event) bool { return e.GetType() != kind })
}

// WaitEvents waits for at least count events of a type, and returns all of them.
func (f *Framework) WaitEvents(kind schedulerpb.Event_Type, count int) []*schedulerpb.Event {
	f.t.Helper()
	f.eventually(fmt.Sprintf("%d %s events", count, kind), func() error {
		if seen := len(f.Events(kind)); seen < count {
			return fmt.Errorf("%d came", seen)
		}
		return nil
	})
	return f.Events(kind)
}

// Updates returns a task's updates so far, with repeats and answers to reconciliation.
func (f *Framework) Updates(taskID string) []*mesos.TaskStatus {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.updates[taskID])
}

// WaitUpdate returns a task's first update that matches, past or future.
func (f *Framework) WaitUpdate(taskID string, match func(*mesos.TaskStatus) bool) *mesos.TaskStatus {
	f.t.Helper()
	var found *mesos.TaskStatus
	f.eventually("an update of "+taskID, func() error {
		updates := f.Updates(taskID)
		i := slices.IndexFunc(updates, match)
		if i < 0 {
			return fmt.Errorf("none matches in %v", updates)
		}
		found = updates[i]
		return nil
	})
	return found
}

// WaitState returns a task's first update with a state. It fails at once if the task ends otherwise.
func (f *Framework) WaitState(taskID string, state mesos.TaskState) *mesos.TaskStatus {
	f.t.Helper()
	status := f.WaitUpdate(taskID, func(s *mesos.TaskStatus) bool {
		// A task that was lost with its agent can come back.
		mayReturn := s.GetState() == mesos.TaskState_TASK_LOST && s.GetReason() == mesos.TaskStatus_REASON_AGENT_REMOVED
		return s.GetState() == state || s.GetState().Terminal() && !mayReturn
	})
	require.Equal(f.t, state.String(), status.GetState().String(), "%v", status)
	return status
}

// WaitEnd returns a task's first terminal update.
func (f *Framework) WaitEnd(taskID string) *mesos.TaskStatus {
	f.t.Helper()
	return f.WaitUpdate(taskID, func(s *mesos.TaskStatus) bool { return s.GetState().Terminal() })
}

// WaitClosed waits until the scheduler has stopped for good, and returns why.
func (f *Framework) WaitClosed() error {
	f.t.Helper()
	Eventually(f.t, "the subscription to end", func() error {
		if f.closed() == nil {
			return errors.New("it is open")
		}
		return nil
	})
	return f.closed()
}

func (f *Framework) closed() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.ended
}

// eventually gives up as soon as no more events can come.
func (f *Framework) eventually(what string, check func() error) {
	f.t.Helper()
	Eventually(f.t, what, func() error {
		closed := f.closed()
		err := check()
		if err != nil {
			require.NoError(f.t, closed, "waiting for %s: %v", what, err)
		}
		return err
	})
}
