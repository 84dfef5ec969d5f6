package raftnode

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// planBootstrap decides what an empty master does about what it saw at peers:
// it founds the cluster with the returned servers, or says why it waits. Only
// the first of the list founds, so there is one first entry whatever the timing.
func planBootstrap(self raft.ServerID, peers []string, seen survey) (founders []raft.Server, waiting string) {
	var silent []string
	for _, address := range peers {
		s := seen[address]
		if s.err != nil {
			silent = append(silent, fmt.Sprintf("%s (%v)", address, s.err))
		} else if !s.empty() && s.ID != self {
			return nil, fmt.Sprintf("%s belongs to a cluster, and this empty master waits for its leader to add it. "+
				"If this master is new, run `reeve peers add` with its address; if most masters have lost their data, run `reeve recover` on one that has not", address)
		}
	}
	for _, address := range peers {
		s := seen[address]
		if s.err != nil {
			continue
		}
		if !slices.Equal(s.Peers, peers) {
			return nil, fmt.Sprintf("the cluster cannot form: %s has --peers %q and this master has %q. Give all masters the same list",
				address, strings.Join(s.Peers, ","), strings.Join(peers, ","))
		}
		if twin, ok := serverWithID(founders, s.ID); ok {
			return nil, fmt.Sprintf("the cluster cannot form: %s and %s are one master, or have copies of one work dir. List each master once in --peers", twin.Address, address)
		}
		founders = append(founders, raft.Server{ID: s.ID, Address: raft.ServerAddress(address)})
	}
	if len(silent) > 0 {
		return nil, "a new cluster forms when every master in --peers is running; waiting for " + strings.Join(silent, ", ")
	}
	if _, listed := serverWithID(founders, self); !listed {
		return nil, fmt.Sprintf("the cluster cannot form: this master is none of --peers %q. The list must include the master itself", strings.Join(peers, ","))
	}
	if founders[0].ID != self {
		return nil, fmt.Sprintf("all masters are running; waiting for %s to form the cluster", peers[0])
	}
	return founders, ""
}

func (n *Node) bootstrap(seen survey) (waiting string) {
	founders := []raft.Server{{ID: n.self.ID, Address: raft.ServerAddress(n.config.Address)}}
	if len(n.config.Peers) > 0 {
		if founders, waiting = planBootstrap(n.self.ID, n.config.Peers, seen); waiting != "" {
			return waiting
		}
	}
	err := n.await(n.closing, func() raft.Future { return n.raft.BootstrapCluster(raft.Configuration{Servers: founders}) })
	if err != nil {
		return fmt.Sprintf("could not form the cluster: %v. If this lasts, wipe this master's work dir, which holds no state yet", err)
	}
	n.log.Info("formed a new cluster", "masters", len(founders))
	if len(founders)%2 == 0 {
		n.log.Warn("an even number of masters survives no more failures than one fewer would: run one, three or five")
	}
	n.campaign()
	return "the cluster is electing its first leader"
}
