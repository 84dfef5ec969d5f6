package fsm

import (
	"io"
	"iter"
	"slices"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const saveChunkBytes = 256 << 10

// Save writes a snapshot. It takes a while, so call it on a Copy.
func (s *State) Save(w io.Writer) error {
	buf, err := frame.Append(nil, s.header())
	if err != nil {
		return err
	}
	for record := range s.records() {
		if buf, err = frame.Append(buf, record); err != nil {
			return err
		}
		if len(buf) >= saveChunkBytes || record.GetEnd() {
			if _, err := w.Write(buf); err != nil {
				return err
			}
			buf = buf[:0]
		}
	}
	return nil
}

func (s *State) header() *fsmpb.Header {
	header := &fsmpb.Header{
		Version: FormatVersion, ClusterId: s.ClusterID, Secret: s.secret, Epoch: s.Epoch, EpochBegan: int64(s.EpochBegan),
		Time: int64(s.Time), Wall: int64(s.Wall), Serial: s.serial,
		Roles:     &fsmpb.SetRoles{Weights: slices.Collect(s.Weights()), Quotas: slices.Collect(s.Quotas())},
		HardStops: s.HardStops, HardStopCount: s.HardStopCount, Ended: s.EndedTasks[:],
	}
	for _, prefix := range s.prefixes {
		header.Prefixes = append(header.Prefixes, &fsmpb.IDPrefix{Prefix: prefix.text, Issued: prefix.issued})
	}
	return header
}

// records puts each record after those that it refers to. A record is valid until the next.
func (s *State) records() iter.Seq[*fsmpb.Record] {
	return func(yield func(*fsmpb.Record) bool) {
		units := &unitWriter{}
		_ = each(s.apps.values(), appRecord, yield) && each(s.nodes.values(), nodeRecord, yield) && each(s.allBookings(), bookingRecord, yield) &&
			each(s.units.values(), units.unitRecord, yield) && each(s.history.values(), units.historyRecord, yield) &&
			each(s.operations.values(), operationRecord, yield) && each(s.tombstones.values(), tombstoneRecord, yield) &&
			yield(&fsmpb.Record{Kind: &fsmpb.Record_End{End: true}})
	}
}

func (s *State) allBookings() iter.Seq[Booking] {
	return func(yield func(Booking) bool) {
		for node := range s.Nodes() {
			for booking := range s.BookingsOn(node.ID) {
				if !yield(booking) {
					return
				}
			}
		}
	}
}

func each[V any](values iter.Seq[V], record func(V) *fsmpb.Record, yield func(*fsmpb.Record) bool) bool {
	for value := range values {
		if !yield(record(value)) {
			return false
		}
	}
	return true
}

func appRecord(app *App) *fsmpb.Record {
	r := &fsmpb.AppRecord{Info: app.Info, Registered: int64(app.Registered), Reregistered: int64(app.Reregistered), LogsAbandoned: app.LogsAbandoned}
	if f := app.Finish; f != nil {
		r.Finished, r.FinishedAt, r.FinishedWall, r.HardStopAt = true, int64(f.At), int64(f.Wall), int64(f.HardStopAt)
		r.Cause, r.Forced = f.Cause, f.Forced
	}
	return &fsmpb.Record{Kind: &fsmpb.Record_App{App: r}}
}

func nodeRecord(n *Node) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Node{Node: &fsmpb.NodeRecord{
		Info: n.Info, Address: n.Address, WorkDir: n.WorkDir, Version: n.Version, Warnings: n.Warnings,
		Total: n.Total.Encode(), Last: n.Last.Proto(), Status: uint32(n.Status), Deactivated: n.Deactivated, Drain: n.Drain,
		Destroys: n.Destroys, Registered: int64(n.Registered), Changed: int64(n.Changed),
	}}}
}

func bookingRecord(b Booking) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Booking{Booking: &fsmpb.BookingRecord{
		Node: b.Node, App: b.App, Last: b.Last.Proto(), HardStopped: b.HardStopped,
	}}}
}

// unitWriter fills one record again and again, since a million records would keep the collector busy.
type unitWriter struct {
	record fsmpb.Record
	kind   fsmpb.Record_Unit
	unit   fsmpb.UnitRecord
	key    link.Key
	packed fsmpb.PackedUnit
	latest link.PackedUpdate
	// resources is what packed has encoded.
	resources resources.Set
}

// unitRecord is valid until the next call.
func (w *unitWriter) unitRecord(u *Unit) *fsmpb.Record {
	p := &w.packed
	if w.resources != u.Resources {
		w.resources, p.Resources = u.Resources, u.Resources.Encode()
	}
	p.Id, p.Name, p.Spec, p.Traits = u.ID, u.Name, append(p.Spec[:0], u.spec()...), append(p.Traits[:0], u.traits()...)
	w.key.Epoch, w.key.Seq = u.Key.Epoch, u.Key.Seq
	w.unit = fsmpb.UnitRecord{
		App: u.App, Node: u.Node, Key: &w.key, Role: u.Role, IsExecutor: u.IsExecutor, Continues: u.Continues,
		Packed: p, Kill: u.Kill, Latest: fillUpdate(&w.latest, &u.Latest), Launched: int64(u.Launched), Shadowed: u.shadowed,
	}
	r := &w.unit
	if m := u.Membership; m != nil {
		r.ExecutorKey, r.ExecutorId, r.Group = m.Executor.Proto(), m.ExecutorID, m.Group.Proto()
	}
	if u.Usage != nil {
		r.Latest.PeakMemoryBytes, r.Latest.CpuNanos = u.Usage.PeakMemoryBytes, uint64(u.Usage.CPU)
	}
	for i := range u.Pending {
		r.Pending = append(r.Pending, fillUpdate(&link.PackedUpdate{}, &u.Pending[i]))
	}
	w.kind.Unit, w.record.Kind = r, &w.kind
	return &w.record
}

func fillUpdate(record *link.PackedUpdate, u *Update) *link.PackedUpdate {
	*record = link.PackedUpdate{Number: u.Number, State: int32(u.State), Uuid: u.UUID[:], Status: append(record.Status[:0], u.status...)}
	return record
}

func (w *unitWriter) historyRecord(entry archived) *fsmpb.Record {
	record := w.unitRecord(entry.Unit)
	w.unit.Serial, w.unit.ArchivedAt = entry.serial, int64(entry.at)
	return record
}

func operationRecord(op operation) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Operation{Operation: &fsmpb.OperationRecord{App: op.app, Status: op.status}}}
}

func tombstoneRecord(id string) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Tombstone{Tombstone: id}}
}
