package master

import (
	"bufio"
	"bytes"
	"net"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/master/leader"
)

const (
	linkReadBytes = 1 << 10
	// The frames that share one turn at the master's lock end with the first past one of these.
	turnFrames = 32
	turnBytes  = 32 << 10
)

// arrival is a frame from an agent.
type arrival struct {
	conn    leader.ConnID
	link    *agentLink
	message []byte
}

// ServeAgent speaks the agent link on a connection until it ends. A follower only keeps it warm.
func (m *Master) ServeAgent(conn net.Conn) {
	defer conn.Close()
	var id leader.ConnID
	from := &agentLink{conn: conn, writers: &m.writers}
	m.tellLeader(func() {
		m.lastConn++
		id = m.lastConn
		m.links[id] = from
	}, func(l *leader.Leader) { l.Connected(id) })
	defer m.tellLeader(func() { delete(m.links, id) }, func(l *leader.Leader) { l.Disconnected(id) })

	in := bufio.NewReaderSize(conn, linkReadBytes)
	hand := func(message []byte) error {
		select {
		case m.arrivals <- arrival{conn: id, link: from, message: bytes.Clone(message)}:
			return nil
		case <-m.running.Done():
			return m.running.Err()
		}
	}
	for {
		if err := frame.Visit(in, link.MaxFrameBytes, hand); err != nil {
			m.log.Debug("an agent's connection ended", "peer", conn.RemoteAddr(), "error", err)
			return
		}
	}
}

// receive takes all agents' frames. When thousands speak at once, their goroutines sleep with
// small stacks, ahead of neither Raft for a processor nor a scheduler for the lock.
func (m *Master) receive() {
	turn, ups := make([]arrival, 0, turnFrames), make([]link.Up, turnFrames)
	for {
		select {
		case first := <-m.arrivals:
			turn = m.gather(append(turn, first))
		case <-m.running.Done():
			return
		}
		for i, a := range turn {
			if err := ups[i].UnmarshalVT(a.message); err != nil {
				m.log.Debug("an agent sent a damaged frame", "peer", a.link.conn.RemoteAddr(), "error", err)
				ups[i].Body = nil
				a.link.close()
			}
		}
		m.tellLeader(func() {}, func(l *leader.Leader) {
			for i, a := range turn {
				l.Receive(a.conn, &ups[i])
			}
		})
		clear(ups[:len(turn)])
		clear(turn)
		turn = turn[:0]
	}
}

// gather adds the frames that are already waiting.
func (m *Master) gather(turn []arrival) []arrival {
	for size := len(turn[0].message); len(turn) < turnFrames && size < turnBytes; {
		select {
		case next := <-m.arrivals:
			turn, size = append(turn, next), size+len(next.message)
		default:
			return turn
		}
	}
	return turn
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
