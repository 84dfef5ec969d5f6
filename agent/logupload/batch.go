//go:build linux

package logupload

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"time"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

// batchBytes is how much output a batch reads. With one more chunk and every part's header it stays under the upload limit.
const batchBytes = 4 << 20

// offsets has, for each stream of a unit, the offset below which all is stored.
type offsets [len(logwire.Streams)]uint64

// progress covers the units that are partly uploaded. It needs no journal: what
// lies past the cap is freed once stored, so a restart repeats at most the cap.
type progress map[link.UnitKey]offsets

// batch is one request's worth of output.
type batch struct {
	body  []byte
	parts int
	read  uint64
	// reached is the progress once the batch is stored.
	reached progress
	// whole is the jobs that the batch completes, and lost those that cannot be read.
	whole, lost []link.UnitKey
}

func (b *batch) full() bool { return b.read >= batchBytes || b.parts == logwire.MaxUploadParts }

// uploadBatch stores one batch of an app's output, and reports whether more waits.
func (u *Uploader) uploadBatch(ctx context.Context, a *app, sent progress) (more bool, err error) {
	if err := u.slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer u.slots.Release(1)
	u.mu.Lock()
	token, oversized := a.token, a.oversized
	u.mu.Unlock()
	jobs, err := u.agent.Jobs(a.id, logwire.MaxUploadParts)
	if err != nil {
		return false, err
	}
	b, err := u.fill(jobs, oversized, sent)
	if err != nil {
		return false, err
	}
	if b.parts > 0 {
		if err := u.sender.send(ctx, token, b.body); err != nil {
			return false, err
		}
	}
	maps.Copy(sent, b.reached)
	for key, reached := range b.reached {
		u.freeStored(key, reached)
	}
	done := append(b.lost, b.whole...)
	if len(done) > 0 {
		if err := u.agent.Done(a.id, done, len(b.lost) > 0); err != nil {
			return false, err
		}
	}
	for _, key := range done {
		delete(sent, key)
	}
	for _, key := range b.whole {
		u.tree.Saved(key)
	}
	return b.full() || len(jobs) == logwire.MaxUploadParts, nil
}

// fill takes ended units first, since a teardown may be waiting for them.
func (u *Uploader) fill(jobs []*logwire.Job, oversized []sandbox.Spec, sent progress) (*batch, error) {
	b := &batch{reached: progress{}}
	ended := make(map[link.UnitKey]bool, len(jobs))
	for _, job := range jobs {
		if b.full() {
			break
		}
		key := job.Key.Value()
		ended[key] = true
		run := &logwire.Run{Id: job.Id, Key: job.Key, UnixNanos: job.EndedUnixNanos, Ended: true}
		switch err := u.add(b, run, sent[key]); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
			u.log.Warn("a task's output is gone, so it cannot be uploaded", "framework", job.App, "task", job.Id, "error", err)
			b.lost = append(b.lost, key)
		case err != nil:
			return nil, err
		case run.Ended:
			b.whole = append(b.whole, key)
		}
	}
	for _, spec := range oversized {
		if b.full() || ended[spec.Key()] {
			continue
		}
		run := &logwire.Run{Id: spec.ID(), Key: spec.Key().Proto(), UnixNanos: time.Now().UnixNano()}
		if err := u.add(b, run, sent[spec.Key()]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return b, nil
}

// add puts a run's next output in the batch: all that fits of an ended run, and
// of a running one what lies past the cap. It clears run.Ended if some is left.
func (u *Uploader) add(b *batch, run *logwire.Run, from offsets) error {
	part := &logwire.Part{Run: run}
	ended := run.Ended
	var sizes offsets
	for _, stream := range logwire.Streams {
		output, err := u.tree.OpenOutput(run.Key.Value(), stream)
		if err != nil {
			return err
		}
		defer output.Close()
		if sizes[stream], err = output.Size(); err != nil {
			return err
		}
		to := sizes[stream]
		if from[stream] > to {
			from[stream] = 0 // The task truncated its output.
		}
		if !ended {
			to = u.pastCap(to)
		}
		for from[stream] < to && !b.full() {
			chunk, err := output.Chunk(from[stream], to)
			if err != nil {
				return err
			}
			if chunk == nil {
				from[stream] = to
				break
			}
			chunk.Compress()
			part.Chunks = append(part.Chunks, chunk)
			from[stream] = chunk.End()
			b.read += uint64(chunk.Length)
		}
		run.Ended = run.Ended && from[stream] == to
	}
	if !run.Ended && len(part.Chunks) == 0 {
		return nil
	}
	run.StdoutSize, run.StderrSize = sizes[logwire.Stream_STDOUT], sizes[logwire.Stream_STDERR]
	if !run.Ended {
		b.reached[run.Key.Value()] = from
	}
	b.parts++
	var err error
	b.body, err = frame.Append(b.body, part)
	return err
}
