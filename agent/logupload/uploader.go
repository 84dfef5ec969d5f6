//go:build linux

// Package logupload sends tasks' output to the masters' log store.
package logupload

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

const (
	// batchInterval lets the tasks that end meanwhile share one request and its fsyncs.
	batchInterval = 50 * time.Millisecond
	firstRetry    = 100 * time.Millisecond
	lastRetry     = 2 * time.Second
	warnInterval  = time.Minute
)

// Config bounds what uploads and output may cost.
type Config struct {
	// Concurrency is how many apps upload at once.
	Concurrency int
	// BytesPerSecond limits what is sent, after compression and over all copies.
	BytesPerSecond uint64
	// Cap is how much of a running stream stays on the agent once the rest is stored.
	Cap uint64
	// Backlog is how much of a running stream may wait for the store before its oldest part is dropped.
	Backlog uint64
	// NothingRan, if set, spares the look at running tasks' output while none can have grown.
	NothingRan func() bool
}

// DefaultConfig suits a host that mainly runs tasks.
func DefaultConfig() Config {
	return Config{Concurrency: 4, BytesPerSecond: 128 << 20, Cap: 64 << 20, Backlog: 2 << 30}
}

// Agent is what an Uploader needs of its agent. It is called from several goroutines.
type Agent interface {
	// Jobs reads at most limit of an app's jobs from the journal, in key order.
	Jobs(app string, limit int) ([]*logwire.Job, error)
	// Done returns once Jobs no longer gives these jobs. lost says that some of their output is gone for good.
	Done(app string, keys []link.UnitKey, lost bool) error
	// NeedsToken says whether an app needs an upload token for the output of a task that still runs.
	NeedsToken(app string, needs bool)
	// Masters gives the masters' base URLs, or their host:port for plain http.
	Masters() []string
}

// Uploader works through the journal's jobs. None of its methods but Run blocks.
type Uploader struct {
	config Config
	tree   *sandbox.Tree
	agent  Agent
	log    hclog.Logger
	sender *sender
	slots  *semaphore.Weighted
	warn   rate.Sometimes

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu   sync.Mutex
	apps map[string]*app
}

// app exists while it has something to upload, or a token.
type app struct {
	id    string
	token string
	// oversized is the running units whose output is past the cap.
	oversized []sandbox.Spec
	// wake and cancel are set while a goroutine works for the app.
	wake   chan struct{}
	cancel context.CancelFunc
	// sent is when the last batch began.
	sent    time.Time
	hurried atomic.Bool
}

func (a *app) untilNextBatch() time.Duration {
	if a.hurried.Load() {
		return 0
	}
	return time.Until(a.sent.Add(batchInterval))
}

// New makes an Uploader that reaches the masters with client.
func New(config Config, tree *sandbox.Tree, agent Agent, client *http.Client, log hclog.Logger) *Uploader {
	ctx, stop := context.WithCancel(context.Background())
	return &Uploader{
		config: config, tree: tree, agent: agent, log: log, ctx: ctx, stop: stop,
		sender: newSender(client, agent.Masters, config.BytesPerSecond),
		slots:  semaphore.NewWeighted(int64(config.Concurrency)),
		warn:   rate.Sometimes{Interval: warnInterval},
		apps:   map[string]*app{},
	}
}

// Run watches the output of running tasks until ctx ends, and then ends every upload.
func (u *Uploader) Run(ctx context.Context) {
	u.watchRunning(ctx)
	u.mu.Lock()
	u.stop()
	u.mu.Unlock()
	u.workers.Wait()
}

// Wake says that the journal has jobs for an app.
func (u *Uploader) Wake(id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.wake(u.app(id))
}

// Hurry ends the pauses between an app's batches.
func (u *Uploader) Hurry(id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.app(id).hurried.Store(true)
}

// SetToken takes an app's newest upload token.
func (u *Uploader) SetToken(id, token string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if a := u.app(id); a.token != token {
		a.token = token
		u.wake(a)
	}
}

// Forget cancels an app's upload and drops its token.
func (u *Uploader) Forget(id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if a := u.apps[id]; a != nil && a.cancel != nil {
		a.cancel()
	}
	delete(u.apps, id)
}

func (u *Uploader) app(id string) *app {
	if u.apps[id] == nil {
		u.apps[id] = &app{id: id}
	}
	return u.apps[id]
}

func (u *Uploader) wake(a *app) {
	if a.token == "" || u.ctx.Err() != nil {
		return
	}
	if a.wake == nil {
		ctx, cancel := context.WithCancel(u.ctx)
		a.wake, a.cancel = make(chan struct{}, 1), cancel
		u.workers.Go(func() {
			defer cancel()
			u.work(ctx, a)
		})
	}
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// work uploads batch after batch until the app has nothing left.
func (u *Uploader) work(ctx context.Context, a *app) {
	sent := progress{}
	pause, retry := a.untilNextBatch(), firstRetry
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		select {
		case <-a.wake:
		default:
		}
		a.sent = time.Now()
		more, err := u.uploadBatch(ctx, a, sent)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			u.warn.Do(func() { u.log.Warn("cannot upload logs; trying again", "framework", a.id, "error", err) })
			pause, retry = retry, min(2*retry, lastRetry)
		case more:
			pause, retry = 0, firstRetry
		case u.retire(a):
			return
		default:
			pause, retry = a.untilNextBatch(), firstRetry
		}
	}
}

// retire ends the app's goroutine, unless it was woken meanwhile.
func (u *Uploader) retire(a *app) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(a.wake) > 0 {
		return false
	}
	a.wake, a.cancel = nil, nil
	return true
}
