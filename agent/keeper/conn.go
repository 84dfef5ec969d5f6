//go:build linux

package keeper

import (
	"bufio"
	"io"
	"sync"

	"github.com/reeve/reeve/api/frame"
)

// conn sends without blocking, and puts all frames that wait into one write.
type conn struct {
	socket io.ReadWriteCloser
	reader *bufio.Reader

	mu      sync.Mutex
	waiting []byte
	writing bool
}

func newConn(socket io.ReadWriteCloser) *conn {
	return &conn{socket: socket, reader: bufio.NewReader(socket)}
}

func (c *conn) receive(m frame.Message) error { return frame.Read(c.reader, m, maxFrame) }

// send does nothing on a nil conn. A failure shows as one of receive.
func (c *conn) send(m frame.Message) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	framed, err := frame.Append(c.waiting, m)
	if err != nil {
		c.close()
		return
	}
	c.waiting = framed
	if !c.writing {
		c.writing = true
		go c.flush()
	}
}

func (c *conn) flush() {
	for {
		c.mu.Lock()
		batch := c.waiting
		c.waiting, c.writing = nil, len(batch) > 0
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		if _, err := c.socket.Write(batch); err != nil {
			c.close()
		}
	}
}

// sendNow blocks, and is not to be mixed with send.
func (c *conn) sendNow(m frame.Message) error {
	framed, err := frame.Append(nil, m)
	if err == nil {
		_, err = c.socket.Write(framed)
	}
	return err
}

func (c *conn) close() {
	if c != nil {
		c.socket.Close()
	}
}
