//go:build !race

package raftnode

import "testing"

// The race detector reports hashicorp/raft here: updateLastAppended reads a
// follower's ID without the lock, while a change of address stores the same ID.
func TestAllMastersStartAtNewAddresses(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.moveTo(newCluster(t, 3))
}
