package raftnode

import (
	"bufio"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"
)

// snapshotSyncBytes bounds what one fsync has to write. One fsync at the end of
// a large snapshot would hold up the log's, and so every commit.
const snapshotSyncBytes = 4 << 20

// snapshotStore keeps the newest snapshot, in one file that is replaced
// atomically. Raft's own store syncs only at the end, leaves partial files on
// a full disk and skips a damaged snapshot in silence.
type snapshotStore struct {
	path      string
	replacing sync.Mutex
	current   atomic.Pointer[raft.SnapshotMeta]
}

func emptySnapshotStore(dir string) *snapshotStore {
	s := &snapshotStore{path: filepath.Join(dir, snapshotFile)}
	s.current.Store(&raft.SnapshotMeta{})
	return s
}

// loadSnapshotStore restores the dir's snapshot, if there is one, into fsm. It writes nothing.
func loadSnapshotStore(dir string, fsm raft.FSM) (*snapshotStore, error) {
	s := emptySnapshotStore(dir)
	snapshot, err := openSnapshot(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err != nil {
		return nil, damaged(s.path, err)
	}
	defer snapshot.Close()
	if err := fsm.Restore(snapshot); err != nil {
		return nil, fmt.Errorf("load %s, which was left untouched: %w", s.path, err)
	}
	s.current.Store(snapshot.meta)
	return s, nil
}

// removeUnfinished deletes what a crash in the middle of a snapshot left.
func (s *snapshotStore) removeUnfinished() {
	dir := filepath.Dir(s.path)
	names, _ := fs.Glob(os.DirFS(dir), "."+snapshotFile+"*")
	for _, name := range names {
		_ = os.Remove(filepath.Join(dir, name))
	}
}

// latest has index 0 while there is no snapshot.
func (s *snapshotStore) latest() *raft.SnapshotMeta { return s.current.Load() }

func (s *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	if meta := s.latest(); meta.Index > 0 {
		return []*raft.SnapshotMeta{meta}, nil
	}
	return nil, nil
}

func (s *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	snapshot, err := openSnapshot(s.path)
	if err != nil {
		return nil, nil, damaged(s.path, err)
	}
	if snapshot.meta.ID != id {
		return nil, nil, errors.Join(fmt.Errorf("snapshot %s was replaced", id), snapshot.Close())
	}
	return snapshot.meta, snapshot, nil
}

func (s *snapshotStore) Create(_ raft.SnapshotVersion, index, term uint64, configuration raft.Configuration, configurationIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	header := snapshotHeader{Index: index, Term: term, Configuration: configuration, ConfigurationIndex: configurationIndex}
	encoded, err := header.encode()
	if err != nil {
		return nil, err
	}
	file, err := renameio.NewPendingFile(s.path, renameio.WithTempDir(filepath.Dir(s.path)), renameio.WithPermissions(0o600))
	if err != nil {
		return nil, err
	}
	sink := &snapshotSink{store: s, meta: header.meta(0), file: file, sum: crc32.New(castagnoli)}
	sink.buffer = bufio.NewWriterSize(io.MultiWriter(&syncingWriter{file: file}, sink.sum), 256<<10)
	_, _ = sink.buffer.Write(encoded) // Flush reports a failure.
	return sink, nil
}

type snapshotSink struct {
	store  *snapshotStore
	meta   *raft.SnapshotMeta
	file   *renameio.PendingFile
	sum    hash.Hash32
	buffer *bufio.Writer
	once   sync.Once
	result error
}

func (s *snapshotSink) ID() string { return s.meta.ID }

func (s *snapshotSink) Write(p []byte) (int, error) {
	n, err := s.buffer.Write(p)
	s.meta.Size += int64(n)
	return n, err
}

func (s *snapshotSink) Cancel() error {
	s.once.Do(func() { s.result = errors.New("the snapshot was cancelled") })
	return s.file.Cleanup()
}

// Close may be called twice, by the state machine and by Raft.
func (s *snapshotSink) Close() error {
	s.once.Do(func() { s.result = errors.Join(s.commit(), s.file.Cleanup()) })
	return s.result
}

func (s *snapshotSink) commit() error {
	if err := s.buffer.Flush(); err != nil {
		return err
	}
	if _, err := s.file.Write(s.sum.Sum(nil)); err != nil {
		return err
	}
	s.store.replacing.Lock()
	defer s.store.replacing.Unlock()
	if newer := s.store.latest(); newer.Index > s.meta.Index {
		return fmt.Errorf("snapshot %s was overtaken by %s", s.meta.ID, newer.ID)
	}
	if err := s.file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	s.store.current.Store(s.meta)
	return syncDir(filepath.Dir(s.store.path))
}

type syncingWriter struct {
	file interface {
		io.Writer
		Sync() error
	}
	unsynced int
}

func (w *syncingWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = w.file.Write(p[written:min(len(p), written+snapshotSyncBytes-w.unsynced)])
		written += n
		w.unsynced += n
		if err == nil && w.unsynced == snapshotSyncBytes {
			w.unsynced = 0
			err = w.file.Sync()
		}
	}
	return written, err
}
