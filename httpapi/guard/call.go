package guard

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

var overloaded = &refusal{http.StatusServiceUnavailable, "Too many calls are pending, and this one was not carried out: try again in a second"}

type callKey struct{}

// call is what one request holds of the node's load.
type call struct {
	load      *load
	principal string
	arrived   time.Time
	place     *pool
	body      []byte
	bodies    *pool
	charged   int64
}

// Body returns the request's body, which the router has read and bounded.
// r.Body gives the same bytes, for parsing a form or forwarding.
func Body(r *http.Request) []byte {
	if c, ok := r.Context().Value(callKey{}).(*call); ok {
		return c.body
	}
	return nil
}

// Arrived returns when the request's header had been read.
func Arrived(r *http.Request) time.Time { return r.Context().Value(callKey{}).(*call).arrived }

// Streaming moves a call that will last, such as a subscription, from the
// pending calls to the streams. If there are too many it answers 503 and returns false.
func Streaming(w http.ResponseWriter, r *http.Request) bool {
	c, ok := r.Context().Value(callKey{}).(*call)
	if !ok || c.place == c.load.streams || c.move(c.load.streams) {
		return true
	}
	(&refusal{http.StatusServiceUnavailable, "Too many streams are open: close some, or try again later"}).write(w)
	return false
}

func (c *call) move(to *pool) bool {
	if !to.take(c.principal, 1) {
		return false
	}
	if c.place != nil {
		c.place.give(c.principal, 1)
	}
	c.place = to
	return true
}

func (c *call) leave() {
	if c.place != nil {
		c.place.give(c.principal, 1)
	}
	if c.charged > 0 {
		c.bodies.give(c.principal, c.charged)
	}
}

// admit finds the call a place and reads its body.
func (c *call) admit(route *Route, w http.ResponseWriter, r *http.Request) *refusal {
	if r.ContentLength > route.MaxBody {
		return tooLarge(route.MaxBody)
	}
	c.bodies = c.load.bodies[route.Level]
	place := c.load.calls[route.Level]
	if route.Urgent && route.Level != Open {
		place = c.load.urgent
	}
	if c.move(place) {
		if route.StreamBody {
			r.Body = http.MaxBytesReader(w, r.Body, route.MaxBody)
			return nil
		}
		return c.readBody(w, r, route.MaxBody, c.load.bodyTime)
	}
	if route.UrgentBody != nil && r.ContentLength <= maxUrgentBody && c.move(c.load.triage) &&
		c.readBody(w, r, maxUrgentBody, refusedBodyTime) == nil && route.UrgentBody(r, c.body) && c.move(c.load.urgent) {
		return nil
	}
	return overloaded
}

func tooLarge(limit int64) *refusal {
	return &refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is over this path's limit of %d bytes, and nothing was done: split the call", limit)}
}

// readBody grows the buffer only as bytes arrive, so that announcing a large body costs nothing.
func (c *call) readBody(w http.ResponseWriter, r *http.Request, limit int64, within time.Duration) *refusal {
	if r.ContentLength == 0 {
		return nil
	}
	// net/http lifts the deadline when the body ends.
	limitReadTime(w, within)
	room := limit + 1
	if r.ContentLength > 0 {
		room = r.ContentLength + 1
	}
	body := make([]byte, 0, min(room, maxUrgentBody+1))
	for {
		if len(body) == cap(body) {
			size := min(4*int64(len(body)), room)
			if !c.bodies.take(c.principal, size-c.charged) {
				return overloaded
			}
			c.charged, body = size, append(make([]byte, 0, size), body...)
		}
		n, err := r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case int64(len(body)) > limit:
			return tooLarge(limit)
		case err == io.EOF:
			c.body, r.Body = body, io.NopCloser(bytes.NewReader(body))
			r.ContentLength, r.TransferEncoding = int64(len(body)), nil
			r.Header.Del("Expect")
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return &refusal{http.StatusRequestTimeout, fmt.Sprintf("The body did not arrive within %s", within)}
		case err != nil:
			return &refusal{http.StatusBadRequest, "Cannot read the body: " + err.Error()}
		}
	}
}

func limitReadTime(w http.ResponseWriter, within time.Duration) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(within)) // It fails only on a closed connection.
}
