package simulated

import (
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// As on a real agent, a task reports that it is starting, that it runs, and its end.
const (
	startingNumber = 1 + iota
	runningNumber
	endNumber
)

// holdings is what an agent pretends to run.
type holdings struct {
	watermark link.UnitKey
	apps      map[string]*app
	units     map[uint64]*unit // by sequence number
	// running counts the tasks whose TASK_RUNNING is committed, and whose end is not.
	running int
	unsent  []*unit
	// listDigest stands for the app list, unless that has changed.
	listDigest uint64
	changed    bool
}

type app struct {
	id      string
	digest  uint64
	units   []*unit
	stopped bool
}

type unit struct {
	app  *app
	task string // empty for an executor
	seq  uint64
	// place is its index in app.units.
	place        int
	killRevision uint32
	// These are numbers of updates.
	latest, sent, committed uint8
	// foreign marks a unit that is not the bench's. It fails, and never starts.
	foreign bool
}

func (h *holdings) key(u *unit) link.UnitKey {
	return link.UnitKey{Epoch: h.watermark.Epoch, Seq: u.seq}
}

func (h *holdings) launch(frame *link.Launches, run string) {
	if frame.After > h.watermark.Seq {
		return
	}
	for _, launch := range frame.Launches {
		own := slices.ContainsFunc(frame.Frameworks, func(f *mesos.FrameworkInfo) bool {
			return f.GetId().GetValue() == launch.App && f.GetName() == run
		})
		for _, described := range launch.Units {
			if described.Key.GetSeq() > h.watermark.Seq {
				h.add(launch.App, described, !own)
			}
		}
	}
	h.watermark.Seq = max(h.watermark.Seq, frame.Through)
}

func (h *holdings) add(id string, described *link.Unit, foreign bool) {
	if h.apps[id] == nil {
		h.apps[id] = &app{id: id}
	}
	a := h.apps[id]
	u := &unit{app: a, task: described.GetTask().GetTaskId().GetValue(), seq: described.Key.GetSeq(), place: len(a.units), foreign: foreign}
	h.units[u.seq], a.units, h.changed = u, append(a.units, u), true
	a.digest += link.UnitDigest(h.key(u), 0)
	if foreign {
		h.advance(u, endNumber)
	} else {
		h.advance(u, runningNumber)
	}
	if described.Kill != nil {
		h.kill(described.Kill)
	}
}

func (h *holdings) advance(u *unit, number uint8) {
	if u.latest < number {
		u.latest, h.unsent = number, append(h.unsent, u)
	}
}

func (h *holdings) kill(order *link.Kill) {
	u := h.units[order.Key.GetSeq()]
	if u == nil {
		return
	}
	revision := max(u.killRevision, order.Revision)
	u.app.digest += link.UnitDigest(h.key(u), revision) - link.UnitDigest(h.key(u), u.killRevision)
	u.killRevision, h.changed = revision, true
	h.advance(u, endNumber)
}

func (h *holdings) stop(id string) {
	if a := h.apps[id]; a != nil && !a.stopped {
		a.stopped, h.changed = true, true
		for _, u := range a.units {
			h.advance(u, endNumber)
		}
	}
}

// commit reports whether a stopped app has left the list.
func (h *holdings) commit(frame *link.Committed) (left bool) {
	for _, entry := range frame.Updates {
		switch u := h.units[entry.Seq]; {
		case u == nil || entry.Number <= uint64(u.committed):
		case entry.Number == endNumber:
			h.forget(u)
			left = left || u.app.stopped && len(u.app.units) == 0
		default:
			if u.committed = uint8(entry.Number); u.committed == runningNumber {
				h.running++
			}
		}
	}
	return left
}

func (h *holdings) forget(u *unit) {
	if u.committed == runningNumber {
		h.running--
	}
	a := u.app
	last := a.units[len(a.units)-1]
	a.units[u.place], last.place = last, u.place
	a.units = a.units[:len(a.units)-1]
	a.digest -= link.UnitDigest(h.key(u), u.killRevision)
	u.sent, h.changed = endNumber, true
	if delete(h.units, u.seq); len(a.units) == 0 {
		delete(h.apps, a.id)
	}
}

func (h *holdings) forgetApp(id string) {
	for a := h.apps[id]; a != nil && len(a.units) > 0; {
		h.forget(a.units[0])
	}
}

// resend queues every update that is not committed.
func (h *holdings) resend() {
	for _, u := range h.units {
		if u.sent = u.committed; u.sent < u.latest {
			h.unsent = append(h.unsent, u)
		}
	}
}

func (h *holdings) takeUpdates() (updates []*link.PackedUpdate) {
	for _, u := range h.unsent {
		if u.foreign {
			u.sent = max(u.sent, runningNumber)
		}
		for u.sent < u.latest {
			u.sent++
			updates = append(updates, h.update(u))
		}
	}
	h.unsent = nil
	return updates
}

// update has the fields that a real agent fills.
func (h *holdings) update(u *unit) *link.PackedUpdate {
	update := &link.PackedUpdate{Epoch: h.watermark.Epoch, Seq: u.seq, Number: uint64(u.sent)}
	if u.task == "" {
		update.ExecutorEnded, update.WaitStatus = true, -1
		return update
	}
	id := uuid.New()
	status := &mesos.TaskStatus{
		Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(), Timestamp: new(mesos.Timestamp(time.Now())),
		ContainerStatus: &mesos.ContainerStatus{
			ContainerId: &mesos.ContainerID{Value: new(h.key(u).String())}, NetworkInfos: networks, ExecutorPid: new(uint32(1 << 22)),
		},
	}
	switch {
	case u.foreign:
		status.State, status.Message = mesos.TaskState_TASK_FAILED.Enum(), new("This agent is simulated by `reeve bench`, and runs nothing")
	case u.sent == startingNumber:
		status.State = mesos.TaskState_TASK_STARTING.Enum()
	case u.sent == runningNumber:
		status.State = mesos.TaskState_TASK_RUNNING.Enum()
	default:
		status.State, status.Message = mesos.TaskState_TASK_KILLED.Enum(), new("Command terminated with signal Terminated")
	}
	update.State, update.Uuid, update.Status = int32(status.GetState()), id[:], link.PackStatus(status)
	return update
}

var networks = []*mesos.NetworkInfo{{IpAddresses: []*mesos.NetworkInfo_IPAddress{
	{Protocol: mesos.NetworkInfo_IPv4.Enum(), IpAddress: new("127.0.0.1")},
}}}

func (h *holdings) list() *link.AppList {
	entries, list := make([]link.AppEntry, len(h.apps)), &link.AppList{Apps: make([]*link.AppEntry, 0, len(h.apps))}
	for _, id := range slices.Sorted(maps.Keys(h.apps)) {
		a, entry := h.apps[id], &entries[len(list.Apps)]
		entry.App, entry.Digest, entry.Units, entry.Epoch = id, a.digest, uint32(len(a.units)), h.watermark.Epoch
		if a.stopped {
			entry.Phase = link.Phase_STOPPING
		}
		list.Apps = append(list.Apps, entry)
	}
	h.listDigest, h.changed = link.ListDigest(list), false
	return list
}

func (h *holdings) taskLists(apps []string) *link.TaskLists {
	lists := &link.TaskLists{Watermark: h.watermark.Proto()}
	for _, id := range apps {
		list := &link.TaskList{App: id}
		if a := h.apps[id]; a != nil {
			for _, u := range a.units {
				list.Units = append(list.Units, &link.TaskList_Entry{Key: h.key(u).Proto(), KillRevision: u.killRevision})
			}
		}
		lists.Lists = append(lists.Lists, list)
	}
	return lists
}
