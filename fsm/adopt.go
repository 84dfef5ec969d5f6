package fsm

import (
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// adopt makes a restored state agree with an agent's journal, which is the
// newer of the two. An app that either side knows as finished stays finished.
func (s *State) adopt(node string, inventory []*link.HeldApp, grace time.Duration) {
	held := map[link.UnitKey]bool{}
	for _, app := range inventory {
		for _, unit := range app.Units {
			held[unit.GetUnit().GetKey().Value()] = true
		}
	}
	s.loseWhere(node, func(u *Unit) bool { return !held[u.Key] })

	for _, app := range inventory {
		id := app.GetFramework().GetId().GetValue()
		if mesos.ValidateID(id) != nil {
			continue
		}
		finished := app.Finished || s.Finished(id)
		if s.apps.get(id) == nil {
			s.addApp(id, app.Framework)
		}
		s.book(node, id)
		if finished && s.apps.get(id).Live() {
			s.finish(id, fsmpb.FinishCause_STRAY, grace, false)
		}
		// Executors come first, so that their tasks find them.
		for _, executors := range []bool{true, false} {
			for _, unit := range app.Units {
				if (unit.GetUnit().GetExecutor() != nil) == executors {
					s.adoptUnit(node, id, unit)
				}
			}
		}
	}
}

func (s *State) adoptUnit(node, app string, held *link.HeldUnit) {
	key := held.GetUnit().GetKey().Value()
	if key.IsZero() || key.Epoch >= s.Epoch {
		return
	}
	if s.Unit(node, key) == nil {
		unit, err := s.unpackHeld(node, app, held.Unit)
		if err != nil {
			return
		}
		s.claimID(unit)
		s.addUnit(unit)
	}
	if unit := s.Unit(node, key); !unit.Ended() && held.Unit.Kill.GetRevision() > unit.Kill.GetRevision() {
		s.setKill(unit, held.Unit.Kill)
	}
	if unit := s.Unit(node, key); !unit.IsExecutor && held.Latest != nil {
		s.updateUnit(unit, held.Latest.Pack())
	}
}

func (s *State) unpackHeld(node, app string, held *link.Unit) (*Unit, error) {
	var packed *fsmpb.PackedUnit
	var err error
	if info := held.GetExecutor(); info != nil {
		packed, _, err = PackExecutor(info, app)
	} else {
		packed, _, err = PackTask(held.GetTask())
	}
	if err != nil {
		return nil, err
	}
	unit, err := s.unpackUnit(packed)
	if err != nil {
		return nil, err
	}
	unit.App, unit.Node, unit.Key, unit.Role = app, node, held.Key.Value(), held.Role
	unit.IsExecutor, unit.Launched = held.GetExecutor() != nil, s.Wall
	if held.ExecutorKey != nil && !unit.IsExecutor {
		unit.Membership = &Membership{Executor: held.ExecutorKey.Value(), Group: held.Group.Value()}
		if executor := s.Unit(node, unit.Membership.Executor); executor != nil {
			unit.Membership.ExecutorID = executor.ID
		}
	}
	return unit, nil
}

// claimID settles which of two units with one ID the scheduler can name: the
// adopted one, unless the other was launched in a later epoch.
func (s *State) claimID(adopted *Unit) {
	holder := s.Task(adopted.App, adopted.ID)
	if adopted.IsExecutor {
		holder = s.Executor(adopted.App, adopted.Node, adopted.ID)
	}
	switch {
	case holder == nil:
	case holder.Ended():
		s.archive(holder)
	case holder.Key.Epoch > adopted.Key.Epoch:
		adopted.shadowed = true
	default:
		holder = s.editUnit(holder)
		holder.shadowed, holder.Pending = true, nil
	}
}
