//go:build linux

package keeper

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// After a move of less than worthMoving a pipe rests, so that a stream of small writes costs few moves.
	worthMoving = 4096
	rest        = time.Millisecond
	// retryPause follows a failed move, whose bytes stay in the pipe.
	retryPause = 200 * time.Millisecond
	// finishPatience bounds how long a full disk holds up a task's end, since only that end may free it.
	finishPatience = 5 * time.Second
)

// mover moves what tasks write to their pipes into files. Each pipe that has something gets one move in its turn.
type mover struct {
	epoll, null int
	lanes       *lanes

	mu     sync.Mutex
	pipes  map[int32]*pipe
	lastID int32
}

// pipe is the keeper's end of a task's stdout or stderr.
type pipe struct {
	mover *mover
	inode uint64
	path  string
	// id names it in events, one of which may come after its descriptor has been reused.
	id      int32
	onClose func(loss error)

	// mu is held for a move.
	mu sync.Mutex
	// fd is -1 once it is closed.
	fd   int
	loss error
}

func newMover() (*mover, error) {
	null, nullErr := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err := errors.Join(nullErr, err, unix.SetNonblock(epoll, true)); err != nil {
		return nil, err
	}
	// Go's own poller waits for this one, which so holds no thread.
	events, err := os.NewFile(uintptr(epoll), "epoll").SyscallConn()
	if err != nil {
		return nil, err
	}
	m := &mover{epoll: epoll, null: null, lanes: newLanes(null), pipes: map[int32]*pipe{}}
	go func() { _ = events.Read(m.dispatch) }() // it never returns
	return m, nil
}

func (m *mover) count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.pipes)
}

// newPipe also returns the task's end. That is open for reading too, so the pipe has a reader while no keeper runs.
func (m *mover) newPipe(path string) (p *pipe, taskEnd int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, 0, err
	}
	defer unix.Close(ends[1])
	var stat unix.Stat_t
	// Any user that the task is or becomes may open /dev/stdout. Only who holds the pipe has a path to it.
	if err = errors.Join(unix.Fchmod(ends[0], 0o666), unix.Fstat(ends[0], &stat)); err == nil {
		taskEnd, err = unix.Open(ownFD(ends[0]), unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		unix.Close(ends[0])
		return nil, 0, err
	}
	return &pipe{mover: m, inode: stat.Ino, path: path, fd: park(ends[0])}, taskEnd, nil
}

// closePipes is for pipes that were never watched.
func closePipes(pipes []*pipe) {
	for _, p := range pipes {
		unix.Close(p.fd)
	}
}

// watch has the pipe moved until its last writer is gone, or until finish. Another goroutine then calls onClose.
func (p *pipe) watch(onClose func(loss error)) {
	m := p.mover
	m.mu.Lock()
	for m.lastID++; m.pipes[m.lastID] != nil; {
		m.lastID++
	}
	p.id, p.onClose = m.lastID, onClose
	m.pipes[p.id] = p
	m.mu.Unlock()
	p.arm(unix.EPOLL_CTL_ADD)
}

// arm asks for one event.
func (p *pipe) arm(operation int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd >= 0 && unix.EpollCtl(p.mover.epoll, operation, p.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: p.id}) != nil {
		time.AfterFunc(retryPause, func() { p.arm(operation) }) // the kernel is out of memory
	}
}

func (m *mover) dispatch(uintptr) (done bool) {
	var events [64]unix.EpollEvent
	for {
		count, _ := unix.EpollWait(m.epoll, events[:], 0) // without a wait, it cannot be interrupted
		if count <= 0 {
			return false
		}
		for _, event := range events[:count] {
			m.mu.Lock()
			p := m.pipes[event.Fd]
			m.mu.Unlock()
			switch {
			case p == nil:
			// The event alone can miss a last write.
			case event.Events == unix.EPOLLHUP && p.held() == 0:
				p.close(nil)
			default:
				go p.serve(m.lanes.take())
			}
		}
	}
}

func (p *pipe) serve(l *lane) {
	rearm := func() { p.arm(unix.EPOLL_CTL_MOD) }
	switch moved, err := p.move(l); {
	case err != nil:
		time.AfterFunc(retryPause, rearm)
	case moved >= worthMoving:
		rearm()
	default:
		time.AfterFunc(rest, rearm)
	}
}

// move makes one move, and gives the lane back.
func (p *pipe) move(l *lane) (moved int, err error) {
	defer p.mover.lanes.give(l)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd < 0 {
		return 0, nil
	}
	return l.move(p)
}

func (p *pipe) held() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	count, _ := unix.IoctlGetUint32(p.fd, unix.TIOCINQ) // a closed pipe holds nothing
	return int(count)
}

// finish moves what the pipe holds now, and closes it. A writer that has escaped its container is not waited for.
func (p *pipe) finish() {
	for left, deadline := p.held(), time.Now().Add(finishPatience); left > 0; {
		moved, err := p.move(p.mover.lanes.take())
		left -= moved
		switch {
		case err != nil && time.Now().After(deadline):
			p.close(err)
			return
		case err != nil:
			time.Sleep(retryPause)
		case moved == 0:
			left = 0
		}
	}
	p.close(nil)
}

func (p *pipe) close(loss error) {
	p.mu.Lock()
	fd, loss := p.fd, errors.Join(p.loss, loss)
	p.fd = -1
	p.mu.Unlock()
	if fd < 0 {
		return
	}
	unix.Close(fd)
	p.mover.mu.Lock()
	delete(p.mover.pipes, p.id)
	p.mover.mu.Unlock()
	p.onClose(loss)
}
