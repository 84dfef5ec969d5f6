package fsm

import (
	"io"
	"iter"
	"slices"

	"github.com/reeve/reeve/api/frame"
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

// records puts each record after those that it refers to.
func (s *State) records() iter.Seq[*fsmpb.Record] {
	return func(yield func(*fsmpb.Record) bool) {
		_ = each(s.apps.values(), appRecord, yield) && each(s.nodes.values(), nodeRecord, yield) && each(s.allBookings(), bookingRecord, yield) &&
			each(s.units.values(), unitRecord, yield) && each(s.history.values(), historyRecord, yield) &&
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

func unitRecord(u *Unit) *fsmpb.Record {
	r := &fsmpb.UnitRecord{
		App: u.App, Node: u.Node, Key: u.Key.Proto(), Role: u.Role, IsExecutor: u.IsExecutor, Continues: u.Continues,
		Packed: &fsmpb.PackedUnit{Id: u.ID, Name: u.Name, Resources: u.Resources.Encode(), Spec: []byte(u.spec()), Traits: []byte(u.traits())},
		Kill:   u.Kill, Latest: updateRecord(u.Latest), Launched: int64(u.Launched), Shadowed: u.shadowed,
	}
	if m := u.Membership; m != nil {
		r.ExecutorKey, r.ExecutorId, r.Group = m.Executor.Proto(), m.ExecutorID, m.Group.Proto()
	}
	if u.Usage != nil {
		r.Latest.PeakMemoryBytes, r.Latest.CpuNanos = u.Usage.PeakMemoryBytes, uint64(u.Usage.CPU)
	}
	for _, update := range u.Pending {
		r.Pending = append(r.Pending, updateRecord(update))
	}
	return &fsmpb.Record{Kind: &fsmpb.Record_Unit{Unit: r}}
}

func updateRecord(u Update) *fsmpb.UnitUpdate {
	return &fsmpb.UnitUpdate{Number: u.Number, State: int32(u.State), Uuid: u.UUID[:], Status: []byte(u.status)}
}

func historyRecord(entry archived) *fsmpb.Record {
	record := unitRecord(entry.Unit)
	record.GetUnit().Serial, record.GetUnit().ArchivedAt = entry.serial, int64(entry.at)
	return record
}

func operationRecord(op operation) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Operation{Operation: &fsmpb.OperationRecord{App: op.app, Status: op.status}}}
}

func tombstoneRecord(id string) *fsmpb.Record {
	return &fsmpb.Record{Kind: &fsmpb.Record_Tombstone{Tombstone: id}}
}
