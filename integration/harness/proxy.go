package harness

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/stretchr/testify/require"
)

// Proxy relays TCP connections to some addresses, and can be cut.
type Proxy struct {
	// Addresses has one address in place of each target.
	Addresses []string

	mutex sync.Mutex
	// open ends when the proxy is severed, and closes the connections made under it.
	open  context.Context
	sever context.CancelFunc
	// flowing is closed unless the proxy is stalled.
	flowing chan struct{}
	stalled bool
}

// Proxy starts a relay to the targets.
func (c *Cluster) Proxy(targets ...string) *Proxy {
	c.t.Helper()
	p := &Proxy{flowing: make(chan struct{})}
	close(p.flowing)
	p.open, p.sever = context.WithCancel(context.Background())
	c.t.Cleanup(p.Sever)
	for _, target := range targets {
		listener, err := net.Listen("tcp", net.JoinHostPort(c.NewIP(), nodePort))
		require.NoError(c.t, err)
		c.t.Cleanup(func() { _ = listener.Close() })
		p.Addresses = append(p.Addresses, listener.Addr().String())
		go func() {
			for {
				caller, err := listener.Accept()
				if err != nil {
					return
				}
				go p.relay(caller, target)
			}
		}()
	}
	return p
}

// BehindProxy makes an agent reach the masters only through a new proxy, from its next start.
func (n *Node) BehindProxy() *Proxy {
	n.cluster.t.Helper()
	p := n.cluster.Proxy(n.cluster.MasterAddresses()...)
	n.Peers, n.Flags = p.Addresses, append(n.Flags, "--follow-masters=false")
	return p
}

// Sever closes every connection, and each new one at once, until Heal.
func (p *Proxy) Sever() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.sever()
}

// Stall holds all data back until Heal, and keeps connections open, as a dead network does.
func (p *Proxy) Stall() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.stalled {
		p.flowing, p.stalled = make(chan struct{}), true
	}
}

// Heal undoes Sever and Stall.
func (p *Proxy) Heal() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.open.Err() != nil {
		p.open, p.sever = context.WithCancel(context.Background())
	}
	if p.stalled {
		close(p.flowing)
		p.stalled = false
	}
}

func (p *Proxy) relay(caller net.Conn, target string) {
	defer caller.Close()
	p.mutex.Lock()
	ctx, end := context.WithCancel(p.open)
	p.mutex.Unlock()
	defer end()
	callee, err := (&net.Dialer{}).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	defer callee.Close()
	for to, from := range map[net.Conn]net.Conn{caller: callee, callee: caller} {
		go func() {
			defer end()
			_, _ = io.Copy(to, &gate{p, ctx, from})
		}()
	}
	<-ctx.Done()
}

// gate withholds what it reads, an end of stream too, while the proxy is stalled or severed.
type gate struct {
	proxy  *Proxy
	ctx    context.Context
	source io.Reader
}

func (g *gate) Read(buf []byte) (int, error) {
	size, err := g.source.Read(buf)
	g.proxy.mutex.Lock()
	flowing := g.proxy.flowing
	g.proxy.mutex.Unlock()
	select {
	case <-flowing:
	case <-g.ctx.Done():
	}
	if g.ctx.Err() != nil {
		return 0, g.ctx.Err()
	}
	return size, err
}
