//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

const (
	firstPoll = time.Millisecond
	lastPoll  = 100 * time.Millisecond
)

// Output is one stream of a unit. Freeing its oldest part leaves a hole, so an offset never moves.
type Output struct {
	file   *os.File
	stream logwire.Stream
}

// OpenOutput gives fs.ErrNotExist before the sandbox is made, and once the output is saved or collected.
func (t *Tree) OpenOutput(key link.UnitKey, stream logwire.Stream) (*Output, error) {
	path := t.outputPath(key, stream)
	// os.OpenFile would spend four more system calls on offering the file to the poller.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Output{os.NewFile(uintptr(fd), path), stream}, nil
}

// OutputOnDisk gives how many bytes of disk a stream takes, and 0 if it is not there.
func (t *Tree) OutputOnDisk(key link.UnitKey, stream logwire.Stream) uint64 {
	var stat unix.Stat_t
	if unix.Stat(t.outputPath(key, stream), &stat) != nil {
		return 0
	}
	return uint64(stat.Blocks) * 512
}

// Saved says that the log store has a unit's output. The sandbox keeps its own names for it.
func (t *Tree) Saved(key link.UnitKey) {
	for _, stream := range logwire.Streams {
		// What stays behind is collected by age.
		_ = unix.Unlink(t.outputPath(key, stream))
	}
}

// Close releases the file.
func (o *Output) Close() error { return o.file.Close() }

// Size gives the offset after the last byte.
func (o *Output) Size() (uint64, error) {
	size, err := o.file.Seek(0, io.SeekEnd)
	return uint64(size), err
}

// Next gives the first offset at or after offset that has not been freed.
func (o *Output) Next(offset uint64) (uint64, error) {
	next, err := o.file.Seek(int64(offset), unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return ^uint64(0), nil
	}
	return uint64(next), err
}

// Chunk reads the first bytes that lie in [from, to). It gives nil if there are none.
func (o *Output) Chunk(from, to uint64) (*logwire.Chunk, error) {
	for from < to {
		start, err := o.Next(from)
		if err != nil || start >= to {
			return nil, err
		}
		data := make([]byte, min(to-start, logwire.MaxChunkBytes))
		n, err := o.file.ReadAt(data, int64(start))
		if n == 0 {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return nil, err
		}
		// What was freed during the read came back as zeros.
		if from, err = o.Next(start); err != nil {
			return nil, err
		}
		if from == start {
			return logwire.NewChunk(o.stream, start, data[:n]), nil
		}
	}
	return nil, nil
}

// Free gives the disk back all whole chunks below offset.
func (o *Output) Free(offset uint64) error {
	offset -= offset % logwire.MaxChunkBytes
	if offset == 0 {
		return nil
	}
	return unix.Fallocate(int(o.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(offset))
}

// ReadOutput gives what a stream has at or after offset. While a live unit has
// written nothing past offset, it waits for at most wait, or until the stream is written anew.
func (t *Tree) ReadOutput(ctx context.Context, key link.UnitKey, stream logwire.Stream, offset uint64, wait time.Duration) (*logwire.Piece, error) {
	output, err := t.OpenOutput(key, stream)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	// A unit is held before its files are made, so one that is not held now has ended.
	unit := t.unit(key)
	deadline := time.Now().Add(wait)
	piece := &logwire.Piece{Ended: unit == nil}
	var modified time.Time
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		info, err := output.file.Stat()
		if err != nil {
			return nil, err
		}
		changed := !modified.IsZero() && !modified.Equal(info.ModTime()) && !unit.hasEnded()
		piece.Size, modified = uint64(info.Size()), info.ModTime()
		if piece.Chunk, err = output.Chunk(offset, piece.Size); err != nil {
			return nil, err
		}
		if piece.Chunk == nil && !piece.Ended {
			// The newest output is never freed, so what the size promised was truncated meanwhile: it is no gap.
			piece.Size = min(piece.Size, offset)
		}
		if piece.Size != offset || changed || piece.Ended || !time.Now().Before(deadline) {
			return piece, nil
		}
		select {
		case <-unit.ended:
			piece.Ended = true
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
