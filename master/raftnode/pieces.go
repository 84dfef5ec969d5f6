package raftnode

import (
	"slices"

	"github.com/hashicorp/raft"
)

// pieceBytes is the most that Raft's msgpack decoder reads in one go. It copies
// all that it has for each further piece: 2 GB for an entry of 32 MB.
const pieceBytes = 256 << 10

// inPieces returns a request in which each large entry is a run of small ones with its index.
func inPieces(request *raft.AppendEntriesRequest) *raft.AppendEntriesRequest {
	if !slices.ContainsFunc(request.Entries, func(entry *raft.Log) bool { return len(entry.Data) > pieceBytes }) {
		return request
	}
	cut := *request
	cut.Entries = nil
	for _, entry := range request.Entries {
		if len(entry.Data) == 0 {
			cut.Entries = append(cut.Entries, entry)
		}
		for data := range slices.Chunk(entry.Data, pieceBytes) {
			piece := *entry
			piece.Data, cut.Entries = data, append(cut.Entries, &piece)
		}
	}
	return &cut
}

// joinPieces undoes inPieces.
func joinPieces(request *raft.AppendEntriesRequest) {
	rest := request.Entries
	request.Entries = rest[:0]
	for len(rest) > 0 {
		entry := rest[0]
		var pieces [][]byte
		for ; len(rest) > 0 && rest[0].Index == entry.Index; rest = rest[1:] {
			pieces = append(pieces, rest[0].Data)
		}
		if len(pieces) > 1 {
			entry.Data = slices.Concat(pieces...)
		}
		request.Entries = append(request.Entries, entry)
	}
}
