package master

import (
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
)

const (
	// An agent that takes longer than this over a write, or falls this many
	// frames behind, is cut off. It loses nothing: it connects again.
	linkWriteTime   = 30 * time.Second
	maxQueuedFrames = 1 << 16
	linkWriteBytes  = 256 << 10
	// slowTurn is how long one agent may keep the others waiting for a writer.
	slowTurn = time.Millisecond
)

// agentLink is one agent's connection.
type agentLink struct {
	conn    net.Conn
	writers *linkWriters

	// The rest is under the writers' lock.
	queued []*link.Down
	// due says that the link waits for its turn, or has it.
	due bool
}

// linkWriters writes to the agents in turn. A goroutine for each would put
// thousands ahead of Raft's own; here, the frames that gather meanwhile share a write.
type linkWriters struct {
	mu      sync.Mutex
	waiting []*agentLink
	writing int
}

func (a *agentLink) send(down *link.Down) {
	w := a.writers
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(a.queued) >= maxQueuedFrames {
		a.queued = nil
		a.close()
		return
	}
	if a.queued = append(a.queued, down); !a.due {
		w.enlist(a)
	}
}

// close does not wait, as closing a TLS connection may.
func (a *agentLink) close() { go a.conn.Close() }

// enlist needs the lock.
func (w *linkWriters) enlist(a *agentLink) {
	a.due, w.waiting = true, append(w.waiting, a)
	if w.writing == 0 || w.writing < runtime.GOMAXPROCS(0)/2 {
		w.writing++
		go w.run()
	}
}

// run is one writer. If a turn is slow, another writer takes its place, and it ends with that turn.
func (w *linkWriters) run() {
	var relief *time.Timer
	var buf []byte
	for a, frames := w.next(); a != nil; a, frames = w.next() {
		if relief == nil {
			relief = time.AfterFunc(slowTurn, w.run)
		} else {
			relief.Reset(slowTurn)
		}
		var err error
		if buf, err = a.write(buf[:0], frames); err != nil {
			a.close()
		}
		relieved := !relief.Stop()
		if w.endTurn(a); relieved {
			return
		}
	}
}

// next returns nil if no link waits, and the writer must then end.
func (w *linkWriters) next() (a *agentLink, frames []*link.Down) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		w.writing--
		return nil, nil
	}
	a, w.waiting[0], w.waiting = w.waiting[0], nil, w.waiting[1:]
	frames, a.queued = a.queued, nil
	return a, frames
}

func (w *linkWriters) endTurn(a *agentLink) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a.due = false; len(a.queued) > 0 {
		w.enlist(a)
	}
}

// write returns buf, for the next call.
func (a *agentLink) write(buf []byte, frames []*link.Down) (_ []byte, err error) {
	for i, down := range frames {
		if buf, err = frame.Append(buf, down); err != nil {
			return buf, err
		}
		if len(buf) < linkWriteBytes && i < len(frames)-1 {
			continue
		}
		if err := a.conn.SetWriteDeadline(time.Now().Add(linkWriteTime)); err != nil {
			return buf, err
		}
		if _, err := a.conn.Write(buf); err != nil {
			return buf, err
		}
		buf = buf[:0]
	}
	// Thousands of deadlines that stay set would slow every other timer.
	return buf, a.conn.SetWriteDeadline(time.Time{})
}
