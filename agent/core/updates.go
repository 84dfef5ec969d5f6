package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/agent/checks"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

const (
	// TASK_STARTING and TASK_RUNNING are sent before they are durable, so their numbers are fixed.
	startingNumber = 1
	runningNumber  = 2

	// maxUncommitted bounds what one task can pile up while the masters are away.
	maxUncommitted = 256

	firstResend  = link.HeartbeatInterval
	slowestSend  = 8 * link.HeartbeatInterval
	updatesBytes = 1 << 20
)

// outbox tracks the sending of a unit's updates.
type outbox struct {
	// Updates up to durable may be sent, and those up to sent have been.
	durable, sent uint64
	queued        bool
	resendAt      time.Duration
	backoff       time.Duration
}

func (c *Core) nextNumber(u *unit) uint64 { return max(u.latest().GetNumber(), runningNumber) + 1 }

// liveStatus is what a built-in executor says of a task that has not ended.
func (c *Core) liveStatus(u *unit, state mesos.TaskState) *mesos.TaskStatus {
	status := &mesos.TaskStatus{State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum()}
	if previous := u.latest().GetStatus(); previous != nil {
		status.Healthy, status.CheckStatus = previous.Healthy, previous.CheckStatus
	} else if check := u.Task().GetCheck(); check != nil {
		status.CheckStatus = checks.NewCheck(check, nil).Status()
	}
	return status
}

func (c *Core) announceStart(u *unit) {
	c.addUpdate(u, &link.Update{Status: c.liveStatus(u, mesos.TaskState_TASK_STARTING)}, startingNumber, 0)
	c.addUpdate(u, &link.Update{Status: c.liveStatus(u, mesos.TaskState_TASK_RUNNING)}, runningNumber, 0)
}

// report sends an update that is not an end, once it is durable.
func (c *Core) report(u *unit, status *mesos.TaskStatus) {
	c.addUpdate(u, &link.Update{Status: status}, c.nextNumber(u), c.sync())
}

// addUpdate completes an update and queues it for when a write is durable.
func (c *Core) addUpdate(u *unit, update *link.Update, number uint64, write writeNumber) {
	p := u.progress
	update.Key, update.Number = u.Unit.Key, number
	if status := update.Status; status != nil {
		c.complete(u, status, number)
	}
	// Copied, since frames that were handed out may share the old slice.
	uncommitted := u.updatesIn(p.Committed, number)
	if len(uncommitted) >= maxUncommitted && u.Kind != CustomTask {
		// Only check results pile up, and newer ones supersede them.
		uncommitted = uncommitted[1:]
	}
	p.Updates = append(slices.Clip(uncommitted), update)
	c.note(u)
	ready := func() {
		u.outbox.durable = number
		c.queueUpdates(u)
	}
	if c.durable(write) {
		ready()
	} else {
		c.whenDurable(ready)
	}
}

func (c *Core) complete(u *unit, status *mesos.TaskStatus, number uint64) {
	status.TaskId = u.Task().GetTaskId()
	status.AgentId = c.config.Info.Id
	if u.root != nil {
		status.ExecutorId = &mesos.ExecutorID{Value: new(u.Root.Name())}
		status.ContainerStatus = c.containerStatus(u)
	}
	if status.Uuid == nil {
		status.Uuid = u.updateUUID(number)
	}
	if status.Timestamp == nil {
		status.Timestamp = new(mesos.Timestamp(c.now.Wall))
	}
}

func (c *Core) containerStatus(u *unit) *mesos.ContainerStatus {
	network := &mesos.NetworkInfo{}
	address := u.root.progress.Address
	if address == "" {
		address = c.config.IP
	} else if asked := u.Root.ContainerInfo().GetNetworkInfos(); len(asked) > 0 {
		network.Name, network.Labels, network.PortMappings = asked[0].Name, asked[0].Labels, asked[0].PortMappings
	}
	protocol := mesos.NetworkInfo_IPv4
	if strings.Contains(address, ":") {
		protocol = mesos.NetworkInfo_IPv6
	}
	network.IpAddresses = []*mesos.NetworkInfo_IPAddress{{Protocol: &protocol, IpAddress: &address}}
	status := &mesos.ContainerStatus{ContainerId: u.ContainerID(), NetworkInfos: []*mesos.NetworkInfo{network}}
	if pid := cmp.Or(u.progress.Pid, u.root.progress.Pid); pid != 0 {
		status.ExecutorPid = &pid
	}
	return status
}

// updatesIn returns the kept updates with numbers in (after, through].
func (u *unit) updatesIn(after, through uint64) []*link.Update {
	updates := u.progress.Updates
	for len(updates) > 0 && updates[0].Number <= after {
		updates = updates[1:]
	}
	for len(updates) > 0 && updates[len(updates)-1].Number > through {
		updates = updates[:len(updates)-1]
	}
	return updates
}

// reportable is the highest number that the masters may hear of. They offer a
// unit's resources again when they hear its end, so that waits for the release.
func (u *unit) reportable() uint64 {
	if u.progress.Ended && u.phase < released && u.releaseAfter == 0 {
		return min(u.outbox.durable, u.latest().GetNumber()-1)
	}
	return u.outbox.durable
}

func (c *Core) queueUpdates(u *unit) {
	if u.phase == forgotten {
		return
	}
	c.unsettled[u.Key] = u
	if !u.outbox.queued && c.session.registered {
		u.outbox.queued = true
		c.unsent = append(c.unsent, u)
	}
}

// resendUpdates queues again what was not committed in time, or all if fresh.
func (c *Core) resendUpdates(fresh bool) {
	for _, u := range inKeyOrder(c.unsettled) {
		box := &u.outbox
		if fresh {
			box.backoff = 0
		} else if c.now.Uptime < box.resendAt {
			continue
		} else {
			box.backoff = min(2*box.backoff, slowestSend)
		}
		box.sent = 0
		c.queueUpdates(u)
	}
}

func (c *Core) sendUpdates() {
	var updates []*link.PackedUpdate
	size := 0
	flush := func() {
		c.send(&link.Up{Body: &link.Up_Updates{Updates: &link.Updates{Updates: updates}}})
		updates, size = nil, 0
	}
	for _, u := range c.unsent {
		box := &u.outbox
		box.queued = false
		if u.app.record.HardStopped {
			continue
		}
		for _, update := range u.updatesIn(max(box.sent, u.progress.Committed), u.reportable()) {
			if box.sent <= u.progress.Committed {
				box.backoff = max(box.backoff, firstResend)
				box.resendAt = c.now.Uptime + box.backoff
			}
			box.sent = update.Number
			packed := update.Pack()
			updates = append(updates, packed)
			if size += packed.SizeVT(); size >= updatesBytes {
				flush()
			}
		}
	}
	c.unsent = nil
	if len(updates) > 0 {
		flush()
	}
}

func (c *Core) committed(frame *link.Committed) {
	for _, entry := range frame.Updates {
		u := c.units[entry.Unit()]
		if u == nil {
			continue
		}
		p := u.progress
		number := min(entry.Number, u.reportable())
		if number <= p.Committed {
			continue
		}
		u.relist(func() { p.Committed = number })
		u.outbox.backoff = 0
		newest := u.latest().GetNumber()
		p.Updates = slices.Clone(u.updatesIn(min(number, newest-1), newest))
		c.note(u)
		if number == newest {
			delete(c.unsettled, u.Key)
			c.touch(u)
		}
	}
}
