package masterapi

import (
	"errors"
	"net/http"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/recordio"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/master"
)

const (
	// recordsHeader tells a follower that the answer is a lasting stream of records.
	recordsHeader = "Reeve-Records"
	// evictionTime is how long a subscriber may take over one record.
	evictionTime = 30 * time.Second
	// keptBufferBytes is the largest buffer that a stream holds on to.
	keptBufferBytes = 64 << 10
)

// recordWriter writes RecordIO with one HTTP chunk for each record, which some clients rely on.
type recordWriter struct {
	w               http.ResponseWriter
	r               *http.Request
	control         *http.ResponseController
	codec           codec.Codec
	message, framed []byte
}

func newRecordWriter(w http.ResponseWriter, r *http.Request) *recordWriter {
	return &recordWriter{w: w, r: r, control: http.NewResponseController(w)}
}

// startRecords begins a stream of messages. The caller has called guard.Streaming.
func startRecords(w http.ResponseWriter, r *http.Request, out codec.Codec) *recordWriter {
	w.Header().Set("Content-Type", out.ContentType())
	if forwarded(r) {
		w.Header().Set(recordsHeader, "1")
	}
	records := newRecordWriter(w, r)
	records.codec = out
	return records
}

// sequel says whether another record follows at once. If so, the two share a system call, though not a chunk.
type sequel bool

const alone sequel = false

func (rw *recordWriter) send(m proto.Message, more sequel) (err error) {
	if rw.message, err = rw.codec.Append(rw.message[:0], m); err != nil {
		return err
	}
	return rw.write(rw.message, more)
}

func (rw *recordWriter) write(record []byte, more sequel) error {
	if more && len(record) < keptBufferBytes {
		return transport.Gather(rw.r, func() error { return rw.write(record, alone) })
	}
	framed := recordio.Append(rw.framed[:0], record)
	if rw.framed = framed; cap(framed) > keptBufferBytes {
		rw.message, rw.framed = nil, nil
	}
	// A large record gets a second more for each megabyte.
	if err := rw.control.SetWriteDeadline(time.Now().Add(evictionTime + time.Duration(len(framed))*time.Microsecond)); err != nil {
		return err
	}
	if _, err := rw.w.Write(framed); err != nil {
		return err
	}
	return rw.control.Flush()
}

// slowAnswer is the shortest timeout that a client is likely to have.
const slowAnswer = time.Second

// opening is when a SUBSCRIBE arrived and, unless zero, when it was answered.
type opening struct{ asked, answered time.Time }

// timedOut reports whether a scheduler that closes its stream now may have given up waiting for it.
func (o opening) timedOut(now time.Time) bool {
	waited := o.answered.Sub(o.asked)
	return o.answered.IsZero() || waited >= slowAnswer && now.Sub(o.answered) < waited
}

// ending says why a stream ended, given the error of its last write.
func (s *server) ending(r *http.Request, opened opening, writeErr error) master.Ending {
	switch {
	case errors.Is(writeErr, os.ErrDeadlineExceeded):
		return master.Unread
	case forwarded(r) || s.Master.Running().Err() != nil:
		return master.Broke
	case r.Context().Err() != nil && opened.timedOut(time.Now()):
		return master.MayHaveTimedOut
	case r.Context().Err() != nil:
		// net/http also ends the context when a write fails.
		return master.HungUp
	}
	return master.Broke
}
