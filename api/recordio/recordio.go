// Package recordio frames the event streams of the Mesos API. A record is its
// size in decimal bytes, a line feed, and then those bytes.
package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// Append adds a framed record to buf. Some clients need each in an HTTP chunk of its own.
func Append(buf, record []byte) []byte {
	buf = strconv.AppendInt(buf, int64(len(record)), 10)
	return append(append(buf, '\n'), record...)
}

// Reader reads records from a stream.
type Reader struct {
	source *bufio.Reader
	limit  int
	record bytes.Buffer
}

// NewReader returns a Reader that refuses records of more than limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{source: bufio.NewReader(r), limit: limit}
}

// More reports whether the next record has begun to arrive.
func (r *Reader) More() bool { return r.source.Buffered() > 0 }

// Next returns a record, which is valid until the next call. It returns io.EOF
// only at a boundary between records.
func (r *Reader) Next() ([]byte, error) {
	header, err := r.source.ReadSlice('\n')
	switch {
	case errors.Is(err, io.EOF) && len(header) > 0:
		return nil, io.ErrUnexpectedEOF
	case err != nil && !errors.Is(err, bufio.ErrBufferFull):
		return nil, err
	}
	size, parseErr := strconv.ParseUint(string(header[:len(header)-1]), 10, 64)
	if err != nil || parseErr != nil {
		return nil, fmt.Errorf("expected the size of a record, found %.30q", header)
	}
	if size > uint64(r.limit) {
		return nil, fmt.Errorf("a record of %d bytes is over the limit of %d", size, r.limit)
	}
	// Memory follows the bytes that arrive, not the size that was declared.
	r.record.Reset()
	if _, err := io.CopyN(&r.record, r.source, int64(size)); errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	return r.record.Bytes(), nil
}
