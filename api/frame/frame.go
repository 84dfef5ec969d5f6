// Package frame reads and writes streams of length-prefixed protobuf messages.
// A frame is the message's size as a varint, then the message.
package frame

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Message is a generated message.
type Message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Append adds the frame of m to buf.
func Append(buf []byte, m Message) ([]byte, error) {
	size := m.SizeVT()
	buf = slices.Grow(binary.AppendUvarint(buf, uint64(size)), size)
	end := len(buf) + size
	_, err := m.MarshalToSizedBufferVT(buf[len(buf):end])
	return buf[:end], err
}

// Read fills m from the next frame, which may hold at most limit bytes. It
// returns io.EOF only at a boundary between frames.
func Read(r *bufio.Reader, m Message, limit int) error {
	declared, err := binary.ReadUvarint(r)
	if err != nil {
		return err
	}
	if declared > uint64(limit) {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", declared, limit)
	}
	body, err := take(r, int(declared))
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	return m.UnmarshalVT(body)
}

// take returns the next size bytes, which are valid until the next read.
func take(r *bufio.Reader, size int) ([]byte, error) {
	if size > r.Size() {
		// Memory follows the bytes that arrive, not the size that was declared.
		var body bytes.Buffer
		_, err := io.CopyN(&body, r, int64(size))
		return body.Bytes(), err
	}
	body, err := r.Peek(size)
	if err != nil {
		return nil, err
	}
	_, err = r.Discard(size)
	return body, err
}
