package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/reeve/reeve/api/cli/exit"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/safetext"
)

const (
	// maxFollowed is how many tasks are streamed as they run. The others' output is printed when they end.
	maxFollowed = 32
	// maxFetches is how many of those others are read at once.
	maxFetches = 8
	// lostOutputWait is how long the output of a task that was lost with its agent is still waited for.
	lostOutputWait = 2 * time.Second
)

// output copies tasks' output to the console. Only the run's loop calls its methods.
type output struct {
	ctx         context.Context
	client      *client.Client
	console     *console
	frameworkID string
	byLine, tag bool
	// abort ends the run when the console can take no more.
	abort context.CancelCauseFunc

	followed map[string]*follower
	// ended has room for every task, so the loop never waits for a slow reader.
	ended      chan string
	fetchers   sync.Once
	copies     sync.WaitGroup
	incomplete atomic.Bool
}

type follower struct {
	cancel context.CancelCauseFunc
	ended  atomic.Bool
}

// observe starts or schedules the copying of a task's output.
func (o *output) observe(t *task, ended bool) {
	following := o.followed[t.id]
	// The masters report an end only if the task never reached its agent, or was lost with it.
	byMaster := t.latest.GetSource() == mesos.TaskStatus_SOURCE_MASTER
	switch {
	case !ended && following == nil && len(o.followed) < maxFollowed:
		ctx, cancel := context.WithCancelCause(o.ctx)
		following = &follower{cancel: cancel}
		o.followed[t.id] = following
		o.copies.Go(func() {
			defer cancel(nil)
			o.copy(ctx, t.id, following.ended.Load)
		})
	case ended && following != nil:
		following.ended.Store(true)
		delete(o.followed, t.id)
		if byMaster {
			time.AfterFunc(lostOutputWait, func() { following.cancel(errors.New("its agent is gone")) })
		}
	case ended && !byMaster:
		o.fetchers.Do(func() {
			for range maxFetches {
				o.copies.Go(o.fetch)
			}
		})
		o.ended <- t.id
	}
}

func (o *output) fetch() {
	for id := range o.ended {
		o.copy(o.ctx, id, func() bool { return true })
	}
}

func (o *output) copy(ctx context.Context, id string, hasEnded func() bool) {
	var streams sync.WaitGroup
	for name, stream := range map[string]io.Writer{"stdout": o.console.stdout, "stderr": o.console.stderr} {
		w := &taskWriter{console: o.console, stream: stream, byLine: o.byLine}
		if o.tag {
			w.tag = "[" + safetext.Line(id) + "] "
		}
		streams.Go(func() {
			err := o.read(ctx, client.LogRequest{Task: id, Framework: o.frameworkID, Stderr: name == "stderr", Follow: true}, w, hasEnded)
			w.finish()
			switch {
			case errors.Is(w.failure, syscall.EPIPE):
				o.abort(&exit.Error{Code: codeSignal + int(syscall.SIGPIPE)})
			case w.failure != nil:
				o.abort(fmt.Errorf("writing to %s: %w", name, w.failure))
			case err != nil && o.ctx.Err() == nil && (w.used || client.StatusCode(err) != http.StatusNotFound):
				o.incomplete.Store(true)
				o.console.say("%s: the rest of its %s could not be read: %v", id, name, err)
			}
		})
	}
	streams.Wait()
}

// read keeps trying to begin for as long as the task runs. Once begun, a log resumes by itself.
func (o *output) read(ctx context.Context, request client.LogRequest, w *taskWriter, hasEnded func() bool) error {
	for {
		lastTry := hasEnded()
		err := o.client.Logs(ctx, request, w)
		if !client.Temporary(err) || w.used || lastTry {
			return err
		}
	}
}

// drained returns a channel that is closed when all output has been copied. No task may be observed after it.
func (o *output) drained() <-chan struct{} {
	close(o.ended)
	done := make(chan struct{})
	go func() {
		o.copies.Wait()
		close(done)
	}()
	return done
}
