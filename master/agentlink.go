package master

import (
	"bufio"
	"net"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/master/leader"
)

const linkReadBytes = 1 << 10

// ServeAgent speaks the agent link on a connection until it ends. A follower only keeps it warm.
func (m *Master) ServeAgent(conn net.Conn) {
	defer conn.Close()
	var id leader.ConnID
	m.tellLeader(func() {
		m.lastConn++
		id = m.lastConn
		m.links[id] = &agentLink{conn: conn, writers: &m.writers}
	}, func(l *leader.Leader) { l.Connected(id) })
	defer m.tellLeader(func() { delete(m.links, id) }, func(l *leader.Leader) { l.Disconnected(id) })

	in := bufio.NewReaderSize(conn, linkReadBytes)
	receive := func(message []byte) error { return m.receive(id, message) }
	for m.running.Err() == nil {
		if err := frame.Visit(in, link.MaxFrameBytes, receive); err != nil {
			m.log.Debug("an agent's connection ended", "peer", conn.RemoteAddr(), "error", err)
			return
		}
	}
}

// receive takes a few agents' frames at a time. When thousands speak at once, the rest sleep
// here, where they are ahead of neither Raft for a processor nor a scheduler for the lock.
func (m *Master) receive(conn leader.ConnID, message []byte) error {
	m.receiving <- struct{}{}
	defer func() { <-m.receiving }()
	up := &link.Up{}
	if err := up.UnmarshalVT(message); err != nil {
		return err
	}
	m.tellLeader(func() {}, func(l *leader.Leader) { l.Receive(conn, up) })
	return nil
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
