package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/reeve/reeve/api/link"
)

const (
	// complaintInterval spaces out the repeats of one warning.
	complaintInterval = time.Minute
	// TCP takes minutes to notice a dead path, so a silent leader is asked for a reply, then dialled again.
	askAfterSilence    = 10 * time.Second
	redialAfterSilence = 15 * time.Second
)

// session is the agent's standing with the leader.
type session struct {
	// leader is the master whose Lead was accepted last, while it is connected.
	leader     string
	registered bool
	// standby is another address of the same leader, for when the first fails.
	standby string
	// barrier must be durable before the leader hears anything.
	barrier writeNumber
	// watermark is the durable one.
	watermark link.UnitKey
	nextBeat  time.Duration
	beatNow   bool
	// leaderHas is the digest of the app list that the leader has, if known.
	leaderHas *uint64
	// lastFrame is when the leader last sent anything, and lastHeard when it last did so in a session.
	lastFrame, lastHeard time.Duration
	fenced               bool

	complaint     string
	complainAgain time.Duration
}

func (e Disconnected) applyTo(c *Core) {
	s := &c.session
	if s.standby == e.Master {
		s.standby = ""
	}
	if s.leader == e.Master {
		s.leader, s.standby, s.registered, s.beatNow, s.lastFrame = s.standby, "", false, true, c.now.Uptime
	}
}

func (e Received) applyTo(c *Core) {
	s, frame := &c.session, e.Frame
	if lead := frame.GetLead(); lead != nil {
		c.follow(e.Master, frame, lead)
		return
	}
	if e.Master == s.leader && c.compareFence(frame) > 0 {
		// The Lead of its new term was lost, and a new connection brings another.
		c.redial()
	}
	// Only a Lead names its cluster, so nothing else may raise the fence.
	if e.Master != s.leader || c.compareFence(frame) != 0 {
		return
	}
	s.lastFrame = c.now.Uptime
	switch body := frame.Body.(type) {
	case *link.Down_Registered:
		c.registered(body.Registered)
	case *link.Down_Rejected:
		c.rejected(body.Rejected)
	}
	if !s.registered {
		return
	}
	s.lastHeard, s.fenced = c.now.Uptime, false
	switch body := frame.Body.(type) {
	case *link.Down_Launches:
		c.admitLaunches(body.Launches)
	case *link.Down_Orders:
		c.obey(body.Orders)
	case *link.Down_Committed:
		c.committed(body.Committed)
	case *link.Down_ExecutorMessage:
		c.messageExecutor(body.ExecutorMessage)
	}
}

func (c *Core) compareFence(frame *link.Down) int {
	return cmp.Or(cmp.Compare(frame.Epoch, c.meta.Epoch), cmp.Compare(frame.Term, c.meta.Term))
}

func (c *Core) redial() {
	c.emit(Redial{c.session.leader})
	Disconnected{c.session.leader}.applyTo(c)
}

// Follows reports whether the agent takes a master for the leader.
func (c *Core) Follows(master string) bool { return c.session.leader == master }

func (c *Core) follow(master string, frame *link.Down, lead *link.Lead) {
	s, meta := &c.session, c.meta
	if lead.ClusterId == "" {
		return
	}
	if meta.ClusterId != "" && meta.ClusterId != lead.ClusterId {
		c.complain(fmt.Sprintf("the master at %s leads cluster %s, but this agent belongs to cluster %s, and keeps its tasks. "+
			"Point --master at its own cluster, or restore that cluster from a backup. To move the agent instead, stop it, run "+
			"'reeve agent --work-dir %s --cleanup', which stops its tasks, and start it again",
			master, lead.ClusterId, meta.ClusterId, c.config.WorkDir))
		return
	}
	order := c.compareFence(frame)
	if order < 0 {
		c.complain(fmt.Sprintf("ignoring the master at %s: it leads in epoch %d, term %d, and this agent has seen epoch %d, term %d",
			master, frame.Epoch, frame.Term, meta.Epoch, meta.Term))
		return
	}
	if order > 0 || meta.ClusterId == "" {
		meta.ClusterId, meta.Epoch, meta.Term = lead.ClusterId, frame.Epoch, frame.Term
		c.save(metaKey, meta)
		s.barrier, s.standby = c.sync(), ""
	} else if s.leader != "" && s.leader != master {
		s.standby = master
		return
	} else if s.leader == master && !s.registered {
		// Every frame still on its way gets a Lead in answer. One Register is enough.
		s.lastFrame = c.now.Uptime
		return
	}
	s.leader, s.registered, s.beatNow, s.lastFrame = master, false, true, c.now.Uptime
}

func (c *Core) complain(text string) {
	if s := &c.session; text != s.complaint || c.now.Uptime >= s.complainAgain {
		s.complaint, s.complainAgain = text, c.now.Uptime+complaintInterval
		c.emit(Notice{Warning: true, Text: text})
	}
}

func (c *Core) registered(frame *link.Registered) {
	s := &c.session
	if s.registered || frame.AgentId != c.meta.AgentId || !c.durable(s.barrier) {
		return
	}
	if c.meta.Watermark.GetEpoch() < c.meta.Epoch {
		c.raiseWatermark(link.UnitKey{Epoch: c.meta.Epoch})
		s.barrier = c.sync()
	}
	s.registered, s.beatNow, s.leaderHas = true, true, nil
	c.notice("registered with the leader at %s as agent %s", s.leader, c.meta.AgentId)
	c.resendUpdates(true)
}

func (c *Core) rejected(frame *link.Rejected) {
	c.session.registered = false
	if frame.Gone {
		c.emit(Retire{frame.Message})
		return
	}
	c.complain("the leader refuses this agent, which keeps its tasks and will try again: " + frame.Message)
}

func (c *Core) obey(orders *link.Orders) {
	s := &c.session
	for _, order := range orders.Kills {
		if u := c.units[order.GetKey().Value()]; u != nil {
			c.kill(u, order)
		}
	}
	for _, id := range orders.HardStop {
		if a := c.apps[id]; a != nil {
			c.finish(a, true)
		}
	}
	for _, id := range orders.Stop {
		if a := c.apps[id]; a != nil {
			c.finish(a, false)
		}
	}
	for _, token := range orders.Tokens {
		if a := c.apps[token.App]; a != nil && !a.record.HardStopped {
			a.hasToken = true
			c.emit(UseToken{a.id, token.Token})
		}
	}
	if len(orders.ListTasks) > 0 && c.durable(s.barrier) {
		c.send(&link.Up{Body: &link.Up_TaskLists{TaskLists: c.taskLists(orders.ListTasks)}})
	}
	if orders.HasList != nil {
		s.leaderHas = orders.HasList
	}
	if orders.WantList {
		s.leaderHas, s.beatNow = nil, true
	}
}

func (c *Core) send(frame *link.Up) { c.emit(Send{c.session.leader, frame}) }

// talk sends what is due.
func (c *Core) talk() {
	s := &c.session
	if c.now.Uptime >= s.nextBeat {
		s.nextBeat, s.beatNow = c.now.Uptime+link.HeartbeatInterval, true
		if len(c.journal.dirty) > 0 {
			c.sync()
		}
		if s.leader != "" && c.now.Uptime >= s.lastFrame+redialAfterSilence {
			c.redial()
		}
		if s.registered {
			c.resendUpdates(false)
		}
	}
	if s.leader == "" || !c.durable(s.barrier) {
		return
	}
	if s.registered {
		c.sendUpdates()
	}
	if s.beatNow && s.registered {
		c.send(&link.Up{Body: &link.Up_Heartbeat{Heartbeat: c.heartbeat()}})
	} else if s.beatNow {
		c.send(&link.Up{Body: &link.Up_Register{Register: c.register()}})
	}
	s.beatNow = false
}
