package transport

import "net/http"

// gatherBytes keeps what is sent at once within one TLS record.
const gatherBytes = 16 << 10

// Gather runs write, which flushes part of the answer to r, and keeps what it
// flushed to be sent with the next write. The caller must make that write promptly.
func Gather(r *http.Request, write func() error) error {
	if c, ok := r.Context().Value(connKey{}).(*servedConn); ok {
		c.gathering = true
		defer func() { c.gathering = false }()
	}
	return write()
}

func (c *servedConn) Write(p []byte) (int, error) {
	c.sniffOnce.Do(c.sniff)
	if len(c.gathered) > 0 && len(c.gathered)+len(p) > gatherBytes {
		if _, err := c.stream.Write(c.gathered); err != nil {
			return 0, err
		}
		c.gathered = c.gathered[:0]
	}
	if !c.gathering && c.gathered == nil {
		return c.stream.Write(p)
	}
	if c.gathered = append(c.gathered, p...); c.gathering {
		return len(p), nil
	}
	_, err := c.stream.Write(c.gathered)
	if c.gathered = nil; err != nil {
		return 0, err
	}
	return len(p), nil
}
