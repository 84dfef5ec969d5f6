package raftnode

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWipedMasterRejoinsUnderANewID(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	wiped := c.leader()
	oldID := wiped.self.ID
	wiped.wipe()
	wiped.start()
	assert.NotEqual(t, oldID, wiped.self.ID)
	_, err := c.without(wiped)[0].streams.Dial(joinRoute(oldID, wiped.address), 0)
	assert.ErrorContains(t, err, "its work dir was wiped")
	c.awaitVoters()
	assert.Contains(t, c.converge(), "first")

	var votes []string
	for index := uint64(1); index <= wiped.raft.LastIndex(); index++ {
		var entry raft.Log
		require.NoError(t, wiped.store.GetLog(index, &entry))
		if entry.Type == raft.LogConfiguration {
			vote := "absent"
			for _, server := range raft.DecodeConfiguration(entry.Data).Servers {
				if string(server.Address) == wiped.address {
					vote = server.Suffrage.String()
				}
			}
			votes = append(votes, vote)
		}
	}
	assert.Equal(t, []string{"Voter", "absent", "Nonvoter", "Voter"}, votes)
}

// onLeader repeats a call, as a client would, until a leader gives a lasting answer.
func (c cluster) onLeader(call func(*member) error) (err error) {
	eventually(c[0].t, "the leader answers", func() bool {
		err = call(c.leader())
		return err == nil || errors.As(err, new(Refusal))
	})
	return err
}

func (c cluster) remove(name string) error {
	return c.onLeader(func(m *member) error {
		_, err := m.RemovePeer(m.t.Context(), name)
		return err
	})
}

func (c cluster) add(address string) error {
	return c.onLeader(func(m *member) error { return m.AddPeer(m.t.Context(), address) })
}

func TestThreeToFiveAndBack(t *testing.T) {
	t.Parallel()
	three := startCluster(t, 3)
	five := append(newCluster(t, 2), three...)
	for _, m := range five[:2] {
		m.peers = five.addresses()
		m.start()
		require.NoError(t, five.add(m.address))
		require.NoError(t, five.add(m.address), "adding can be repeated")
	}
	five.awaitVoters()
	five.converge()

	rest := five
	for range 2 {
		leaving := rest.leader()
		require.NoError(t, rest.remove(leaving.address))
		rest = rest.without(leaving)
		rest.write("without " + leaving.address)
	}
	rest.awaitVoters()
	rest.converge()
}

func TestUnsafeChangesAreRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	stranger := startCluster(t, 1)
	assert.ErrorContains(t, c.add(stranger[0].address), "holds state of its own")
	assert.ErrorContains(t, c.add(newMember(t).address), "cannot be reached")
	assert.ErrorContains(t, c.add("m4"), "not host:port")
	assert.ErrorContains(t, stranger.remove(stranger[0].address), "last master")

	c[0].kill()
	assert.ErrorContains(t, c.remove(c[1].address), "no quorum")
	require.NoError(t, c.remove(string(c[0].self.ID)))
	c[1:].awaitVoters()
}
