package run

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
)

const (
	// A wait is first looked into after firstInquiry, and explained once it has lasted quietWait.
	firstInquiry = 100 * time.Millisecond
	quietWait    = time.Second
	maxInquiry   = 5 * time.Second
	quietOutage  = 3 * time.Second
)

// waiter explains why nothing of the job is running.
type waiter struct {
	since time.Time
	timer *time.Timer
	// told has the causes that were last printed.
	told []report.Cause
}

// restart begins a new wait.
func (w *waiter) restart() {
	w.since, w.told = time.Now(), nil
	w.timer.Reset(firstInquiry)
}

// inquire asks why the job is waiting, and returns an error if it would wait for ever.
func (r *runner) inquire(ctx context.Context) error {
	w := &r.waiter
	if r.ledger.waiting() == 0 || len(r.ledger.live) > 0 {
		return nil
	}
	defer func() { w.timer.Reset(min(time.Since(w.since), maxInquiry)) }()
	need := r.job.need().Flattened()
	// Text cannot spell every name, so the need goes as JSON.
	var list []string
	for _, resource := range need.Proto(refined) {
		list = append(list, string(codec.AppendJSON(nil, resource)))
	}
	encoded := "[" + strings.Join(list, ",") + "]"
	if _, _, err := resources.ParseValue(encoded); err != nil {
		return fmt.Errorf("no agent could ever declare %s: %w", need, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	why, err := client.JSON[report.Why](ctx, r.client, client.Request{
		Path: report.WhyPath, Query: url.Values{"framework": {r.scheduler.FrameworkID().GetValue()}, "need": {encoded}},
	})
	if err != nil {
		why.Reasons = []report.Reason{{Message: fmt.Sprint("The masters did not say why: ", err)}}
	}
	var causes []report.Cause
	for _, reason := range why.Reasons {
		causes = append(causes, reason.Cause)
	}
	if slices.Equal(causes, []report.Cause{report.CauseTooSmall}) {
		return fmt.Errorf("no agent could ever fit %s. %s Ask for less, or add a larger agent", need, why.Reasons[0].Message)
	}
	if time.Since(w.since) >= quietWait && !slices.Equal(causes, w.told) {
		w.told = causes
		for _, reason := range why.Reasons {
			r.console.say("waiting for %s. %s", need, reason.Message)
		}
	}
	return nil
}
