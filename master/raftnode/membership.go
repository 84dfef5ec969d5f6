package raftnode

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/reeve/reeve/api/pace"
)

const (
	settledInterval   = time.Second
	unsettledInterval = 100 * time.Millisecond
	calmTime          = 10 * time.Second
	// patience is how long a reason to wait must last before it is logged.
	patience = 2 * time.Second
	// promotionLag is how many committed entries a non-voter may lack and be promoted.
	promotionLag = 64
)

// keepMembership looks at the other masters again and again: to found the
// cluster, to explain why it has no leader, and, on the leader, to let masters in.
func (n *Node) keepMembership() {
	var logged string
	var since time.Time
	for first := true; n.closing.Err() == nil; first = false {
		waiting, settled := n.tendMembership(first)
		n.mu.Lock()
		if waiting != n.waiting {
			n.waiting, since = waiting, time.Now()
		}
		n.mu.Unlock()
		if waiting != logged && time.Since(since) >= patience {
			if logged = waiting; waiting != "" {
				n.log.Warn(waiting)
			}
		}
		interval := unsettledInterval
		if settled {
			interval = settledInterval
		}
		select {
		case <-pace.Next(interval):
		case <-n.surveyNow:
		case <-n.closing.Done():
		}
	}
}

// Waiting says why this master knows no leader, and what to do about it.
func (n *Node) Waiting() string {
	if by := n.superseded.Load(); by != nil {
		return supersededMessage(*by)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.waiting == "" {
		return "an election is under way"
	}
	return n.waiting
}

func (n *Node) tendMembership(first bool) (waiting string, settled bool) {
	servers := n.servers()
	if first && len(servers) == 1 && servers[0].ID == n.self.ID {
		n.campaign()
	}
	n.refreshLeader()
	current, _ := n.currentTenure()
	if leader, _ := n.Leader(); leader != "" && current == nil && !first {
		return "", true
	}
	if current != nil && n.calm.lasts(current, servers) && !slices.ContainsFunc(servers, n.rpc.misses) {
		return "", true
	}
	committed := n.raft.CommitIndex()
	seen := n.survey(n.closing, servers, n.config.Peers)
	n.calm = calmAfter(seen, current, servers)
	n.learn(seen)
	switch {
	case n.superseded.Load() != nil:
		return "", false
	case current != nil:
		return n.admit(current.ctx, servers, seen, committed)
	case n.raft.LastIndex() == 0:
		return n.bootstrap(seen), false
	default:
		return n.explainNoLeader(servers, seen), false
	}
}

// calm is a leader's survey that found its voters and nothing else. Until it runs out, Raft's heartbeats show any change.
type calm struct {
	tenure  *tenure
	servers []raft.Server
	until   time.Time
}

func calmAfter(seen survey, current *tenure, servers []raft.Server) calm {
	for address, s := range seen {
		if server, member := serverWithID(servers, s.ID); s.err != nil || !member || server.Suffrage != raft.Voter || string(server.Address) != address {
			return calm{}
		}
	}
	return calm{current, servers, time.Now().Add(calmTime)}
}

func (c calm) lasts(current *tenure, servers []raft.Server) bool {
	return c.tenure == current && slices.Equal(c.servers, servers) && time.Now().Before(c.until)
}

// learn notes where servers answer, so that a cluster whose addresses have all
// changed can elect a leader, and whether one has ended this server's history.
func (n *Node) learn(seen survey) {
	n.mu.Lock()
	for _, address := range n.config.Peers {
		if s := seen[address]; s.err == nil {
			n.found[s.ID] = address
		}
	}
	n.mu.Unlock()
	for _, s := range seen {
		if s.err == nil && s.supersedes(n.self) {
			n.retire(s.address)
			return
		}
	}
}

// retire keeps masters that a recovery left behind from forming a second cluster.
func (n *Node) retire(by string) {
	n.superseded.Store(&by)
	_ = n.streams.Close()
	n.log.Error("leaving the cluster", "reason", supersededMessage(by))
	retired := n.self
	retired.SupersededBy = by
	if err := n.dir.writeIdentity(retired); err != nil {
		n.log.Error("could not record that in the work dir", "error", err)
	}
	go func() { _ = n.Close() }()
}

func supersededMessage(by string) string {
	return fmt.Sprintf("the cluster was recovered or restored at %s, so this master's state is out of date: "+
		"stop it, move its work dir away and start it again, to have it rejoin", by)
}

func (n *Node) explainNoLeader(servers []raft.Server, seen survey) string {
	if _, member := serverWithID(servers, n.self.ID); !member {
		return "this master is not a member of its cluster. If it was removed, stop it; to add it again, wipe its work dir first"
	}
	var problems []string
	for _, peer := range n.describe(servers, seen) {
		if peer.Problem != "" {
			problems = append(problems, peer.Address+" "+peer.Problem)
		}
	}
	if len(servers)-len(problems) >= quorum(len(servers)) {
		return ""
	}
	return fmt.Sprintf("a leader needs %d of the %d masters: %s. Start them; if they are lost for good, use `reeve recover`",
		quorum(len(servers)), len(servers), strings.Join(problems, "; "))
}

func quorum(voters int) int { return voters/2 + 1 }

type changeKind int

const (
	noChange changeKind = iota
	// move gives a member a new address.
	move
	// replace removes a member whose address an empty master has taken, and adds that one.
	replace
	add
	promote
)

type change struct {
	kind changeKind
	// server is the member as it should be afterwards.
	server raft.Server
	old    raft.ServerID
}

// planChange returns the leader's next change of membership. stored has the
// members as the log has them, and servers at the addresses where they were last found.
func planChange(self raft.ServerID, stored, servers []raft.Server, peers []string, seen survey, committed uint64) change {
	for i, server := range servers {
		taken := slices.ContainsFunc(stored, func(s raft.Server) bool { return s.Address == server.Address })
		if !taken && (server.ID == self || !seen[string(stored[i].Address)].is(server.ID)) {
			return change{kind: move, server: server}
		}
	}
	known := slices.Clone(peers)
	for _, server := range servers {
		known = append(known, string(server.Address))
	}
	for _, server := range servers {
		s := seen[string(server.Address)]
		switch {
		case server.ID == self:
		case s.joinable(servers) && s.namesAnotherOf(known):
			return change{kind: replace, old: server.ID, server: raft.Server{ID: s.ID, Address: server.Address}}
		case s.is(server.ID) && server.Suffrage != raft.Voter && slices.Contains(s.Members, s.ID) && s.LastIndex+promotionLag >= committed:
			return change{kind: promote, server: server}
		}
	}
	for _, address := range peers {
		if s := seen[address]; s.joinable(servers) && s.namesAnotherOf(known) {
			return change{kind: add, server: raft.Server{ID: s.ID, Address: raft.ServerAddress(address)}}
		}
	}
	return change{}
}

// joinable reports whether an empty master answered that is not yet a member. One
// without --peers, or alone in them, is about to found a cluster of its own.
func (s sighting) joinable(servers []raft.Server) bool {
	_, member := serverWithID(servers, s.ID)
	return s.err == nil && s.ID != "" && s.empty() && len(s.Peers) > 1 && !member
}

// namesAnotherOf tells a master that means to join this cluster from one of
// another cluster that has been given a member's old address.
func (s sighting) namesAnotherOf(known []string) bool {
	return slices.ContainsFunc(s.Peers, func(peer string) bool { return peer != s.address && slices.Contains(known, peer) })
}

// admit makes at most one change of membership.
func (n *Node) admit(ctx context.Context, stored []raft.Server, seen survey, committed uint64) (waiting string, settled bool) {
	n.changing.Lock()
	defer n.changing.Unlock()
	if !slices.Equal(stored, n.servers()) {
		return "", false
	}
	servers := slices.Clone(stored)
	for i, server := range servers {
		servers[i].Address = raft.ServerAddress(n.addressOf(server))
	}
	next := planChange(n.self.ID, stored, servers, n.config.Peers, seen, committed)
	if next.kind == noChange {
		return explainStrangers(servers, n.config.Peers, seen), !slices.ContainsFunc(servers, func(s raft.Server) bool { return s.Suffrage != raft.Voter })
	}
	if err := n.carryOut(ctx, next); err != nil {
		return fmt.Sprintf("could not change the membership of %s: %v", next.server.Address, err), false
	}
	signal(n.surveyNow)
	return "", false
}

// explainStrangers names the peers that are in a cluster of their own, as masters are that first ran without --peers.
func explainStrangers(servers []raft.Server, peers []string, seen survey) string {
	var strangers []string
	for _, address := range peers {
		s := seen[address]
		related := slices.ContainsFunc(servers, func(server raft.Server) bool { return s.is(server.ID) || slices.Contains(s.Members, server.ID) })
		if s.err == nil && len(s.Members) > 0 && !related {
			strangers = append(strangers, address)
		}
	}
	if len(strangers) == 0 {
		return ""
	}
	return fmt.Sprintf("--peers names masters of another cluster: %s. Choose the cluster to keep, and restart the other's masters with empty work dirs", strings.Join(strangers, ", "))
}

func (n *Node) carryOut(ctx context.Context, c change) error {
	if c.kind == replace {
		if err := n.await(ctx, func() raft.Future { return n.raft.RemoveServer(c.old, 0, 0) }); err != nil {
			return err
		}
	}
	// For a member, AddNonvoter changes the address and keeps the vote.
	call := n.raft.AddNonvoter
	if c.kind == promote {
		call = n.raft.AddVoter
	}
	if err := n.await(ctx, func() raft.Future { return call(c.server.ID, c.server.Address, 0, 0) }); err != nil {
		return err
	}
	n.log.Info(map[changeKind]string{
		move:    "a master has a new address",
		replace: "a master has lost its data, and rejoins without a vote until it has caught up",
		add:     "a master joins, without a vote until it has caught up",
		promote: "a master has caught up, and votes",
	}[c.kind], "address", c.server.Address)
	return nil
}
