//go:build linux

package agent

import (
	"bufio"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/transport"
)

const (
	dialTimeout   = 10 * time.Second
	firstRedial   = 20 * time.Millisecond
	slowestRedial = time.Second
	// maxUnsent bounds what waits for a master that does not read. Past it, frames are dropped.
	maxUnsent = 32 << 20
)

// masters keeps a warm connection to every master, so that a new leader is heard at once.
type masters struct {
	ctx        context.Context
	network    *transport.Network
	configured []string
	post       func(core.Event)
	log        hclog.Logger

	mu        sync.Mutex
	announced []string
	dialling  map[string]context.CancelFunc
	open      map[string]*connection
}

type connection struct {
	hangUp context.CancelFunc
	frames *mailbox[[]byte]
	unsent atomic.Int64
}

// connect dials the configured masters and the announced ones, and drops all others.
func (m *masters) connect(announced []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.announced = announced
	wanted := slices.Concat(m.configured, announced)
	for address, stop := range m.dialling {
		if !slices.Contains(wanted, address) {
			stop()
			delete(m.dialling, address)
		}
	}
	for _, address := range wanted {
		if m.dialling[address] == nil {
			ctx, stop := context.WithCancel(m.ctx)
			m.dialling[address] = stop
			go m.keepConnected(ctx, address)
		}
	}
}

// urls names each master once.
func (m *masters) urls() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	addresses := m.announced
	if len(addresses) == 0 {
		addresses = m.configured
	}
	urls := make([]string, len(addresses))
	for i, address := range addresses {
		urls[i] = m.network.URL(address, "")
	}
	return urls
}

func (m *masters) keepConnected(ctx context.Context, address string) {
	wait := firstRedial
	var warned time.Time
	for {
		dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := m.network.Upgrade(dialCtx, address, link.Path, link.Protocol, nil)
		cancel()
		if err == nil {
			opened := time.Now()
			err = m.serve(ctx, address, conn)
			if time.Since(opened) > slowestRedial {
				wait = firstRedial
			}
			m.log.Debug("lost the connection to a master", "master", address, "error", err)
		} else if ctx.Err() == nil && wait == slowestRedial && time.Since(warned) > time.Minute {
			warned = time.Now()
			m.log.Warn("cannot reach a master; still trying", "master", address, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait/2 + rand.N(wait/2)):
			wait = min(2*wait, slowestRedial)
		}
	}
}

func (m *masters) serve(ctx context.Context, address string, conn net.Conn) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { conn.Close() })
	c := &connection{hangUp: hangUp, frames: newMailbox[[]byte]()}
	m.mu.Lock()
	m.open[address] = c
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		if m.open[address] == c {
			delete(m.open, address)
		}
		m.mu.Unlock()
		m.post(core.Disconnected{Master: address})
	}()
	go c.write(ctx, conn)

	reader := bufio.NewReaderSize(conn, 32<<10)
	for {
		down := new(link.Down)
		if err := frame.Read(reader, down, link.MaxFrameBytes); err != nil {
			return err
		}
		m.post(core.Received{Master: address, Frame: down})
	}
}

func (c *connection) write(ctx context.Context, conn net.Conn) {
	defer c.hangUp()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.frames.ready:
		}
		data := slices.Concat(c.frames.take()...)
		if _, err := conn.Write(data); err != nil {
			return
		}
		c.unsent.Add(-int64(len(data)))
	}
}

func (m *masters) connection(address string) *connection {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open[address]
}

func (m *masters) send(address string, up *link.Up) {
	c := m.connection(address)
	if c == nil || c.unsent.Load() > maxUnsent {
		return
	}
	data, err := frame.Append(nil, up)
	if err != nil {
		m.log.Error("cannot encode a frame for the leader", "error", err)
		return
	}
	c.unsent.Add(int64(len(data)))
	c.frames.put(data)
}

func (m *masters) hangUp(address string) {
	if c := m.connection(address); c != nil {
		m.log.Warn("the leader has fallen silent; dialling again", "master", address)
		c.hangUp()
	}
}
