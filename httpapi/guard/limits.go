package guard

import (
	"cmp"
	"container/list"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

const (
	// DefaultMaxBody bounds the body of a route that sets no limit.
	DefaultMaxBody = 1 << 20

	maxHeaderBytes  = 64 << 10
	maxUrgentBody   = 4 << 10
	idleTime        = 2 * time.Minute
	refusedBodyTime = time.Second
)

// Limits bounds what callers can make a node hold.
type Limits struct {
	// Connections bounds those on which no call is being served. The one that has waited longest makes room.
	Connections int
	// PendingCalls bounds each kind of call: clients', urgent, open, executors', agents' and masters'.
	PendingCalls int
	// Streams bounds calls that have called Streaming.
	Streams int
	// BodyBytes bounds the sum of the large bodies that are held.
	BodyBytes int64
	// HeaderTime includes the TLS handshake.
	HeaderTime time.Duration
	BodyTime   time.Duration
}

// DefaultLimits are far above real use.
var DefaultLimits = Limits{
	Connections: min(16384, openFileLimit()/2), PendingCalls: 4096, Streams: 8192, BodyBytes: 512 << 20,
	HeaderTime: 10 * time.Second, BodyTime: time.Minute,
}

// openFileLimit matters because idle connections must leave descriptors for Raft, agents and calls.
func openFileLimit() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return int(min(limit.Cur, 1<<30))
}

func (l Limits) withDefaults() Limits {
	d := DefaultLimits
	return Limits{
		cmp.Or(l.Connections, d.Connections), cmp.Or(l.PendingCalls, d.PendingCalls), cmp.Or(l.Streams, d.Streams),
		cmp.Or(l.BodyBytes, d.BodyBytes), cmp.Or(l.HeaderTime, d.HeaderTime), cmp.Or(l.BodyTime, d.BodyTime),
	}
}

// connections closes the connection that has waited longest for a request when
// there are too many. Refusing the newest instead would let idle connections
// lock out a teardown.
type connections struct {
	limit   int
	mu      sync.Mutex
	waiting list.List
	places  map[net.Conn]*list.Element
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, places: map[net.Conn]*list.Element{}}
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(conn)
	if state != http.StateNew && state != http.StateIdle {
		return
	}
	c.places[conn] = c.waiting.PushBack(conn)
	if c.waiting.Len() > c.limit {
		oldest := c.waiting.Front().Value.(net.Conn)
		c.forget(oldest)
		oldest.Close()
	}
}

func (c *connections) forget(conn net.Conn) {
	if place, ok := c.places[conn]; ok {
		c.waiting.Remove(place)
		delete(c.places, conn)
	}
}

// pool is a quantity that callers share. A named principal gets at most half, so that others always have room.
type pool struct {
	size int64
	mu   sync.Mutex
	used int64
	held map[string]int64
}

func newPool(size int64) *pool { return &pool{size: size, held: map[string]int64{}} }

func (p *pool) take(principal string, n int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.used+n > p.size || (principal != "" && p.held[principal]+n > (p.size+1)/2) {
		return false
	}
	p.used += n
	p.held[principal] += n
	return true
}

func (p *pool) give(principal string, n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= n
	if p.held[principal] -= n; p.held[principal] == 0 {
		delete(p.held, principal)
	}
}

// load has a pool for each kind of call, so that no kind can starve another.
type load struct {
	calls                   map[Level]*pool
	urgent, triage, streams *pool
	bodies                  map[Level]*pool
	bodyTime                time.Duration
}

func newLoad(limits Limits) *load {
	calls := func() *pool { return newPool(int64(limits.PendingCalls)) }
	l := &load{
		calls: map[Level]*pool{}, bodies: map[Level]*pool{}, bodyTime: limits.BodyTime,
		urgent: calls(), triage: calls(), streams: newPool(int64(limits.Streams)),
	}
	for _, level := range []Level{Open, Client, Operator, Master, Agent, Executor} {
		l.calls[level], l.bodies[level] = calls(), newPool(limits.BodyBytes)
	}
	return l
}
