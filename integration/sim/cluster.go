package sim

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/leader"
)

// cluster models what Raft gives the masters: one committed log, at most one
// leader that can add to it, and deposed leaders that do not know it yet.
type cluster struct {
	w        *world
	masters  []*master
	backup   []byte
	log      []logEntry
	terms    uint64
	leader   *term
	electing bool
	// lostTime bounds how far log time has fallen behind true time.
	lostTime time.Duration
	restores int
}

type logEntry struct {
	data                []byte
	madeAt, committedAt time.Duration
}

type snapshot struct {
	data []byte
	// entries is how much of the log it covers.
	entries     int
	installedAt time.Duration
}

type master struct {
	name           string
	up             bool
	bootedAt, skew time.Duration
	// state is nil until the master first needs it. A follower applies the
	// log only then, but with the clock readings that it would have had.
	state    *fsm.State
	applied  int
	clock    leader.Clock
	snapshot snapshot
	term     *term
	wires    []*wire
	lastConn leader.ConnID
}

func (c *cluster) begin(w *world) {
	c.w = w
	for i := range 3 {
		c.masters = append(c.masters, &master{name: fmt.Sprint("m", i), up: true})
	}
	init := &fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: "c", Secret: []byte("secret")}}}
	data, err := (&fsmpb.Entry{Version: fsm.FormatVersion, Commands: []*fsmpb.Command{init}}).MarshalVT()
	w.must(err)
	c.commit(logEntry{data: data})
	c.elect()
}

func (c *cluster) commit(entry logEntry) {
	entry.committedAt = c.w.now
	c.log = append(c.log, entry)
}

func (c *cluster) applyNext(m *master) (*fsmpb.Entry, *fsm.Changes) {
	next := c.log[m.applied]
	m.applied++
	entry, err := fsm.DecodeEntry(next.data)
	c.w.must(err)
	return entry, m.state.Apply(entry)
}

func (c *cluster) catchUp(m *master) {
	if m.state == nil {
		m.state, m.applied, m.clock = fsm.New(), m.snapshot.entries, leader.Clock{}
		if m.snapshot.data != nil {
			m.state = c.load(m.snapshot.data)
			m.clock.Follow(m.state.Time, max(m.snapshot.installedAt-m.bootedAt, 0))
		}
	}
	for m.applied < len(c.log) {
		c.applyNext(m)
		m.clock.Follow(m.state.Time, max(c.log[m.applied-1].committedAt-m.bootedAt, 0))
	}
}

func (c *cluster) save(state *fsm.State) []byte {
	var saved bytes.Buffer
	c.w.must(state.Save(&saved))
	return saved.Bytes()
}

func (c *cluster) load(snapshot []byte) *fsm.State {
	state, err := fsm.Load(bytes.NewReader(snapshot))
	c.w.must(err)
	return state
}

func (c *cluster) upMasters() []*master {
	return slices.DeleteFunc(slices.Clone(c.masters), func(m *master) bool { return !m.up })
}

// depose takes the quorum from the leader. Some of what it had proposed is committed all the same.
func (c *cluster) depose() {
	if t := c.leader; t != nil {
		for _, entry := range t.proposed[:c.w.IntN(len(t.proposed)+1)] {
			c.commit(entry)
		}
		c.leader = nil
	}
	if !c.electing {
		c.electing = true
		c.w.after(c.w.between(ms, pick(c.w, 20*ms, 700*ms)), c.elect)
	}
}

func (c *cluster) elect() {
	w := c.w
	c.electing = false
	up := c.upMasters()
	if len(up) <= len(c.masters)/2 {
		c.depose()
		return
	}
	m := pick(w, up...)
	m.term.end()
	c.catchUp(m)
	if len(c.log) > 0 {
		last := c.log[len(c.log)-1]
		c.lostTime += max(m.bootedAt, last.committedAt) - last.madeAt
	}
	c.terms++
	w.note("%s leads term %d", m.name, c.terms)
	w.disturbAll(0)
	c.leader = beginTerm(w, m, c.terms)
}

func (c *cluster) crash(m *master, downFor time.Duration) {
	if !m.up {
		return
	}
	m.up = false
	if c.leader != nil && (c.leader.master == m || len(c.upMasters()) <= len(c.masters)/2) {
		t := c.leader
		c.depose()
		t.end()
	}
	m.term.end()
	for _, wire := range slices.Clone(m.wires) {
		wire.close()
	}
	m.state, m.wires = nil, nil
	c.w.after(downFor, func() { m.up, m.bootedAt = true, c.w.now })
}

// restore replaces the masters' state with the backup's, as `reeve restore` does.
func (c *cluster) restore() {
	for _, m := range c.masters {
		c.crash(m, c.w.between(ms, 300*ms))
	}
	c.restores++
	state := c.load(c.backup)
	c.w.must(state.BeginEpoch(uint64(1000 * c.restores)))
	c.log, c.terms = nil, 0
	origin := snapshot{data: c.save(state)}
	for _, m := range c.masters {
		m.snapshot = origin
	}
}

// checkReplicas compares the leader's state with one rebuilt from another master's snapshot and the log's tail.
func (c *cluster) checkReplicas() {
	other := pick(c.w, c.masters...)
	rebuilt := &master{snapshot: other.snapshot}
	c.catchUp(rebuilt)
	if !bytes.Equal(c.save(rebuilt.state), c.save(c.leader.master.state)) {
		c.w.fail("P4: the snapshot of %s and the log's tail do not give the leader's state", other.name)
	}
}
