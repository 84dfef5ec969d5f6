package bench

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/cli/bench/simulated"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/report"
)

// Framework is one of a load's frameworks. It wants offers only during a measurement.
type Framework struct {
	load      *Load
	scheduler *client.Scheduler

	// The rest is under the load's lock.
	stream  string
	revived bool
	// pending has the tasks that are launched and not yet known to run.
	pending map[string]pendingTask
	running int
	// unreconciled counts the answers that a reconciliation still owes.
	unreconciled int
}

// Subscribe adds frameworks.
func (l *Load) Subscribe(count int) ([]*Framework, error) {
	frameworks := make([]*Framework, count)
	for i := range frameworks {
		frameworks[i] = &Framework{load: l, pending: map[string]pendingTask{}}
	}
	return frameworks, forEach(l.ctx, frameworks, func(_ context.Context, f *Framework) (err error) {
		// An interrupt must not hang up before Close has torn the framework down.
		if f.scheduler, err = l.Client.NewScheduler(context.WithoutCancel(l.ctx), l.schedulerConfig()); err == nil {
			l.change(func() { l.frameworks[f] = true })
			go f.read()
		}
		return err
	})
}

// schedulerConfig constrains a framework to the run's own agents, so that no real one is offered to it.
func (l *Load) schedulerConfig() client.SchedulerConfig {
	own := &schedulerpb.AttributeConstraint{
		Selector: &schedulerpb.AttributeConstraint_Selector{Selector: &schedulerpb.AttributeConstraint_Selector_AttributeName{AttributeName: simulated.Attribute}},
		Predicate: &schedulerpb.AttributeConstraint_Predicate{Predicate: &schedulerpb.AttributeConstraint_Predicate_TextEquals_{
			TextEquals: &schedulerpb.AttributeConstraint_Predicate_TextEquals{Value: &l.Run},
		}},
	}
	return client.SchedulerConfig{
		Framework: &mesos.FrameworkInfo{User: new(""), Name: &l.Run, Roles: []string{l.Run}, Capabilities: []*mesos.FrameworkInfo_Capability{
			{Type: mesos.FrameworkInfo_Capability_MULTI_ROLE.Enum()}, {Type: mesos.FrameworkInfo_Capability_PARTITION_AWARE.Enum()},
		}},
		SuppressedRoles: []string{l.Run}, ManualAcknowledge: true,
		OfferConstraints: &schedulerpb.OfferConstraints{RoleConstraints: map[string]*schedulerpb.OfferConstraints_RoleConstraints{
			l.Run: {Groups: []*schedulerpb.OfferConstraints_RoleConstraints_Group{{AttributeConstraints: []*schedulerpb.AttributeConstraint{own}}}},
		}},
	}
}

func (f *Framework) read() {
	l := f.load
	for {
		event, err := f.scheduler.Next()
		l.mu.Lock()
		switch {
		case !l.frameworks[f]:
		case err != nil:
			l.fail(fmt.Errorf("framework %s: %w", f.scheduler.FrameworkID().GetValue(), err))
		default:
			f.handle(event)
		}
		l.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (f *Framework) handle(event *schedulerpb.Event) {
	l := f.load
	switch event.GetType() {
	case schedulerpb.Event_SUBSCRIBED:
		f.stream = f.scheduler.StreamID()
		f.resume()
	case schedulerpb.Event_OFFERS:
		l.offered(f, event.Offers.GetOffers())
		l.changed.Broadcast()
	case schedulerpb.Event_RESCIND:
		l.board.rescind(event.Rescind.GetOfferId().GetValue())
	case schedulerpb.Event_UPDATE:
		f.updated(event.Update.GetStatus())
	default:
	}
}

// resume makes up for what a new subscription has lost.
func (f *Framework) resume() {
	f.load.board.dropOffersTo(f)
	var calls []*schedulerpb.Call
	if f.revived {
		calls = append(calls, client.Revive())
	}
	if len(f.pending) > 0 {
		var tasks []string
		for id := range f.pending {
			tasks = append(tasks, id)
		}
		calls = append(calls, client.Reconcile(tasks...))
	}
	if f.unreconciled > 0 {
		f.unreconciled, calls = f.running, append(calls, client.Reconcile())
	}
	for _, call := range calls {
		go f.callOrFail(call)
	}
}

func (f *Framework) callOrFail(call *schedulerpb.Call) {
	if err := f.scheduler.Call(f.load.ctx, call); err != nil {
		f.load.fail(fmt.Errorf("%s: %w", call.GetType(), err))
	}
}

func (f *Framework) updated(status *mesos.TaskStatus) {
	l := f.load
	if len(status.Uuid) > 0 {
		call := client.Acknowledge(status)
		call.FrameworkId = f.scheduler.FrameworkID()
		l.acks.add(call, f.stream)
	}
	if task, pending := f.pending[status.TaskId.GetValue()]; pending && l.launch != nil {
		l.launch.updated(f, task, status)
	} else if f.unreconciled > 0 && status.GetReason() == mesos.TaskStatus_REASON_RECONCILIATION {
		f.unreconciled--
		if f.unreconciled%1024 == 0 {
			l.changed.Broadcast()
		}
	}
}

// Reconcile times an implicit reconciliation of each framework's tasks.
func (l *Load) Reconcile(frameworks []*Framework) (time.Duration, error) {
	l.change(func() {
		for _, f := range frameworks {
			f.unreconciled = f.running
		}
	})
	began := time.Now()
	if err := l.callEach(frameworks, func() *schedulerpb.Call { return client.Reconcile() }); err != nil {
		return 0, err
	}
	err := l.await("answers to a reconciliation", func() (left int) {
		for _, f := range frameworks {
			left += f.unreconciled
		}
		return left
	})
	return time.Since(began), err
}

func (l *Load) callEach(frameworks []*Framework, call func() *schedulerpb.Call) error {
	return forEach(l.ctx, frameworks, func(ctx context.Context, f *Framework) error { return f.scheduler.Call(ctx, call()) })
}

// Teardown times the frameworks' teardown, until every agent has confirmed that nothing is left.
func (l *Load) Teardown(frameworks []*Framework) (time.Duration, error) {
	began := time.Now()
	err := forEach(l.ctx, frameworks, func(ctx context.Context, f *Framework) error { return f.teardown(ctx, true) })
	return time.Since(began), err
}

func (f *Framework) teardown(ctx context.Context, wait bool) error {
	l := f.load
	l.change(func() { delete(l.frameworks, f) })
	// If the call fails, hanging up finishes the framework too.
	defer f.scheduler.Close()
	request := client.Form(report.TeardownPath, url.Values{"frameworkId": {f.scheduler.FrameworkID().GetValue()}, "wait": {strconv.FormatBool(wait)}})
	if request.Repeatable = true; wait {
		request.Timeout = 5 * stallTime
	}
	_, err := l.Client.Read(ctx, request)
	return err
}
