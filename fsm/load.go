package fsm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// Load reads what Save wrote into a new state.
func Load(r io.Reader) (*State, error) {
	damaged := func(err error) error { return fmt.Errorf("the snapshot is damaged (%w): %s", err, damageRemedy) }
	in := bufio.NewReaderSize(r, saveChunkBytes)
	header := &fsmpb.Header{}
	if err := frame.Read(in, header, link.MaxFrameBytes); err != nil {
		return nil, damaged(err)
	}
	if err := checkVersion("the snapshot", header.Version); err != nil {
		return nil, err
	}
	if (header.ClusterId == "") != (len(header.Prefixes) == 0) {
		return nil, damaged(errors.New("its header is incomplete"))
	}
	s := New()
	s.loadHeader(header)
	for {
		record := &fsmpb.Record{}
		err := frame.Read(in, record, link.MaxFrameBytes)
		if err == nil {
			err = s.loadRecord(record)
		}
		if err != nil {
			return nil, damaged(err)
		}
		s.changes = Changes{Events: s.changes.Events[:0], Nodes: s.changes.Nodes[:0]}
		if record.GetEnd() {
			return s, nil
		}
	}
}

func (s *State) loadHeader(h *fsmpb.Header) {
	s.ClusterID, s.secret, s.Epoch, s.EpochBegan = h.ClusterId, h.Secret, h.Epoch, time.Duration(h.EpochBegan)
	s.Time, s.Wall, s.serial = time.Duration(h.Time), WallTime(h.Wall), h.Serial
	s.HardStops, s.HardStopCount = h.HardStops, h.HardStopCount
	copy(s.EndedTasks[:], h.Ended)
	s.setRoles(h.Roles)
	for _, prefix := range h.Prefixes {
		s.prefixes = append(s.prefixes, idPrefix{prefix.Prefix, prefix.Issued})
	}
}

var errDangling = errors.New("a record refers to one that is missing")

// loadRecord derives counts, digests and indexes the way that commands do.
func (s *State) loadRecord(record *fsmpb.Record) error {
	switch r := record.Kind.(type) {
	case *fsmpb.Record_App:
		return s.loadApp(r.App)
	case *fsmpb.Record_Node:
		return s.loadNode(r.Node)
	case *fsmpb.Record_Booking:
		if s.apps.get(r.Booking.App) == nil || s.nodes.get(r.Booking.Node) == nil {
			return errDangling
		}
		booking := s.book(r.Booking.Node, r.Booking.App)
		booking.Last, booking.HardStopped = r.Booking.Last.Value(), r.Booking.HardStopped
		s.putBooking(booking)
	case *fsmpb.Record_Unit:
		return s.loadUnit(r.Unit)
	case *fsmpb.Record_Operation:
		if s.apps.get(r.Operation.App) == nil || r.Operation.Status == nil {
			return errDangling
		}
		app, status := s.editApp(r.Operation.App), r.Operation.Status
		app.Unacknowledged++
		s.operations.set(app.ID, status.GetOperationId().GetValue(), operation{app.ID, status})
	case *fsmpb.Record_Tombstone:
		s.tombstones.set(r.Tombstone, r.Tombstone)
	case *fsmpb.Record_End:
	default:
		return errors.New("a record is of no known kind")
	}
	return nil
}

func (s *State) loadApp(r *fsmpb.AppRecord) error {
	app := &App{
		ID: r.Info.GetId().GetValue(), Info: r.Info, Registered: WallTime(r.Registered), Reregistered: WallTime(r.Reregistered),
		LogsAbandoned: r.LogsAbandoned,
	}
	if r.Finished {
		app.Finish = &Finish{
			At: time.Duration(r.FinishedAt), HardStopAt: time.Duration(r.HardStopAt), Wall: WallTime(r.FinishedWall),
			Cause: r.Cause, Forced: r.Forced,
		}
		s.finished.set(finishOrder{app.Finish.At, app.ID}, app.ID)
	}
	s.apps.set(app.ID, app)
	return mesos.ValidateID(app.ID)
}

func (s *State) loadNode(r *fsmpb.NodeRecord) error {
	total, err := resources.Decode(r.Total)
	if err != nil {
		return err
	}
	if r.Status > uint32(Gone) {
		return fmt.Errorf("an agent has status %d", r.Status)
	}
	node := &Node{
		ID: r.Info.GetId().GetValue(), Info: r.Info, Address: r.Address, WorkDir: r.WorkDir, Version: r.Version, Warnings: r.Warnings,
		Total: total, Last: r.Last.Value(), Status: NodeStatus(r.Status), Deactivated: r.Deactivated, Drain: r.Drain,
		Destroys: r.Destroys, Registered: WallTime(r.Registered), Changed: WallTime(r.Changed),
	}
	if err := mesos.ValidateID(node.ID); err != nil {
		return err
	}
	s.caches.share(node)
	s.nodes.set(node.ID, node)
	if node.Status != Gone {
		s.places.set(node.place(), node.ID)
	}
	return nil
}

func (s *State) loadUnit(r *fsmpb.UnitRecord) error {
	app, node := s.apps.get(r.App), s.nodes.get(r.Node)
	if app == nil || node == nil {
		return errDangling
	}
	unit, err := s.unpackUnit(r.Packed)
	if err != nil {
		return err
	}
	unit.App, unit.Node, unit.Key, unit.Role = app.ID, node.ID, r.Key.Value(), shared(r.Role)
	unit.IsExecutor, unit.Continues, unit.shadowed = r.IsExecutor, r.Continues, r.Shadowed
	unit.Kill, unit.Launched, unit.Usage = r.Kill, WallTime(r.Launched), unpackUsage(r.Latest)
	if r.ExecutorKey != nil {
		unit.Membership = &Membership{Executor: r.ExecutorKey.Value(), ExecutorID: r.ExecutorId, Group: r.Group.Value()}
	}
	for _, packed := range append(r.Pending, r.Latest) {
		update, ok := unpackUpdate(packed)
		if !ok {
			return fmt.Errorf("task %q has a malformed update", unit.ID)
		}
		if packed == r.Latest {
			unit.Latest = update
		} else {
			unit.Pending = append(unit.Pending, update)
		}
	}
	switch {
	case r.Serial != 0:
		s.remember(archived{unit, r.Serial, time.Duration(r.ArchivedAt)})
	case unit.Ended():
		s.indexUnit(unit)
		app.Unacknowledged++
	default:
		s.addUnit(unit)
	}
	return nil
}
