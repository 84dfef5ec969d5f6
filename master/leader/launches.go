package leader

import (
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
)

const (
	// A frame of launches is closed at the first launch past one of these.
	frameUnits = 512
	frameBytes = 1 << 20
	// window is how many keys may be sent ahead of the agent's watermark.
	window = 16 * frameUnits
	// resendAfter is how long the watermark may stand still before launches count as lost.
	resendAfter = 3 * link.HeartbeatInterval / 2
)

// pushOrders sends what is new for an agent without waiting for its heartbeat.
func (l *Leader) pushOrders(s *session) {
	kills := s.kills
	s.kills = nil
	if l.config.DropPushes {
		return
	}
	l.sendLaunches(s)
	if len(kills) > 0 {
		l.sendOrders(s, &link.Orders{Kills: kills})
	}
}

// catchUp takes a heartbeat's watermark, and sends again from there if it has stopped short.
func (l *Leader) catchUp(s *session, watermark link.UnitKey) {
	if watermark.Epoch != l.state.Epoch {
		return
	}
	switch {
	case watermark != s.watermark || watermark.Seq >= s.sent:
		s.progressAt = l.awake
	case l.awake-s.progressAt >= resendAfter:
		s.sent = watermark.Seq
	}
	s.watermark, s.sent = watermark, max(s.sent, watermark.Seq)
	l.sendLaunches(s)
}

func (l *Leader) sendLaunches(s *session) {
	node := l.state.Node(s.node)
	for s.sent < node.Last.Seq && s.sent < s.watermark.Seq+window {
		if s.sent <= s.watermark.Seq {
			s.progressAt = l.awake
		}
		launches := l.launchesAfter(node, s.sent)
		s.sent = launches.Through
		l.send(s.conn, &link.Down{Body: &link.Down_Launches{Launches: launches}})
	}
}

// launchesAfter fills one frame. Launches of finished apps are left out, and so never start.
func (l *Leader) launchesAfter(node *fsm.Node, after uint64) *link.Launches {
	frame := &link.Launches{After: after, Through: node.Last.Seq}
	named := map[string]bool{}
	var launch *link.Launch
	var previous uint64
	units, size := 0, 0
	for unit := range l.state.UnitsOn(node.ID, link.UnitKey{Epoch: l.state.Epoch, Seq: after + 1}) {
		if !unit.Continues && (units >= frameUnits || size >= frameBytes) {
			frame.Through = unit.Key.Seq - 1
			break
		}
		app := l.state.App(unit.App)
		if unit.Ended() || !app.Live() {
			continue
		}
		if launch == nil || !unit.Continues || unit.Key.Seq != previous+1 {
			launch = &link.Launch{App: app.ID}
			frame.Launches = append(frame.Launches, launch)
		}
		if !named[app.ID] {
			named[app.ID] = true
			frame.Frameworks = append(frame.Frameworks, app.Info)
		}
		described := l.describe(app, unit)
		launch.Units = append(launch.Units, described)
		previous, units, size = unit.Key.Seq, units+1, size+described.SizeVT()
	}
	for _, destroy := range node.Destroys {
		if seq := destroy.Key.GetSeq(); seq > after && seq <= frame.Through {
			frame.DestroyVolumes = append(frame.DestroyVolumes, destroy)
		}
	}
	return frame
}

func (l *Leader) describe(app *fsm.App, unit *fsm.Unit) *link.Unit {
	format := resources.FormatFor(app.Info, unit.Role)
	described := &link.Unit{Key: unit.Key.Proto(), Role: unit.Role, Kill: unit.Kill}
	if unit.IsExecutor {
		described.Info = &link.Unit_Executor{Executor: unit.ExecutorInfo(format)}
		return described
	}
	task := unit.TaskInfo(format)
	described.Info = &link.Unit_Task{Task: task}
	member := unit.Membership
	if member == nil {
		return described
	}
	described.ExecutorKey, described.Group = member.Executor.Proto(), member.Group.Proto()
	// If the executor has ended since, the agent drops the task.
	task.Executor = &mesos.ExecutorInfo{ExecutorId: &mesos.ExecutorID{Value: new(member.ExecutorID)}}
	if executor := l.state.Unit(unit.Node, member.Executor); executor != nil {
		task.Executor = executor.ExecutorInfo(format)
	}
	if !member.Group.IsZero() && task.Executor.GetType() != mesos.ExecutorInfo_CUSTOM {
		task.Executor = nil
	}
	return described
}
