package raftnode

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/transport"
)

const deadline = time.Minute

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(deadline); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "timed out waiting until %s", what)
	}
}

// ledger is a state machine that lists its entries, and long ones by their digest.
type ledger struct {
	mu       sync.Mutex
	entries  []string
	restores int
}

func (l *ledger) Apply(entry *raft.Log) any {
	text := string(entry.Data)
	if len(text) > 64 {
		text = fmt.Sprintf("%x", sha256.Sum256(entry.Data))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, text)
	return len(l.entries)
}

func (l *ledger) list() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}

func (l *ledger) Snapshot() (raft.FSMSnapshot, error) { return ledgerSnapshot(l.list()), nil }

func (l *ledger) Restore(r io.ReadCloser) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restores++
	return json.NewDecoder(r).Decode(&l.entries)
}

type ledgerSnapshot []string

func (s ledgerSnapshot) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(s) }
func (ledgerSnapshot) Release()                               {}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// member is a master's place: an address and a data dir that outlive its node.
type member struct {
	*Node
	t       testing.TB
	address string
	dir     string
	peers   []string
	// snapshotBytes is for the next start.
	snapshotBytes int64
	state         *ledger
	logs          logBuffer
	server        *http.Server
	// deaf makes it refuse Raft connections, and hang up on those that it has.
	deaf atomic.Bool
}

var lastHost atomic.Uint32

// newMember takes a loopback address of its own, so that no other socket can
// take its port while it is stopped.
func newMember(t testing.TB) *member {
	host := lastHost.Add(1)
	listener, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 64+os.Getpid()%128, host/250, 1+host%250))
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	m := &member{t: t, address: listener.Addr().String(), dir: t.TempDir()}
	t.Cleanup(func() {
		m.kill()
		if t.Failed() {
			t.Logf("log of %s:\n%s", m.address, &m.logs)
		}
	})
	return m
}

func (m *member) open() (*Node, error) {
	m.state = &ledger{}
	return Open(Config{
		Dir: m.dir, Address: m.address, Peers: m.peers, Network: transport.Keyless(), SnapshotBytes: m.snapshotBytes,
		Logger: hclog.New(&hclog.LoggerOptions{Output: &m.logs}),
	}, m.state)
}

func (m *member) start() {
	m.t.Helper()
	node, err := m.open()
	require.NoError(m.t, err)
	listener, err := net.Listen("tcp", m.address)
	require.NoError(m.t, err)
	routes := http.NewServeMux()
	routes.HandleFunc(RaftPath, node.ServeRaft)
	routes.HandleFunc(ProbePath, node.ServeProbe)
	m.Node, m.server = node, &http.Server{Handler: routes}
	go func(server *http.Server) { _ = server.Serve(faultyListener{listener, m}) }(m.server)
}

// kill stops the member as the end of its process would.
func (m *member) kill() {
	if m.server != nil {
		_ = m.server.Close()
		m.closeOnce.Do(func() { _ = m.halt() })
		m.server = nil
	}
}

func (m *member) shutDown() {
	require.NoError(m.t, m.Close())
	m.kill()
}

func (m *member) wipe() {
	m.kill()
	require.NoError(m.t, os.RemoveAll(m.dir))
}

// isolated holds the IDs of servers whose requests are dropped. Every Raft header names its sender.
var isolated sync.Map

type faultyListener struct {
	net.Listener
	owner *member
}

func (l faultyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return faultyConn{conn, l.owner}, err
}

type faultyConn struct {
	net.Conn
	owner *member
}

func (c faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	cut := c.owner.deaf.Load()
	isolated.Range(func(id, _ any) bool {
		cut = cut || bytes.Contains(p[:n], []byte(string(id.(raft.ServerID))+"@"))
		return !cut
	})
	if cut {
		return 0, io.EOF
	}
	return n, err
}

// isolate cuts the member off in both directions until heal is called.
func (m *member) isolate() (heal func()) {
	m.deaf.Store(true)
	isolated.Store(m.self.ID, true)
	return func() {
		isolated.Delete(m.self.ID)
		m.deaf.Store(false)
	}
}

type cluster []*member

func newCluster(t testing.TB, size int) cluster {
	var c cluster
	for range size {
		c = append(c, newMember(t))
	}
	for _, m := range c {
		m.peers = c.addresses()
	}
	return c
}

func startCluster(t testing.TB, size int) cluster {
	c := newCluster(t, size)
	c.start()
	c.write("first")
	c.converge()
	return c
}

func (c cluster) start() {
	for _, m := range c {
		m.start()
	}
}

func (c cluster) addresses() (addresses []string) {
	for _, m := range c {
		addresses = append(addresses, m.address)
	}
	return addresses
}

func (c cluster) without(members ...*member) cluster {
	return slices.DeleteFunc(slices.Clone(c), func(m *member) bool { return slices.Contains(members, m) })
}

func (c cluster) leader() (leader *member) {
	c[0].t.Helper()
	eventually(c[0].t, "a leader has a quorum", func() bool {
		i := slices.IndexFunc(c, func(m *member) bool {
			return m.server != nil && m.IsLeader() && m.barrier(context.Background()) == nil
		})
		if i >= 0 {
			leader = c[i]
		}
		return i >= 0
	})
	return leader
}

// write commits an entry at least once.
func (c cluster) write(text string) {
	c[0].t.Helper()
	eventually(c[0].t, "a write is committed", func() bool {
		return slices.ContainsFunc(c, func(m *member) bool {
			return m.server != nil && m.IsLeader() && m.Propose([]byte(text)).Error() == nil
		})
	})
}

// converge waits until every member has applied what the leader has, and returns that.
func (c cluster) converge() []string {
	c[0].t.Helper()
	want := c.leader().state.list()
	for _, m := range c {
		eventually(m.t, m.address+" has caught up", func() bool { return slices.Equal(want, m.state.list()) })
	}
	return want
}

// awaitVoters waits until the voters are exactly the servers that now run in c.
func (c cluster) awaitVoters() {
	c[0].t.Helper()
	eventually(c[0].t, "all vote", func() bool {
		return !slices.ContainsFunc(c, func(m *member) bool {
			servers := m.servers()
			return len(servers) != len(c) || slices.ContainsFunc(c, func(other *member) bool {
				server, ok := serverWithID(servers, other.self.ID)
				return !ok || server.Suffrage != raft.Voter
			})
		})
	})
}

func (m *member) awaitWaiting(text string) {
	m.t.Helper()
	eventually(m.t, "it says: "+text, func() bool { return bytes.Contains([]byte(m.Waiting()), []byte(text)) })
}
