// Package run is `reeve run`: a framework that runs one job as if it were a local command.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/reeve/reeve/api/cli/exit"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/safetext"
)

const (
	// maxAcceptBytes and maxBatch keep a call well inside the masters' limits.
	maxAcceptBytes = 512 << 10
	maxBatch       = 2000
	// refusal hides what was too small. Anything more is offered at once.
	refusal = 5 * time.Second
	// stopWait is how long an interrupted run waits for its tasks to be gone.
	stopWait = 30 * time.Second
)

type runner struct {
	job       *Job
	client    *client.Client
	scheduler *client.Scheduler
	console   *console
	// output is nil if none is wanted.
	output     *output
	ledger     ledger
	waiter     waiter
	suppressed bool
	// outage fires when the subscription has been broken for longer than an election takes.
	outage *time.Timer
	// ending is set before the teardown, which breaks the subscription.
	ending atomic.Bool
}

// Run runs a job to its end, and then tears its framework down, as it does on
// SIGINT, SIGTERM or SIGHUP. Its error is an *exit.Error.
func Run(cluster *client.Client, job *Job, stdin *os.File, stdout, stderr io.Writer) error {
	ctx, abort := context.WithCancelCause(context.Background())
	defer abort(nil)
	abortOnSignal(ctx, abort)
	// The subscription and the output last through the teardown that an abort begins.
	life, end := context.WithCancel(context.Background())
	defer end()

	r := &runner{job: job, client: cluster, console: &console{stdout: stdout, stderr: stderr}, ledger: ledger{job: job, live: map[string]*task{}}}
	if job.options.Count > 1 {
		r.console.showProgress(r.ledger.total())
	}
	defer r.console.close()
	r.outage = time.NewTimer(quietOutage)
	r.outage.Stop()
	subscribed := context.AfterFunc(ctx, end)
	var err error
	r.scheduler, err = cluster.NewScheduler(life, client.SchedulerConfig{Framework: job.framework, OnDisconnect: r.noteDisconnect})
	if subscribed(); err != nil {
		return withCode(cmp.Or(context.Cause(ctx), explainSubscribe(err)))
	}
	// A custom executor's output is not its task's, and need not end with it.
	if !job.options.NoOutput && (job.executor == nil || job.isGroup()) {
		r.output = &output{
			ctx: life, client: cluster, console: r.console, frameworkID: r.scheduler.FrameworkID().GetValue(), abort: abort,
			byLine: r.ledger.total() > 1 || job.options.Tag, tag: job.options.Tag,
			followed: map[string]*follower{}, ended: make(chan string, r.ledger.total()),
		}
	}
	err = r.finish(ctx, r.loop(ctx, life))
	if hasInput(stdin) {
		r.console.say("tasks get no stdin, so its data was not read; pass a file with --uri, or silence this with </dev/null")
	}
	return withCode(err)
}

func abortOnSignal(ctx context.Context, abort context.CancelCauseFunc) {
	// Otherwise a closed pipe would end the process before its teardown.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(signals)
		select {
		case received := <-signals:
			abort(&exit.Error{Code: codeSignal + int(received.(syscall.Signal))})
		case <-ctx.Done():
		}
	}()
}

func withCode(err error) error {
	if _, coded := errors.AsType[*exit.Error](err); err == nil || coded {
		return err
	}
	return &exit.Error{Code: CodeFailure, Err: err}
}

func explainSubscribe(err error) error {
	if failed, ok := errors.AsType[*client.ConnectionError](err); ok && !failed.Sent && client.Temporary(err) {
		return fmt.Errorf("%w\nName the cluster with --master, or start a local one with `reeve dev`", err)
	}
	return err
}

func (r *runner) verbose() bool { return r.job.options.Verbose || len(r.job.options.Args) == 0 }

func (r *runner) noteDisconnect(error) {
	r.outage.Reset(quietOutage)
	if r.verbose() && !r.ending.Load() {
		r.console.say("the subscription broke; renewing it")
	}
}

// loop returns nil when every task has ended.
func (r *runner) loop(ctx, life context.Context) error {
	events, closed := make(chan *schedulerpb.Event), make(chan error, 1)
	go func() {
		for {
			event, err := r.scheduler.Next()
			if err != nil {
				closed <- err
				return
			}
			select {
			case events <- event:
			case <-life.Done():
			}
		}
	}()
	r.waiter = waiter{since: time.Now(), timer: time.NewTimer(firstInquiry)}
	if r.verbose() {
		r.console.say("subscribed as framework %s", r.scheduler.FrameworkID().GetValue())
	}
	var err error
	for err == nil && !r.ledger.done() {
		select {
		case event := <-events:
			err = r.handle(ctx, event)
		case <-r.console.redraw:
			r.console.progress(&r.ledger)
		case <-r.waiter.timer.C:
			err = r.inquire(ctx)
		case <-r.outage.C:
			r.console.say("waiting for a master to answer; tasks that have started go on")
		case err = <-closed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (r *runner) handle(ctx context.Context, event *schedulerpb.Event) error {
	switch event.GetType() {
	case schedulerpb.Event_SUBSCRIBED:
		r.suppressed = false
		r.outage.Stop()
		for ids := range slices.Chunk(r.ledger.doubt(), maxBatch) {
			if err := r.scheduler.Call(ctx, client.Reconcile(ids...)); err != nil {
				return err
			}
		}
	case schedulerpb.Event_OFFERS:
		if err := r.answer(ctx, event.GetOffers().GetOffers()); err != nil {
			return err
		}
	case schedulerpb.Event_UPDATE:
		r.update(ctx, event.GetUpdate().GetStatus())
	default:
	}
	if r.suppressed == (r.ledger.waiting() == 0) {
		return nil
	}
	if r.suppressed = !r.suppressed; r.suppressed {
		return r.scheduler.Call(ctx, client.Suppress())
	}
	return r.scheduler.Call(ctx, client.Revive())
}

func (r *runner) answer(ctx context.Context, offers []*mesos.Offer) error {
	var useless []*mesos.Offer
	for _, offer := range offers {
		accept, err := r.fill(offer)
		if accept == nil {
			useless = append(useless, offer)
		} else {
			err = r.scheduler.Call(ctx, accept)
		}
		if err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(useless, maxBatch) {
		if err := r.scheduler.Call(ctx, client.Decline(refusal, batch...)); err != nil {
			return err
		}
	}
	return nil
}

// fill books as many copies on an offer as fit, and returns their ACCEPT, or nil if none does.
func (r *runner) fill(offer *mesos.Offer) (*schedulerpb.Call, error) {
	free, err := resources.FromProto(offer.GetResources())
	if err != nil {
		return nil, fmt.Errorf("reading an offer: %w", err)
	}
	var operations []*mesos.Offer_Operation
	for size := 0; r.ledger.waiting() > 0; {
		placed, left, fits := r.job.place(free)
		if !fits {
			break
		}
		if len(operations) == maxBatch || size > maxAcceptBytes {
			// The rest is wanted too, so it is not refused.
			return client.Accept(offer, 0, operations...), nil
		}
		index := r.ledger.launch()
		operation := r.job.operation(index, placed, offer)
		operations, size, free = append(operations, operation), size+operation.SizeVT(), left
		r.announce(index, placed, offer.GetHostname())
	}
	if len(operations) == 0 {
		return nil, nil
	}
	return client.Accept(offer, refusal, operations...), nil
}

// announce always tells of ports, since the user may not know the host or the number.
func (r *runner) announce(index int, placed placement, hostname string) {
	ids := strings.Join(r.ledger.ids(index), ", ")
	if r.verbose() {
		r.console.say("%s: submitted to %s", ids, hostname)
	}
	for _, p := range placed.ports {
		if p.container == 0 {
			r.console.say("%s: has the port %s:%d", ids, hostname, p.host)
		} else {
			r.console.say("%s: %s:%d leads to its port %d/%s", ids, hostname, p.host, p.container, p.protocol)
		}
	}
}

func (r *runner) update(ctx context.Context, status *mesos.TaskStatus) {
	wasLive := len(r.ledger.live)
	t := r.ledger.observe(status)
	if wasLive > 0 && len(r.ledger.live) == 0 {
		r.waiter.restart()
	}
	if t == nil {
		return
	}
	ended := r.ledger.live[t.id] == nil
	if r.output != nil {
		r.output.observe(t, ended)
	}
	switch {
	case r.verbose(), status.GetState() == mesos.TaskState_TASK_UNREACHABLE:
		r.console.say("%s", describe(status))
	case ended && r.ledger.total() > 1 && status.GetState() != mesos.TaskState_TASK_FINISHED:
		r.console.say("%s", describe(status))
	}
	if after := r.job.options.KillAfter; after > 0 && !t.running && status.GetState() == mesos.TaskState_TASK_RUNNING {
		t.running = true
		// If the call fails, so has the subscription, which the loop reports.
		time.AfterFunc(after, func() { _ = r.scheduler.Call(ctx, client.Kill(t.id)) })
	}
}

// finish copies the last output and tears the framework down. cause is why the loop stopped early, if it did.
func (r *runner) finish(ctx context.Context, cause error) error {
	var drained <-chan struct{}
	if r.output != nil {
		drained = r.output.drained()
	}
	if cause == nil && drained != nil {
		select {
		case <-drained:
		case <-ctx.Done():
		}
		cause = context.Cause(ctx)
	}
	running := len(r.ledger.live) > 0
	if r.teardown(running) && running && drained != nil {
		select {
		case <-drained:
		case <-time.After(lostOutputWait):
		}
	}
	if cause != nil {
		return cause
	}
	return r.outcome()
}

// teardown reports whether it succeeded. With wait, it returns when nothing of the job is left.
func (r *runner) teardown(wait bool) bool {
	r.ending.Store(true)
	id := r.scheduler.FrameworkID().GetValue()
	form := url.Values{"frameworkId": {id}}
	if wait {
		form.Set("wait", "true")
		form.Set("timeout", stopWait.String())
		notice := time.AfterFunc(quietWait, func() { r.console.say("waiting for the tasks to stop; Ctrl-C leaves that to the cluster") })
		defer notice.Stop()
	}
	request := client.Form(report.TeardownPath, form)
	if request.Repeatable = true; wait {
		request.Timeout = stopWait + client.DefaultTimeout
	}
	if _, err := r.client.Read(context.Background(), request); err != nil {
		r.console.say("the end of framework %s is not confirmed; check it with `reeve teardown --wait %s`: %v", id, id, err)
		return false
	}
	return true
}

func (r *runner) outcome() error {
	l := &r.ledger
	switch {
	case l.blame == nil && r.output != nil && r.output.incomplete.Load():
		return errors.New("the job succeeded, but some of its output is missing")
	case l.blame == nil:
		return nil
	case l.total() > 1:
		return r.failure(fmt.Sprintf("%d of %d tasks did not finish", l.failed, l.total()))
	case r.verbose() || endedByItself(l.blame):
		return &exit.Error{Code: exitCode(l.blame)}
	default:
		// This comes last, after the task's own output.
		return r.failure(safetext.Line(describe(l.blame)))
	}
}

func (r *runner) failure(text string) error {
	end := r.ledger.blame
	return &exit.Error{Code: exitCode(end), Err: errors.New(strings.TrimSpace(text + "\n" + r.job.options.advice(end)))}
}
