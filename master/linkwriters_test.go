package master

import (
	"bufio"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
)

func TestAgentsThatDoNotReadHoldUpNoOtherAndLoseNoFrame(t *testing.T) {
	const agents, frames = 100, 20
	var writers linkWriters
	var links []*agentLink
	var readers []*bufio.Reader
	for range agents {
		// A pipe has no buffer, so each write waits for its reader.
		ours, theirs := net.Pipe()
		t.Cleanup(func() { theirs.Close() })
		require.NoError(t, theirs.SetReadDeadline(time.Now().Add(linkWriteTime/2)))
		links, readers = append(links, &agentLink{conn: ours, writers: &writers}), append(readers, bufio.NewReader(theirs))
	}
	for term := range uint64(frames) {
		for _, a := range links {
			a.send(&link.Down{Term: term + 1})
		}
	}
	for i := agents - 1; i >= 0; i-- {
		for term := range uint64(frames) {
			down := &link.Down{}
			require.NoError(t, frame.Read(readers[i], down, link.MaxFrameBytes))
			require.Equal(t, term+1, down.Term)
		}
	}
}
