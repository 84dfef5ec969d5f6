package raftnode

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func TestEntriesTravelInPiecesAndArriveWhole(t *testing.T) {
	request := &raft.AppendEntriesRequest{Term: 3}
	for i, size := range []int{1, pieceBytes + 1, 0, 3 * pieceBytes, pieceBytes} {
		request.Entries = append(request.Entries, &raft.Log{Index: uint64(i + 1), Data: bytes.Repeat([]byte("abc"), size)[:size]})
	}
	sent := inPieces(request)
	require.Len(t, sent.Entries, 8)
	require.Len(t, request.Entries, 5, "Raft reads how far it got from its own request")
	joinPieces(sent)
	require.Equal(t, request, sent)
}

func TestAHugeEntryIsReadBackWithFewCopies(t *testing.T) {
	const size = 32 << 20
	log, err := openLogFile(t.TempDir(), false)
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, log.StoreLogs([]*raft.Log{{Index: 1, Data: make([]byte, size)}}))

	var before, after runtime.MemStats
	var entry raft.Log
	runtime.ReadMemStats(&before)
	require.NoError(t, log.GetLog(1, &entry))
	runtime.ReadMemStats(&after)
	require.Len(t, entry.Data, size)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4*size))
}
