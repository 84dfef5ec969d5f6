package logstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/master/logstore/indexpb"
)

const (
	segmentSuffix   = ".chunks"
	maxSegmentBytes = 64 << 20
	// segmentsPerLimit is the least number of segments in a full store, which sets how finely the limits are kept.
	segmentsPerLimit = 16
	// entryOverhead is bbolt's header for a key, and the fields of an entry that are set last.
	entryOverhead = 32
	// keysAtOnce bounds the transactions that remove a segment.
	keysAtOnce = 8192
)

// activeSegment takes the writes. Each process starts its own, so none follows a torn one.
type activeSegment struct {
	id uint64
	// started is zero if the segment takes no more.
	started       time.Time
	length, bytes uint64
}

func segmentKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func (s *dirStore) segmentPath(id uint64) string {
	return s.path(fmt.Sprintf("%012d%s", id, segmentSuffix))
}

func freeBytes(path string) (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return stat.Bavail * uint64(stat.Bsize), err
}

func (s *dirStore) loadSegments() error {
	known := map[uint64]bool{}
	err := s.view(func(tx *bolt.Tx) error {
		return tx.Bucket(segmentsBucket).ForEach(func(key, value []byte) error {
			var segment indexpb.Segment
			err := segment.UnmarshalVT(value)
			s.active.id = binary.BigEndian.Uint64(key)
			s.bytes += segment.Bytes
			known[s.active.id] = true
			return err
		})
	})
	if err != nil {
		return err
	}
	files, err := os.ReadDir(s.config.Location)
	if err != nil {
		return err
	}
	// A crash between a segment's first write and the index's leaves a file that nobody was promised.
	for _, file := range files {
		number, isSegment := strings.CutSuffix(file.Name(), segmentSuffix)
		if id, err := strconv.ParseUint(number, 10, 64); isSegment && err == nil && !known[id] {
			if err := os.Remove(s.path(file.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// write makes the records' data durable in the active segment, and notes in their entries where.
func (s *dirStore) write(records []record, size uint64) (uint64, error) {
	data := make([]byte, 0, size)
	for _, r := range records {
		data = append(data, r.data...)
	}
	segment, start, err := s.allot(uint64(len(data)), size)
	if err != nil {
		return 0, err
	}
	position := start
	for _, r := range records {
		r.entry.Segment, r.entry.Position = segment, position
		position += uint64(len(r.data))
	}
	if len(data) == 0 {
		return segment, nil
	}
	file, err := os.OpenFile(s.segmentPath(segment), os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if _, err := file.WriteAt(data, int64(start)); err != nil {
		return 0, err
	}
	return segment, file.Sync()
}

func (s *dirStore) allot(length, size uint64) (segment, position uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.active.started) >= s.config.MaxAge/segmentsPerLimit || s.active.bytes >= min(maxSegmentBytes, s.config.MaxBytes/segmentsPerLimit) {
		if err := s.createSegment(s.active.id + 1); err != nil {
			return 0, 0, err
		}
		s.active = activeSegment{id: s.active.id + 1, started: time.Now()}
	}
	position = s.active.length
	s.active.length += length
	s.active.bytes += size
	return s.active.id, position, nil
}

func (s *dirStore) createSegment(id uint64) error {
	if err := os.WriteFile(s.segmentPath(id), nil, 0o600); err != nil {
		return err
	}
	dir, err := os.Open(s.config.Location)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func recordBatch(tx *bolt.Tx, id uint64, keys [][]byte, size uint64) error {
	batches, segments := tx.Bucket(batchesBucket), tx.Bucket(segmentsBucket)
	var segment indexpb.Segment
	if err := segment.UnmarshalVT(segments.Get(segmentKey(id))); err != nil {
		return err
	}
	segment.Bytes += size
	segment.WrittenUnixNanos = time.Now().UnixNano()
	number, numberErr := batches.NextSequence()
	batchValue, batchErr := (&indexpb.Batch{Keys: keys}).MarshalVT()
	segmentValue, segmentErr := segment.MarshalVT()
	if err := errors.Join(numberErr, batchErr, segmentErr); err != nil {
		return err
	}
	return errors.Join(
		batches.Put(binary.BigEndian.AppendUint64(segmentKey(id), number), batchValue),
		segments.Put(segmentKey(id), segmentValue),
	)
}

// excess gives how many bytes must go before size more may come. If not even
// an empty store would leave the reserve, logs are not what fills the disk, so none goes.
func (s *dirStore) excess(size uint64) (uint64, error) {
	free, err := s.freeBytes()
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	held := s.bytes
	s.mu.Unlock()
	over := func(have, allowed uint64) uint64 { return have - min(have, allowed) }
	short := over(s.config.ReserveBytes+size, free)
	if short > held {
		return 0, fmt.Errorf("%w: %s is free, and %s is reserved; free some space, or lower --log-reserve",
			ErrFull, humanize.IBytes(free), humanize.IBytes(s.config.ReserveBytes))
	}
	return min(max(short, over(held+size, s.config.MaxBytes)), held), nil
}

func (s *dirStore) makeRoom(ctx context.Context, size uint64) error {
	for {
		if excess, err := s.excess(size); excess == 0 {
			return err
		}
		removed, err := s.removeOldest(ctx, func(*indexpb.Segment) bool {
			excess, _ := s.excess(size)
			return excess > 0
		})
		if !removed {
			return err
		}
	}
}

func (s *dirStore) Prune(ctx context.Context, now time.Time) error {
	for {
		removed, err := s.removeOldest(ctx, func(segment *indexpb.Segment) bool {
			excess, _ := s.excess(0)
			return excess > 0 || now.Sub(time.Unix(0, segment.WrittenUnixNanos)) > s.config.MaxAge
		})
		if !removed {
			return err
		}
	}
}

// removeOldest removes the oldest segment if it is due. After a crash midway, it is still the oldest and still due.
func (s *dirStore) removeOldest(ctx context.Context, due func(*indexpb.Segment) bool) (bool, error) {
	s.pruning.Lock()
	defer s.pruning.Unlock()
	var id uint64
	var segment indexpb.Segment
	err := s.view(func(tx *bolt.Tx) error {
		key, value := tx.Bucket(segmentsBucket).Cursor().First()
		if key != nil {
			id = binary.BigEndian.Uint64(key)
		}
		return segment.UnmarshalVT(value)
	})
	if err != nil || id == 0 || !due(&segment) {
		return false, err
	}
	s.mu.Lock()
	if s.active.id == id {
		s.active.started = time.Time{}
	}
	s.mu.Unlock()
	// The file goes first, since on a full disk the index may need its space.
	if err := os.Remove(s.segmentPath(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for done := false; !done; {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		err := s.update(func(tx *bolt.Tx) (err error) {
			done, err = removeEntries(tx, id)
			return err
		})
		if err != nil {
			return false, err
		}
	}
	s.mu.Lock()
	s.bytes -= segment.Bytes
	s.mu.Unlock()
	return true, nil
}

// removeEntries removes some of a segment's entries, and with the last of them the segment's record.
func removeEntries(tx *bolt.Tx, id uint64) (done bool, err error) {
	batches, entries := tx.Bucket(batchesBucket), tx.Bucket(entriesBucket)
	for removed := 0; removed < keysAtOnce; {
		key, value := batches.Cursor().Seek(segmentKey(id))
		if !bytes.HasPrefix(key, segmentKey(id)) {
			return true, tx.Bucket(segmentsBucket).Delete(segmentKey(id))
		}
		var batch indexpb.Batch
		if err := errors.Join(batch.UnmarshalVT(value), batches.Delete(key)); err != nil {
			return false, err
		}
		for _, key := range batch.Keys {
			// A later upload may have written the entry again, into a later segment.
			var entry indexpb.Entry
			if entry.UnmarshalVT(entries.Get(key)) != nil || entry.Segment == id {
				if err := entries.Delete(key); err != nil {
					return false, err
				}
			}
		}
		removed += len(batch.Keys) + 1
	}
	return false, nil
}
