//go:build linux

package logupload

import (
	"context"
	"time"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/pace"
)

const (
	watchInterval = time.Second
	// restFactor keeps the watch to a small share of one core, however many tasks run.
	restFactor = 500
	// shortDisk is the free share of the disk below which no backlog is kept.
	shortDisk = 0.02
)

// pastCap gives the offset below which a stream of this size is not kept on the agent.
func (u *Uploader) pastCap(size uint64) uint64 {
	past := size - min(size, u.config.Cap)
	return past - past%logwire.MaxChunkBytes
}

func (u *Uploader) watchRunning(ctx context.Context) {
	var needing map[string][]sandbox.Spec
	for pause := watchInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-pace.Next(pause):
		}
		if len(needing) == 0 && u.config.NothingRan != nil && u.config.NothingRan() {
			continue
		}
		start := time.Now()
		oversized := u.findOversized()
		pause = min(max(watchInterval, restFactor*time.Since(start)), 5*watchInterval).Round(watchInterval)
		for id := range needing {
			if oversized[id] == nil {
				u.agent.NeedsToken(id, false)
			}
		}
		for id := range oversized {
			if needing[id] == nil {
				u.agent.NeedsToken(id, true)
			}
		}
		needing = oversized
		u.mu.Lock()
		for id, a := range u.apps {
			if a.oversized = oversized[id]; a.oversized != nil {
				u.wake(a)
			}
		}
		u.mu.Unlock()
	}
}

// findOversized gives each app's running units that have output past the cap, and drops what is past the backlog.
func (u *Uploader) findOversized() map[string][]sandbox.Spec {
	backlog := max(u.config.Backlog, u.config.Cap)
	if u.tree.FreeShare() < shortDisk {
		backlog = min(backlog, 2*u.config.Cap)
	}
	oversized := map[string][]sandbox.Spec{}
	for _, spec := range u.tree.Live() {
		var most uint64
		for _, stream := range logwire.Streams {
			used := u.tree.OutputOnDisk(spec.Key(), stream)
			most = max(most, used)
			if used > backlog+logwire.MaxChunkBytes {
				u.warn.Do(func() {
					u.log.Warn("the log store is not keeping up, so a task's oldest output is dropped", "framework", spec.App, "task", spec.ID())
				})
				u.free(spec.Key(), stream, func(size uint64) uint64 { return size - min(size, backlog) })
			}
		}
		if most >= u.config.Cap+logwire.MaxChunkBytes {
			oversized[spec.App] = append(oversized[spec.App], spec)
		}
	}
	return oversized
}

// freeStored frees what is both stored and past the cap.
func (u *Uploader) freeStored(key link.UnitKey, stored offsets) {
	for _, stream := range logwire.Streams {
		u.free(key, stream, func(size uint64) uint64 { return min(stored[stream], u.pastCap(size)) })
	}
}

// free frees a stream below the offset that below gives for its size.
func (u *Uploader) free(key link.UnitKey, stream logwire.Stream, below func(size uint64) uint64) {
	output, err := u.tree.OpenOutput(key, stream)
	if err != nil {
		return
	}
	defer output.Close()
	size, err := output.Size()
	if err == nil {
		err = output.Free(below(size))
	}
	if err != nil {
		u.warn.Do(func() {
			u.log.Warn("cannot free old output; put the work dir on a file system that can punch holes", "error", err)
		})
	}
}
