package fsm

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// presentNode returns an agent that is not gone.
func (s *State) presentNode(id string) (*Node, error) {
	node := s.nodes.get(id)
	switch {
	case node == nil:
		return nil, ErrUnknownNode
	case node.Status == Gone:
		return nil, ErrNodeGone
	}
	return node, nil
}

// place is where an agent runs. A new identity in the same place has a wiped work dir.
func (n *Node) place() string { return n.Info.GetHostname() + "\x00" + n.Address + "\x00" + n.WorkDir }

// CheckRegistration says why an agent cannot register, or else whether doing so would change the state.
func (s *State) CheckRegistration(r *link.Register) (changes bool, err error) {
	id := r.GetInfo().GetId().GetValue()
	if err := mesos.ValidateID(id); err != nil {
		return false, fmt.Errorf("invalid agent ID: %w", err)
	}
	node, err := s.presentNode(id)
	if errors.Is(err, ErrNodeGone) {
		return false, err
	}
	last := link.UnitKey{Epoch: s.Epoch}
	if node != nil && node.Last.Epoch == s.Epoch {
		last = node.Last
	}
	if r.Watermark.Value().Compare(last) > 0 {
		return false, errors.New("the agent has launches that the masters do not know of, as when an old copy of " +
			"a master's work dir is put back by hand: run `reeve recover` on a master, so that they are adopted")
	}
	same := node != nil && node.Status == Reachable && node.Last.Epoch == s.Epoch && proto.Equal(node.Info, r.Info) &&
		node.Address == r.Address && node.WorkDir == r.WorkDir && node.Version == r.Version && slices.Equal(node.Warnings, r.Warnings)
	return !same, nil
}

func (s *State) registerNode(c *fsmpb.RegisterNode) error {
	r := c.Register
	if _, err := s.CheckRegistration(r); err != nil {
		return err
	}
	declared, err := resources.FromProto(r.Info.Resources)
	if err != nil {
		return fmt.Errorf("invalid agent resources: %w", err)
	}
	id := r.Info.GetId().GetValue()
	if s.nodes.get(id) == nil {
		s.nodes.set(id, &Node{ID: id, Registered: s.Wall, generation: s.generation})
		s.emit(Event{Kind: NodeAdded, Node: id})
	}
	node := s.editNode(id)
	s.leavePlace(node)
	node.Info, node.Address, node.WorkDir, node.Version, node.Warnings = r.Info, r.Address, r.WorkDir, r.Version, r.Warnings
	node.Changed = s.Wall
	for _, old := range []string{r.Retires, s.places.get(node.place())} {
		if _, err := s.presentNode(old); err == nil && old != id {
			s.removeNode(old, mesos.TaskState_TASK_GONE, mesos.TaskStatus_REASON_AGENT_REMOVED, "its work dir was wiped")
		}
	}
	s.places.set(node.place(), node.ID)

	if node.Status == Unreachable {
		s.setReachable(node, true)
	}
	if node.Last.Epoch < s.Epoch {
		// Removals of an earlier epoch are dropped: the volume may have been made anew since.
		node.Last, node.Destroys = link.UnitKey{Epoch: s.Epoch}, nil
		s.adopt(node.ID, r.Inventory, span(c.Grace))
	}
	node.Total = resources.Rebase(declared, node.Total, node.Used)
	s.caches.share(node)
	return nil
}

func (s *State) leavePlace(node *Node) {
	if s.places.get(node.place()) == node.ID {
		s.places.delete(node.place())
	}
}

func (s *State) markUnreachable(c *fsmpb.MarkUnreachable) error {
	node, err := s.presentNode(c.Node)
	if err == nil && node.Status == Reachable {
		s.setReachable(s.editNode(node.ID), false)
	}
	return err
}

// setReachable leaves the agent's tasks booked, but moves them into or out of their roles' shares.
func (s *State) setReachable(node *Node, reachable bool) {
	status, change, share := Unreachable, NodeUnreachable, Refunded
	if reachable {
		status, change, share = Reachable, NodeReturned, Charged
	}
	node.Status, node.Changed = status, s.Wall
	for _, unit := range s.liveUnitsOn(node.ID) {
		s.emitUnit(share, unit)
	}
	s.emit(Event{Kind: change, Node: node.ID})
}

func (s *State) markGone(c *fsmpb.MarkGone) error {
	_, err := s.presentNode(c.Node)
	switch {
	case err == nil:
		s.removeByOperator(c.Node)
	case !errors.Is(err, ErrNodeGone):
		return err
	}
	return nil
}

func (s *State) removeByOperator(id string) {
	s.removeNode(id, mesos.TaskState_TASK_GONE_BY_OPERATOR, mesos.TaskStatus_REASON_AGENT_REMOVED_BY_OPERATOR, "an operator marked it gone")
}

// removeNode keeps a small record, so that the identity stays barred.
func (s *State) removeNode(id string, state mesos.TaskState, reason mesos.TaskStatus_Reason, why string) {
	node := s.editNode(id)
	message := fmt.Sprintf("Agent %s removed: %s", node.Info.GetHostname(), why)
	s.endUnits(id, func(*Unit) bool { return true }, state, reason, message)
	for _, booking := range slices.Collect(s.BookingsOn(id)) {
		s.unbook(booking, true)
	}
	s.leavePlace(node)
	*node = Node{
		ID: node.ID, Info: &mesos.AgentInfo{Id: node.Info.Id, Hostname: node.Info.Hostname}, Address: node.Address,
		Status: Gone, Registered: node.Registered, Changed: s.Wall, generation: node.generation,
	}
	s.emit(Event{Kind: NodeGone, Node: node.ID})
}

func (s *State) setNodeMode(c *fsmpb.SetNodeMode) error {
	node, err := s.presentNode(c.Node)
	if err != nil {
		return err
	}
	if node.Drain != nil && c.Drain == nil {
		if c.Deactivated {
			return nil
		}
		if node.Units > 0 {
			return errors.New("the agent is still draining, and cannot be reactivated until its tasks have ended")
		}
	}
	node = s.editNode(node.ID)
	node.Deactivated, node.Drain = c.Deactivated || c.Drain != nil, c.Drain
	if c.Drain == nil {
		return nil
	}
	var maxGrace *int64
	if c.Drain.MaxGracePeriod != nil {
		maxGrace = new(int64(c.Drain.MaxGracePeriod.Duration()))
	}
	for _, unit := range s.liveUnitsOn(node.ID) {
		s.kill(unit, link.Kill_DRAIN, nil, maxGrace)
	}
	s.finishDrain(node.ID)
	return nil
}

// finishDrain marks a drained agent gone, if that was asked for, once its logs are uploaded too.
func (s *State) finishDrain(id string) {
	if node := s.nodes.get(id); node == nil || !node.Drain.GetMarkGone() {
		return
	}
	for range s.BookingsOn(id) {
		return
	}
	s.removeByOperator(id)
}
