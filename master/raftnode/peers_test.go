package raftnode

import (
	"errors"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlanChange(t *testing.T) {
	peers := []string{"a:1", "b:1", "c:1"}
	two := []raft.Server{{ID: "A", Address: "a:1"}, {ID: "B", Address: "b:1"}}
	voter, learner := raft.Server{ID: "C", Address: "c:1"}, raft.Server{ID: "C", Address: "c:1", Suffrage: raft.Nonvoter}
	newcomer := raft.Server{ID: "N", Address: "c:1"}
	for name, test := range map[string]struct {
		third []raft.Server
		seen  status
		want  change
	}{
		"well":                    {[]raft.Server{voter}, status{ID: "C", LastIndex: 1000}, change{}},
		"wiped":                   {[]raft.Server{voter}, status{ID: "N", Peers: peers}, change{kind: replace, server: newcomer, old: "C"}},
		"not yet sent anything":   {[]raft.Server{voter}, status{ID: "C", Peers: peers}, change{}},
		"holds other state":       {[]raft.Server{voter}, status{ID: "N", Peers: peers, LastIndex: 1}, change{}},
		"about to run alone":      {[]raft.Server{voter}, status{ID: "N"}, change{}},
		"forming another cluster": {[]raft.Server{voter}, status{ID: "N", Peers: []string{"c:1", "x:1", "y:1"}}, change{}},
		"listed and empty":        {nil, status{ID: "N", Peers: peers}, change{kind: add, server: newcomer}},
		"removed and running":     {nil, status{ID: "C", Peers: peers, LastIndex: 900}, change{}},
		"catching up":             {[]raft.Server{learner}, status{ID: "C", LastIndex: 500, Members: []raft.ServerID{"C"}}, change{}},
		"caught up":               {[]raft.Server{learner}, status{ID: "C", LastIndex: 990, Members: []raft.ServerID{"C"}}, change{kind: promote, server: learner}},
	} {
		servers := slices.Concat(two, test.third)
		seen := survey{"c:1": {status: test.seen, address: "c:1"}}
		assert.Equal(t, test.want, planChange("A", servers, servers, peers, seen, 1000), name)
	}
}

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

func TestMastersThatFirstRanAloneSaySo(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	for _, m := range c {
		m.peers = nil
		m.start()
		cluster{m}.write("alone")
		m.kill()
		m.peers = c.addresses()
	}
	c.start()
	c[0].awaitWaiting("masters of another cluster: " + c[1].address + ".")
	c[1].wipe()
	c[1].start()
	c.awaitVoters()
}
