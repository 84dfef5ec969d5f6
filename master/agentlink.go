package master

import (
	"bufio"
	"net"
	"sync"
	"time"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/master/leader"
)

const (
	// An agent that takes longer than this over a write, or falls this many
	// frames behind, is cut off. It loses nothing: it connects again.
	linkWriteTime   = 30 * time.Second
	maxQueuedFrames = 1 << 16
	linkWriteBytes  = 256 << 10
	linkReadBytes   = 1 << 10
)

// agentLink is one agent's connection. A master holds thousands, so it has a writer only while there is something to write.
type agentLink struct {
	conn net.Conn

	mu      sync.Mutex
	queued  []*link.Down
	writing bool
}

// ServeAgent speaks the agent link on a connection until it ends. A follower only keeps it warm.
func (m *Master) ServeAgent(conn net.Conn) {
	defer conn.Close()
	var id leader.ConnID
	m.tellLeader(func() {
		m.lastConn++
		id = m.lastConn
		m.links[id] = &agentLink{conn: conn}
	}, func(l *leader.Leader) { l.Connected(id) })
	defer m.tellLeader(func() { delete(m.links, id) }, func(l *leader.Leader) { l.Disconnected(id) })

	in := bufio.NewReaderSize(conn, linkReadBytes)
	for m.running.Err() == nil {
		up := &link.Up{}
		if err := frame.Read(in, up, link.MaxFrameBytes); err != nil {
			m.log.Debug("an agent's connection ended", "peer", conn.RemoteAddr(), "error", err)
			return
		}
		m.tellLeader(func() {}, func(l *leader.Leader) { l.Receive(id, up) })
	}
}

// tellLeader runs note, and then input if this master leads, in one step.
func (m *Master) tellLeader(note func(), input func(*leader.Leader)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	note()
	if t := m.term; t != nil && t.ctx.Err() == nil {
		t.core.At(m.now())
		input(t.core)
		t.carryOut()
	}
}

func (a *agentLink) send(down *link.Down) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queued) >= maxQueuedFrames {
		a.queued = nil
		a.close()
		return
	}
	a.queued = append(a.queued, down)
	if !a.writing {
		a.writing = true
		go a.drain()
	}
}

// close does not wait, as closing a TLS connection may.
func (a *agentLink) close() { go a.conn.Close() }

func (a *agentLink) drain() {
	for {
		a.mu.Lock()
		frames := a.queued
		a.queued, a.writing = nil, len(frames) > 0
		a.mu.Unlock()
		if len(frames) == 0 {
			return
		}
		if a.write(frames) != nil {
			a.close()
		}
	}
}

func (a *agentLink) write(frames []*link.Down) (err error) {
	var buf []byte
	for i, down := range frames {
		if buf, err = frame.Append(buf, down); err != nil {
			return err
		}
		if len(buf) < linkWriteBytes && i < len(frames)-1 {
			continue
		}
		if err := a.conn.SetWriteDeadline(time.Now().Add(linkWriteTime)); err != nil {
			return err
		}
		if _, err := a.conn.Write(buf); err != nil {
			return err
		}
		buf = buf[:0]
	}
	return nil
}
