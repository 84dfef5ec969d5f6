// Package logwire has what agents, masters and clients share about tasks' output.
package logwire

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/reeve/reeve/api/frame"
)

const (
	// ReadPath is where any master serves a task's log.
	ReadPath = "/logs"
	// UploadPath takes frames of Part from an agent, and answers with a Receipt.
	UploadPath = "/internal/v1/logs/upload"
	// RunsPath answers another master with the Runs that this one stores for an ID.
	RunsPath = "/internal/v1/logs/runs"
	// ChunkPath answers another master's ChunkQuery with a Piece.
	ChunkPath = "/internal/v1/logs/chunk"
	// OutputPath is where an agent answers a master with a Piece.
	OutputPath = "/internal/v1/output"

	// TokenHeader carries the upload token.
	TokenHeader = "Reeve-Upload-Token"
	// RunHeader names the run that a log is read from, so that a reader resumes in the same one.
	RunHeader = "Reeve-Log-Run"
	// OffsetHeader gives the offset of the first byte that is sent.
	OffsetHeader = "Reeve-Log-Offset"
	// EventsType is the media type of a log as frames of Event.
	EventsType = "application/vnd.reeve.log.v1"

	// MaxChunkBytes bounds a chunk's length.
	MaxChunkBytes = 1 << 20
	// MaxUploadBytes bounds an upload's body.
	MaxUploadBytes = 8 << 20
	// MaxUploadParts bounds the parts of an upload.
	MaxUploadParts = 1024

	// minCompressedBytes is the size below which zstd's framing outweighs what it saves.
	minCompressedBytes = 128
)

// Streams lists a run's streams.
var Streams = [...]Stream{Stream_STDOUT, Stream_STDERR}

// Name gives "stdout" or "stderr".
func (s Stream) Name() string { return strings.ToLower(s.String()) }

// ParseStream reverses Name. The empty name is stdout.
func ParseStream(name string) (Stream, error) {
	switch name {
	case "", "stdout":
		return Stream_STDOUT, nil
	case "stderr":
		return Stream_STDERR, nil
	}
	return 0, fmt.Errorf("stream must be stdout or stderr, not %q", name)
}

// StreamSize gives the size that a stream is known to have reached.
func (r *Run) StreamSize(s Stream) uint64 {
	if s == Stream_STDERR {
		return r.GetStderrSize()
	}
	return r.GetStdoutSize()
}

// Name tells a run from every other in the cluster.
func (r *Run) Name() string { return r.GetKey().Value().String() + "@" + r.GetAgent() }

// Supersedes reports whether r is a later word on the same run than other, which may be nil.
func (r *Run) Supersedes(other *Run) bool {
	if r.GetEnded() != other.GetEnded() {
		return r.GetEnded()
	}
	return r.GetUnixNanos() >= other.GetUnixNanos()
}

// WriteText writes an event as a reader sees it: a line for what is missing, then the output.
func (e *Event) WriteText(w io.Writer) error {
	if e.Lost > 0 {
		if _, err := fmt.Fprintf(w, "\n[reeve: output is missing here, up to byte %d]\n", e.GetNext()-uint64(len(e.Data))); err != nil {
			return err
		}
	}
	if len(e.Data) == 0 {
		return nil
	}
	_, err := w.Write(e.Data)
	return err
}

// WriteAnswer sends a message as the whole of a response.
func WriteAnswer(w http.ResponseWriter, answer frame.Message) {
	body := make([]byte, answer.SizeVT())
	if _, err := answer.MarshalToSizedBufferVT(body); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body)
}

// The codecs are made on first use, to keep an idle process small. Their options are constant and valid.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2),
			zstd.WithWindowSize(MaxChunkBytes), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxChunkBytes))
		return d
	})
)

// NewChunk holds data, of at most MaxChunkBytes, as it is.
func NewChunk(s Stream, offset uint64, data []byte) *Chunk {
	return &Chunk{Stream: s, Offset: offset, Length: uint32(len(data)), Data: data}
}

// Compress shrinks the chunk's data, if that pays.
func (c *Chunk) Compress() {
	if c.Compressed || len(c.Data) < minCompressedBytes {
		return
	}
	if packed := encoder().EncodeAll(c.Data, make([]byte, 0, len(c.Data)/4)); len(packed) < len(c.Data) {
		c.Data, c.Compressed = packed, true
	}
}

// End gives the offset after the chunk's last byte.
func (c *Chunk) End() uint64 { return c.GetOffset() + uint64(c.GetLength()) }

// Bytes gives the output that the chunk holds.
func (c *Chunk) Bytes() ([]byte, error) {
	data := c.GetData()
	if c.GetCompressed() {
		var err error
		if data, err = decoder().DecodeAll(data, nil); err != nil {
			return nil, fmt.Errorf("the chunk at offset %d is damaged: %w", c.Offset, err)
		}
	}
	if len(data) != int(c.GetLength()) {
		return nil, fmt.Errorf("the chunk at offset %d is damaged: it has %d bytes, not %d", c.Offset, len(data), c.Length)
	}
	return data, nil
}
