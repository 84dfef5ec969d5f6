package logservice

import (
	"bytes"
	"context"

	"github.com/reeve/reeve/api/logwire"
)

const sentTailBytes = 1024

// sentTail is the last bytes before a follower's offset. A task that opens its sandbox's
// stdout with > empties its log and may write past that offset at once, so sizes do not show it.
type sentTail []byte

func (t sentTail) after(event *logwire.Event) sentTail {
	if event.Lost > 0 {
		t = nil
	}
	t = append(t, event.Data[max(len(event.Data)-sentTailBytes, 0):]...)
	return t[max(len(t)-sentTailBytes, 0):]
}

// sentBefore gives the tail of a follower that starts at offset, or nil if it cannot be read.
func (l *Log) sentBefore(ctx context.Context, offset uint64) sentTail {
	length := min(offset, sentTailBytes)
	if data, _ := l.peek(ctx, offset-length, offset); uint64(len(data)) == length {
		return bytes.Clone(data)
	}
	return nil
}

// rewritten reports whether the stream no longer has sent before offset, so that next does not continue it.
func (l *Log) rewritten(ctx context.Context, offset uint64, sent sentTail, next *logwire.Piece) bool {
	data, shrunk := l.peek(ctx, offset-uint64(len(sent)), offset)
	// Without a chunk, the size may only stand in for an agent that has no output.
	return shrunk && next.Chunk != nil || !bytes.HasPrefix(sent, data)
}

// peek gives as much of the start of [from, to) as one read finds, and whether the stream
// ends before to. A failure is left for the follower's own read to meet.
func (l *Log) peek(ctx context.Context, from, to uint64) (data []byte, shrunk bool) {
	if from == to {
		return nil, false
	}
	piece, err := l.piece(ctx, from, 0)
	if err != nil {
		return nil, false
	}
	if event, _, err := cut(piece, from, to); err == nil && event.Lost == 0 {
		data = event.Data
	}
	return data, piece.Size < to
}
