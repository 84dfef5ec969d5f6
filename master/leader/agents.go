package leader

import (
	"errors"
	"slices"
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// ConnID names an agent's connection. Later connections have higher ones.
type ConnID uint64

// quietAfter is how long an agent may be silent and still be offered.
const quietAfter = 10 * time.Second

// maxUnheardMessages bounds the bytes of messages that can pile up for a stalled agent. Delivery is best effort.
const maxUnheardMessages = 32 << 20

// session is a registered agent on one connection.
type session struct {
	conn  ConnID
	node  string
	quiet bool

	// watermark is the newest heartbeat's. sent is the last sequence number sent.
	watermark link.UnitKey
	sent      uint64
	// progressAt is when the watermark last moved or had nothing to wait for.
	progressAt time.Duration
	// kills waits for the end of an entry, to go out in one frame.
	kills []*link.Kill
	// messageBytes counts the schedulers' messages sent since the agent was last heard.
	messageBytes int

	// listDigest stands for the agent's app list, if hasList is set.
	listDigest           uint64
	hasList, gaveReceipt bool
	// settled says that the last roll call had nothing to order and nothing has
	// changed since. The list is not needed then, and is dropped.
	settled bool
	list    *link.AppList
	// releasing is on its way through the log.
	releasing *fsmpb.Release
}

// SetMasters gives the addresses that agents are told of.
func (l *Leader) SetMasters(addresses []string) {
	if slices.Equal(addresses, l.masters) {
		return
	}
	l.masters = addresses
	for _, conn := range l.conns.Keys() {
		l.sendLead(conn)
	}
}

// Connected announces an agent's connection, whether new or older than the term.
func (l *Leader) Connected(conn ConnID) {
	l.conns.Set(conn, nil)
	l.sendLead(conn)
}

// Disconnected ends a connection. Its agent keeps its tasks, and is not offered until it is back.
func (l *Leader) Disconnected(conn ConnID) {
	if s, _ := l.conns.Delete(conn); s != nil {
		delete(l.sessions, s.node)
		l.refreshNode(s.node)
	}
}

// InTouch reports whether an agent is registered and was heard from lately.
func (l *Leader) InTouch(node string) bool {
	s := l.sessions[node]
	return s != nil && !s.quiet
}

func (l *Leader) send(conn ConnID, down *link.Down) {
	down.Epoch, down.Term = l.state.Epoch, l.config.Term
	l.effects.Frames = append(l.effects.Frames, Frame{conn, down})
}

func (l *Leader) sendLead(conn ConnID) {
	l.send(conn, &link.Down{Body: &link.Down_Lead{Lead: &link.Lead{ClusterId: l.state.ClusterID, Masters: l.masters}}})
}

func (l *Leader) sendOrders(s *session, orders *link.Orders) {
	l.send(s.conn, &link.Down{Body: &link.Down_Orders{Orders: orders}})
}

// Receive takes a frame from an agent.
func (l *Leader) Receive(conn ConnID, up *link.Up) {
	s, open := l.conns.Get(conn)
	switch {
	case !open:
	case up.GetRegister() != nil:
		l.register(conn, up.GetRegister())
	case s == nil:
		l.sendLead(conn)
	default:
		l.hear(s)
		switch body := up.Body.(type) {
		case *link.Up_Heartbeat:
			l.heartbeat(s, body.Heartbeat)
		case *link.Up_Updates:
			l.report(s.node, body.Updates)
		case *link.Up_TaskLists:
			l.compareTasks(s, body.TaskLists)
		case *link.Up_ExecutorMessage:
			l.relayToScheduler(s.node, body.ExecutorMessage)
		}
	}
}

func (l *Leader) hear(s *session) {
	l.heard[s.node], s.messageBytes = l.awake, 0
	if s.quiet {
		s.quiet = false
		l.refreshNode(s.node)
	}
}

func (l *Leader) register(conn ConnID, r *link.Register) {
	changes, err := l.state.CheckRegistration(r)
	if err != nil || !changes {
		l.registered(conn, r, err)
		return
	}
	command := &fsmpb.RegisterNode{Register: r, Grace: int64(l.config.HardStopGrace)}
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_RegisterNode{RegisterNode: command}}, func(result *fsm.Result) {
		l.registered(conn, r, result.Err)
	})
}

func (l *Leader) registered(conn ConnID, r *link.Register, err error) {
	id := r.GetInfo().GetId().GetValue()
	if err != nil {
		l.log.Warn("refused an agent", "agent", id, "address", r.Address, "error", err)
		l.reject(conn, err)
		return
	}
	node := l.state.Node(id)
	l.heard[node.ID] = l.awake
	previous, open := l.conns.Get(conn)
	other := l.sessions[id]
	// A later command of the same entry may have changed the status again. The agent will repeat itself.
	if !open || node.Status != fsm.Reachable || previous != nil && previous.node != id {
		return
	}
	if other != nil && other.conn != conn {
		l.dismiss(other, false)
	}
	s := &session{conn: conn, node: node.ID, watermark: link.UnitKey{Epoch: l.state.Epoch}, progressAt: l.awake}
	if watermark := r.Watermark.Value(); watermark.Epoch == l.state.Epoch {
		s.watermark, s.sent = watermark, watermark.Seq
	}
	l.conns.Set(conn, s)
	l.sessions[s.node] = s
	l.send(conn, &link.Down{Body: &link.Down_Registered{Registered: &link.Registered{AgentId: id}}})
	l.refreshNode(id)
	l.pushOrders(s)
}

func (l *Leader) reject(conn ConnID, why error) {
	rejected := &link.Rejected{Message: why.Error(), Gone: errors.Is(why, fsm.ErrNodeGone)}
	l.send(conn, &link.Down{Body: &link.Down_Rejected{Rejected: rejected}})
}

// dismiss ends a session. An agent that is gone keeps its connection, to be told so.
func (l *Leader) dismiss(s *session, gone bool) {
	l.Disconnected(s.conn)
	if !gone {
		l.effects.Close = append(l.effects.Close, s.conn)
		return
	}
	l.conns.Set(s.conn, nil)
	l.reject(s.conn, fsm.ErrNodeGone)
}

// invite repeats the Lead to those that have not registered, since an agent that missed it says
// nothing, and to the quiet ones, whose Register may have been meant for an earlier term.
func (l *Leader) invite() {
	l.conns.Scan(func(conn ConnID, s *session) bool {
		if s == nil || s.quiet {
			l.sendLead(conn)
		}
		return true
	})
}

// sweepAgents counts silence from this leader's start, and not while it was stalled.
func (l *Leader) sweepAgents() {
	for node := range l.state.Nodes() {
		silence := l.awake - l.heard[node.ID]
		if node.Status != fsm.Reachable || silence < min(quietAfter, l.config.AgentTimeout) {
			continue
		}
		if s := l.sessions[node.ID]; s != nil && !s.quiet {
			s.quiet = true
			l.refreshNode(node.ID)
		}
		if silence >= l.config.AgentTimeout {
			l.propose(&fsmpb.Command{Kind: &fsmpb.Command_MarkUnreachable{MarkUnreachable: &fsmpb.MarkUnreachable{Node: node.ID}}}, nil)
		}
	}
}

// report commits an agent's updates, and only then lets the agent forget them.
func (l *Leader) report(node string, updates *link.Updates) {
	command, committed := &fsmpb.Report{Node: node, Updates: updates.Updates}, updates.Receipt()
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_Report{Report: command}}, func(*fsm.Result) {
		if s := l.sessions[node]; s != nil {
			l.send(s.conn, &link.Down{Body: &link.Down_Committed{Committed: committed}})
		}
	})
}

func (l *Leader) relayToScheduler(node string, message *link.ExecutorMessage) {
	// Delivery is best effort, so a talkative executor must not get its scheduler evicted.
	if stream := l.streamOf(message.App); stream == nil || stream.backlog > maxBacklog/2 {
		return
	}
	l.tell(message.App, &schedulerpb.Event{Type: schedulerpb.Event_MESSAGE.Enum(), Message: &schedulerpb.Event_Message{
		AgentId: &mesos.AgentID{Value: &node}, ExecutorId: &mesos.ExecutorID{Value: &message.ExecutorId},
		Data: append([]byte{}, message.Data...),
	}})
}
