package logstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	bolt "go.etcd.io/bbolt"

	"github.com/reeve/reeve/api/batch"
	"github.com/reeve/reeve/api/boltfile"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/master/logstore/indexpb"
)

const (
	formatFile = "FORMAT"
	formatName = "reeve-log-store"
	version    = 1
	indexFile  = "index.db"
	remedy     = "move the directory away and start again: other masters have copies of its logs, if there are others"
)

var (
	entriesBucket  = []byte("entries")
	batchesBucket  = []byte("batches")
	segmentsBucket = []byte("segments")
	castagnoli     = crc32.MakeTable(crc32.Castagnoli)

	buckets         = [][]byte{entriesBucket, batchesBucket, segmentsBucket}
	errDamagedIndex = errors.New("the log store's " + indexFile + " is damaged")
)

// dirStore appends chunks to segment files and finds them through an index.
// A batch costs the same few fsyncs however many tasks it has, and retention removes whole segments.
type dirStore struct {
	config Config
	id     string
	db     *bolt.DB
	writes batch.Queue[write]
	// freeBytes is how much the disk has left.
	freeBytes func() (uint64, error)

	// pruning is held for reading by each Put, so that its segment stays.
	pruning sync.RWMutex
	mu      sync.Mutex
	active  activeSegment
	bytes   uint64
}

func openDir(config Config) (Store, error) {
	s := &dirStore{config: config, freeBytes: func() (uint64, error) { return freeBytes(config.Location) }}
	if err := s.open(); err != nil {
		if s.db != nil {
			s.db.Close()
		}
		return nil, fmt.Errorf("cannot open the log store in %s: %w", config.Location, err)
	}
	return s, nil
}

func (s *dirStore) open() error {
	if err := os.MkdirAll(s.config.Location, 0o700); err != nil {
		return err
	}
	format, err := os.ReadFile(s.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return s.create()
	}
	if err != nil {
		return err
	}
	var found int
	if _, err := fmt.Sscanf(string(format), formatName+" %d %s", &found, &s.id); err != nil || found < 1 || !bytes.HasSuffix(format, []byte("\n")) {
		return fmt.Errorf("%s is damaged; %s", formatFile, remedy)
	}
	if found > version {
		return fmt.Errorf("it has format %d, and this reeve reads up to %d; run the newer reeve that wrote it", found, version)
	}
	// bbolt would take a missing or empty file for a new index, and the segments would then look like litter.
	if info, err := os.Stat(s.path(indexFile)); err != nil || info.Size() == 0 {
		return fmt.Errorf("%s is missing or empty; %s", indexFile, remedy)
	}
	if err := s.openIndex(); err != nil {
		return err
	}
	if err := s.view(requireBuckets); err != nil {
		return err
	}
	return s.loadSegments()
}

func requireBuckets(tx *bolt.Tx) error {
	for _, name := range buckets {
		if tx.Bucket(name) == nil {
			return damagedIndex(fmt.Errorf("it has no %s", name))
		}
	}
	return nil
}

// create writes the format file last, so a store that has one has an index.
func (s *dirStore) create() error {
	names, err := os.ReadDir(s.config.Location)
	if err != nil {
		return err
	}
	for _, entry := range names {
		if name := entry.Name(); name != indexFile && name != "lost+found" && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("it has other files, such as %q, and no %s file; name an empty directory", name, formatFile)
		}
	}
	if err := s.openIndex(); err != nil {
		return err
	}
	err = s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.id = rand.Text()
	return renameio.WriteFile(s.path(formatFile), fmt.Appendf(nil, "%s %d %s\n", formatName, version, s.id), 0o600)
}

func (s *dirStore) openIndex() error {
	err := guarded(func() (err error) {
		s.db, err = bolt.Open(s.path(indexFile), 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
		return err
	})
	if err == nil {
		err = boltfile.Check(s.path(indexFile))
	}
	switch {
	case errors.Is(err, bolt.ErrTimeout):
		return errors.New("another master is using it; give each master its own directory")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, errDamagedIndex):
		return err
	case err != nil:
		return damagedIndex(err)
	}
	return nil
}

func (s *dirStore) path(name string) string { return filepath.Join(s.config.Location, name) }
func (s *dirStore) ID() string              { return s.id }
func (s *dirStore) Shared() bool            { return false }
func (s *dirStore) Close() error            { return s.db.Close() }

// Keys begin with what an upload's tasks have in common, so that a batch dirties few pages.
func runPrefix(id string) []byte { return []byte("r" + id + "\x00") }

func runKey(run *logwire.Run) []byte { return append(runPrefix(run.Id), run.Name()...) }

func streamPrefix(run *logwire.Run, stream logwire.Stream) []byte {
	key := []byte("c" + run.GetAgent() + "\x00")
	key = binary.BigEndian.AppendUint64(key, run.GetKey().GetEpoch())
	key = binary.BigEndian.AppendUint64(key, run.GetKey().GetSeq())
	return append(key, byte(stream))
}

// record is an entry of the index, with the data that it is to point at.
type record struct {
	key   []byte
	entry *indexpb.Entry
	data  []byte
}

func recordsOf(parts []*logwire.Part) []record {
	var records []record
	for _, part := range parts {
		for _, c := range part.Chunks {
			records = append(records, record{
				key: binary.BigEndian.AppendUint64(streamPrefix(part.Run, c.Stream), c.End()), data: c.Data,
				entry: &indexpb.Entry{
					Chunk:       &logwire.Chunk{Stream: c.Stream, Offset: c.Offset, Length: c.Length, Compressed: c.Compressed},
					StoredBytes: uint32(len(c.Data)), Checksum: crc32.Checksum(c.Data, castagnoli),
				},
			})
		}
		records = append(records, record{key: runKey(part.Run), entry: &indexpb.Entry{Run: part.Run}})
	}
	return records
}

// known reports whether the index has the record already, or a later word on its run.
func (r record) known(entries *bolt.Bucket) bool {
	var old indexpb.Entry
	switch value := entries.Get(r.key); {
	case value == nil || old.UnmarshalVT(value) != nil:
		return false
	case r.entry.Run != nil:
		return old.Run.Supersedes(r.entry.Run)
	}
	return old.Checksum == r.entry.Checksum && old.Chunk.GetOffset() == r.entry.Chunk.Offset
}

func (s *dirStore) Put(ctx context.Context, parts []*logwire.Part) error {
	// An agent repeats a batch for as long as its second copy fails, and that must not push other logs out.
	records := recordsOf(parts)
	err := s.view(func(tx *bolt.Tx) error {
		entries := tx.Bucket(entriesBucket)
		records = slices.DeleteFunc(records, func(r record) bool { return r.known(entries) })
		return nil
	})
	if err != nil || len(records) == 0 {
		return err
	}
	var size uint64
	for _, r := range records {
		// A key is written twice, and pages are about half full.
		size += uint64(len(r.data) + 2*(2*len(r.key)+r.entry.SizeVT()+entryOverhead))
	}
	if err := s.makeRoom(ctx, size); err != nil {
		return err
	}
	s.pruning.RLock()
	defer s.pruning.RUnlock()
	segment, err := s.write(records, size)
	if err != nil {
		return err
	}
	if err := s.update(func(tx *bolt.Tx) error { return index(tx, segment, records, size) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes += size
	return nil
}

func index(tx *bolt.Tx, segment uint64, records []record, size uint64) error {
	entries := tx.Bucket(entriesBucket)
	var keys [][]byte
	for _, r := range records {
		if r.known(entries) {
			continue
		}
		value, err := r.entry.MarshalVT()
		if err != nil {
			return err
		}
		if err := entries.Put(r.key, value); err != nil {
			return err
		}
		keys = append(keys, r.key)
	}
	return recordBatch(tx, segment, keys, size)
}

func (s *dirStore) Runs(_ context.Context, like *logwire.Run) ([]*logwire.Run, error) {
	prefix := runPrefix(like.GetId())
	if like.GetKey() != nil {
		prefix = runKey(like)
	}
	newest := Newest{}
	err := s.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(entriesBucket).Cursor()
		for key, value := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
			var entry indexpb.Entry
			if err := entry.UnmarshalVT(value); err != nil {
				return err
			}
			if (like.App == "" || like.App == entry.Run.GetApp()) && (like.Key == nil || len(key) == len(prefix)) {
				newest.Add(entry.Run)
			}
		}
		return nil
	})
	return newest.Runs(), err
}

func (s *dirStore) Chunk(_ context.Context, query *logwire.ChunkQuery) (*logwire.Chunk, error) {
	prefix := streamPrefix(query.Run, query.Stream)
	var entry indexpb.Entry
	err := s.view(func(tx *bolt.Tx) error {
		key, value := tx.Bucket(entriesBucket).Cursor().Seek(binary.BigEndian.AppendUint64(prefix, query.Offset+1))
		if !bytes.HasPrefix(key, prefix) {
			return nil
		}
		return entry.UnmarshalVT(value)
	})
	if err != nil || entry.Chunk == nil {
		return nil, err
	}
	file, err := os.Open(s.segmentPath(entry.Segment))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, min(entry.StoredBytes, logwire.MaxChunkBytes))
	if _, err := file.ReadAt(data, int64(entry.Position)); err != nil || crc32.Checksum(data, castagnoli) != entry.Checksum {
		return nil, errors.Join(fmt.Errorf("%s is damaged at byte %d", file.Name(), entry.Position), err)
	}
	entry.Chunk.Data = data
	return entry.Chunk, nil
}
