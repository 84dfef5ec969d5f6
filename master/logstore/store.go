// Package logstore keeps tasks' output, in a directory or in S3.
package logstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/api/logwire"
)

// ErrFull is the answer to a Put that would use the disk's reserve.
var ErrFull = errors.New("the log store's disk is full")

// Config says where logs are kept, and for how long.
type Config struct {
	// Location is a directory, or s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME].
	Location string
	MaxAge   time.Duration
	// MaxBytes bounds the store. The oldest logs make room for new ones.
	MaxBytes uint64
	// ReserveBytes is how much of a directory's disk is left free, for Raft.
	ReserveBytes uint64
}

// DefaultConfig lacks only the location.
func DefaultConfig() Config {
	return Config{MaxAge: 7 * 24 * time.Hour, MaxBytes: 10 << 30, ReserveBytes: 1 << 30}
}

// Source is somewhere to read stored logs from.
type Source interface {
	// Runs gives each app's newest run that has like's ID and, where like has them, its app and its key and agent.
	Runs(ctx context.Context, like *logwire.Run) ([]*logwire.Run, error)
	// Chunk gives the first chunk that ends after the offset, or nil.
	Chunk(ctx context.Context, query *logwire.ChunkQuery) (*logwire.Chunk, error)
}

// Store is safe for concurrent use.
type Store interface {
	Source
	// Put returns once the parts are durable. Repeating it is harmless.
	Put(ctx context.Context, parts []*logwire.Part) error
	// Prune removes what is past the age or the size.
	Prune(ctx context.Context, now time.Time) error
	// ID tells this store from others.
	ID() string
	// Shared reports whether every master sees the same logs in it.
	Shared() bool
	Close() error
}

// Open opens a store, or makes it.
func Open(config Config) (Store, error) {
	if config.MaxAge <= 0 || config.MaxBytes == 0 {
		return nil, errors.New("the log store's age and size limits must be above zero")
	}
	switch scheme, _, isURL := strings.Cut(config.Location, "://"); {
	case !isURL:
		return openDir(config)
	case scheme == "s3":
		return openS3(config)
	default:
		return nil, fmt.Errorf("the log store must be a directory or s3://BUCKET/PREFIX, not %s://", scheme)
	}
}

// Retain prunes a store until ctx ends.
func Retain(ctx context.Context, store Store, config Config, log hclog.Logger) {
	longest := time.Minute
	if store.Shared() {
		longest = time.Hour // Each round lists the whole bucket.
	}
	ticker := time.NewTicker(min(max(config.MaxAge/10, time.Second), longest))
	defer ticker.Stop()
	for {
		if err := store.Prune(ctx, time.Now()); err != nil && ctx.Err() == nil {
			log.Warn("cannot remove old logs", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// Newest collects each app's newest run.
type Newest map[string]*logwire.Run

// Add keeps run if it is its app's newest so far.
func (n Newest) Add(run *logwire.Run) {
	switch kept := n[run.App]; {
	case kept == nil:
	case kept.Name() == run.Name() && run.Supersedes(kept):
	case kept.Name() != run.Name() && run.UnixNanos > kept.UnixNanos:
	default:
		return
	}
	n[run.App] = run
}

// Runs lists the runs, newest first.
func (n Newest) Runs() []*logwire.Run {
	return slices.SortedFunc(maps.Values(n), func(a, b *logwire.Run) int {
		return time.Unix(0, b.UnixNanos).Compare(time.Unix(0, a.UnixNanos))
	})
}
