//go:build linux

package keeper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	moveBytes = 64 << 10
	// One lane is enough unless a move is stuck in the kernel, as it is
	// behind a task that waits in a splice from a socket to its stdout.
	maxLanes   = 16
	stuckAfter = 20 * time.Millisecond
	// notesName has, for each lane, the inode of the pipe that it is moving and the file's size before, or zeros.
	notesName = "moving"
	noteBytes = 16
)

// lane is what one move needs.
//
// A move copies from the pipe, appends to the file, and only then takes the bytes out of the pipe, so neither a
// full disk nor the keeper's death loses them. A splice would do that in one step, but cannot append, and so
// would overwrite what a task adds to the file by name.
type lane struct {
	*lanes
	noteAt int64
	buffer []byte
	// copies is a pipe of the lane's own, or nil.
	copies []int
}

type lanes struct {
	null, notes int
	free        chan *lane
	made        atomic.Int64
}

func newLanes(null int) *lanes {
	// Without the notes, a keeper's death may repeat some output. That is no reason not to start.
	notes, _ := unix.Open(notesName, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	all := &lanes{null: null, notes: notes, free: make(chan *lane, maxLanes)}
	all.give(all.add())
	return all
}

// add returns nil if there are enough.
func (all *lanes) add() *lane {
	index := all.made.Add(1) - 1
	if index >= maxLanes {
		return nil
	}
	return &lane{lanes: all, noteAt: index * noteBytes, buffer: make([]byte, moveBytes)}
}

func (all *lanes) take() *lane {
	select {
	case l := <-all.free:
		return l
	case <-time.After(stuckAfter):
	}
	if l := all.add(); l != nil {
		return l
	}
	return <-all.free
}

func (all *lanes) give(l *lane) { all.free <- l }

// move returns how many bytes left the pipe. After an error the rest is still there.
func (l *lane) move(p *pipe) (int, error) {
	data, err := l.peek(p)
	if len(data) == 0 {
		return 0, err
	}
	written, err := l.appendTo(p, data)
	if err != nil {
		err = fmt.Errorf("cannot write %s: %w", p.path, err)
	}
	if err != nil && !mayPass(err) {
		written, p.loss, err = len(data), err, nil
	}
	l.discard(p, written)
	l.note(0, 0)
	return written, err
}

func mayPass(err error) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && (errno.Temporary() || slices.Contains([]unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.ENFILE, unix.ENOMEM}, errno))
}

// peek returns the first bytes in a pipe, and leaves them there.
func (l *lane) peek(p *pipe) ([]byte, error) {
	if l.copies == nil {
		ends := make([]int, 2)
		if err := unix.Pipe2(ends, unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
			return nil, err
		}
		l.copies = ends
	}
	size, err := unix.Tee(p.fd, l.copies[1], len(l.buffer), unix.SPLICE_F_NONBLOCK)
	if errors.Is(err, unix.EAGAIN) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// A writer with O_DIRECT makes packets, and a read gives only one.
	for got := 0; got < int(size); {
		n, err := unix.Read(l.copies[0], l.buffer[got:size])
		if err != nil {
			// What is left must not reach another task's file.
			unix.Close(l.copies[0])
			unix.Close(l.copies[1])
			l.copies = nil
			return nil, err
		}
		got += n
	}
	return l.buffer[:size], nil
}

func (l *lane) discard(p *pipe, count int) {
	for count > 0 {
		n, err := unix.Splice(p.fd, nil, l.null, nil, count, unix.SPLICE_F_NONBLOCK)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return // the task has read its own output
		}
		count -= max(int(n), 0)
	}
}

func (l *lane) appendTo(p *pipe, data []byte) (written int, err error) {
	const flags = unix.O_WRONLY | unix.O_APPEND | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	file, err := unix.Open(p.path, flags, 0)
	// The task owns the file, and may have made its whole sandbox read-only.
	if errors.Is(err, unix.EACCES) && unix.Chmod(p.path, 0o644) == nil {
		file, err = unix.Open(p.path, flags, 0)
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(file)
	size, err := unix.Seek(file, 0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	l.note(p.inode, size)
	for written < len(data) {
		n, err := unix.Write(file, data[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func (l *lane) note(inode uint64, size int64) {
	var note [noteBytes]byte
	binary.LittleEndian.PutUint64(note[:], inode)
	binary.LittleEndian.PutUint64(note[8:], uint64(size))
	_, _ = unix.Pwrite(l.notes, note[:], l.noteAt) // see newLanes
}

// completeMoves takes out of the pipes, before they are watched, what a keeper that died had already put in their files.
func (all *lanes) completeMoves(byInode map[uint64]*pipe) {
	l := all.take()
	defer all.give(l)
	notes, _ := os.ReadFile(notesName)
	for ; len(notes) >= noteBytes; notes = notes[noteBytes:] {
		p := byInode[binary.LittleEndian.Uint64(notes)]
		if p == nil {
			continue
		}
		file, err := os.OpenFile(p.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		written, _ := io.ReadAll(io.NewSectionReader(file, int64(binary.LittleEndian.Uint64(notes[8:])), moveBytes))
		file.Close()
		if first, _ := l.peek(p); bytes.HasPrefix(first, written) {
			l.discard(p, len(written))
		}
	}
	_ = unix.Ftruncate(all.notes, 0) // see newLanes
}
