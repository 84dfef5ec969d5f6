package masterapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/recordio"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/leader"
)

const (
	// forwardedHeader marks a call from a follower, which is not forwarded again.
	forwardedHeader = "Reeve-Forwarded"
	// timeLeftHeader gives the leader what is left of a wait that began at a follower.
	timeLeftHeader = "Reeve-Time-Left"
	// hangUpPath is where a follower reports that a scheduler closed its stream.
	// Without that word, the leader takes the end of the stream for the loss of the follower.
	hangUpPath        = "/internal/v1/hang-up"
	timedOutParameter = "may-have-timed-out"
	hangUpTime        = 10 * time.Second
)

// The headers that mean something to the leader, and to the client.
var (
	requestHeaders = []string{"Content-Type", "Accept", "Accept-Encoding", streamIDHeader, "Message-Accept", "Message-Content-Type"}
	hopHeaders     = map[string]bool{"Connection": true, "Date": true, recordsHeader: true}
)

func forwarded(r *http.Request) bool { return r.Header.Get(forwardedHeader) != "" }

type deadlineKey struct{}

// withDeadline notes when a call's wait ends. Unlike a context's deadline, it cancels nothing.
func withDeadline(r *http.Request, deadline time.Time) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), deadlineKey{}, deadline))
}

// forward relays a call to the leader, and its answer back. It returns an error only if it has written nothing.
func (s *server) forward(w http.ResponseWriter, r *http.Request, remote *master.Remote) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(remote.Leading, cancel)()
	network := s.router.Network()
	request, err := http.NewRequestWithContext(ctx, r.Method, network.URL(remote.Address, r.URL.RequestURI()), bytes.NewReader(guard.Body(r)))
	if err != nil {
		return err
	}
	for _, name := range requestHeaders {
		if values := r.Header.Values(name); len(values) > 0 {
			request.Header[name] = values
		}
	}
	request.Header.Set(forwardedHeader, "1")
	if deadline, ok := ctx.Value(deadlineKey{}).(time.Time); ok {
		request.Header.Set(timeLeftHeader, time.Until(deadline).String())
	}

	response, err := network.Client(transport.Master).Do(request)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return fmt.Errorf("%w at %s: %w", errNotDelivered, remote.Address, failure.Err)
	}
	if err != nil {
		return master.ErrLeadershipLost
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusMisdirectedRequest {
		return errNotDelivered
	}
	streaming := response.Header.Get(recordsHeader) != ""
	if streaming && !guard.Streaming(w, r) {
		return nil
	}
	for name, values := range response.Header {
		if !hopHeaders[name] {
			w.Header()[name] = values
		}
	}
	if streaming {
		s.relayRecords(w, r, response, remote)
		return nil
	}
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(w, response.Body); err != nil {
		// The client must not take half an answer for the whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// relayRecords keeps each event in a chunk of its own.
func (s *server) relayRecords(w http.ResponseWriter, r *http.Request, response *http.Response, remote *master.Remote) {
	opened := opening{guard.Arrived(r), time.Now()}
	in, out := recordio.NewReader(response.Body, maxRecordBytes), newRecordWriter(w, r)
	var writeErr error
	for writeErr == nil {
		record, err := in.Next()
		if err != nil {
			break
		}
		writeErr = out.write(record, sequel(in.More()))
	}
	id, ending := response.Header.Get(streamIDHeader), s.ending(r, opened, writeErr)
	switch {
	case id == "":
	case ending == master.HungUp:
		s.reportHangUp(hangUpPath, id, remote)
	case ending == master.MayHaveTimedOut:
		s.reportHangUp(hangUpPath+"?"+timedOutParameter, id, remote)
	}
}

// maxRecordBytes leaves room for the operator API's first event, which has the whole state.
const maxRecordBytes = 15 * link.MaxFrameBytes

// reportHangUp may fail. The scheduler then has longer to return than it asked for.
func (s *server) reportHangUp(path, streamID string, remote *master.Remote) {
	ctx, cancel := context.WithTimeout(remote.Leading, hangUpTime)
	defer cancel()
	network := s.router.Network()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, network.URL(remote.Address, path), strings.NewReader(streamID))
	if err != nil {
		return
	}
	if response, err := network.Client(transport.Master).Do(request); err == nil {
		response.Body.Close()
	}
}

func hangUp(_ http.ResponseWriter, r *http.Request, term *master.Term) error {
	return term.Do(func(l *leader.Leader) { l.HungUp(string(guard.Body(r)), r.URL.Query().Has(timedOutParameter)) })
}
