package logservice

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/logstore"
)

// newService has a cluster that remembers no task, so that only the store answers.
func newService(t *testing.T) *Service {
	store, err := logstore.Open(logstore.Config{Location: t.TempDir(), MaxAge: time.Hour, MaxBytes: 1 << 30})
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return New(store, Cluster{State: fsm.New, Peek: func(look func(*fsm.State)) { look(fsm.New()) }, OtherMasters: func() []string { return nil }})
}

func storedRun(app, id string, seq, size uint64) *logwire.Run {
	return &logwire.Run{App: app, Id: id, Principal: "owner of " + app, Agent: "A", Key: &link.Key{Epoch: 1, Seq: seq}, Ended: true, StdoutSize: size}
}

// missing stands for each byte of a gap.
const missing = "?"

func readLog(t require.TestingT, top *testing.T, s *Service, query Query) string {
	log, err := s.Open(top.Context(), access.Local(), query)
	require.NoError(t, err)
	var text strings.Builder
	ended := false
	require.NoError(t, log.Send(top.Context(), func(event *logwire.Event) error {
		text.WriteString(strings.Repeat(missing, int(event.Lost)) + string(event.Data))
		ended = event.End
		return nil
	}))
	require.True(t, ended)
	return text.String()
}

func TestOffsetsAndTailsAreExactHoweverTheLogIsCut(t *testing.T) {
	s, seq := newService(t), uint64(0)
	rapid.Check(t, func(r *rapid.T) {
		seq++
		part := &logwire.Part{}
		var whole string
		for _, text := range rapid.SliceOfN(rapid.StringMatching(`[ab\n]{1,6}`), 0, 6).Draw(r, "chunks") {
			if rapid.IntRange(0, 5).Draw(r, "lost") == 0 {
				text = strings.Repeat(missing, len(text))
			} else {
				part.Chunks = append(part.Chunks, logwire.NewChunk(logwire.Stream_STDOUT, uint64(len(whole)), []byte(text)))
			}
			whole += text
		}
		part.Run = storedRun("F", fmt.Sprint(seq), seq, uint64(len(whole)))
		require.NoError(r, s.store.Put(t.Context(), []*logwire.Part{part}))
		query := Query{Task: part.Run.Id, Follow: rapid.Bool().Draw(r, "follow"), Offset: rapid.Uint64Range(0, 40).Draw(r, "offset")}
		require.Equal(r, whole[min(int(query.Offset), len(whole)):], readLog(r, t, s, query))

		count := rapid.Uint64Range(0, 8).Draw(r, "tail")
		lines := strings.SplitAfter(whole, "\n")
		if lines[len(lines)-1] == "" {
			lines = lines[:len(lines)-1]
		}
		want := strings.Join(lines[max(len(lines)-int(count), 0):], "")
		want = want[max(strings.LastIndex(want, missing), 0):]
		query.Offset, query.Tail = 0, &count
		require.Equal(r, want, readLog(r, t, s, query))
	})
}

func TestAChunkFromBeforeATruncationIsNotServed(t *testing.T) {
	s := newService(t)
	stale := logwire.NewChunk(logwire.Stream_STDOUT, 0, []byte("what the task wrote first"))
	require.NoError(t, s.store.Put(t.Context(), []*logwire.Part{{Run: storedRun("F", "web", 1, 4), Chunks: []*logwire.Chunk{stale}}}))
	require.Equal(t, strings.Repeat(missing, 4), readLog(t, t, s, Query{Task: "web"}))
}

func TestACallerSeesOnlyItsOwnFrameworks(t *testing.T) {
	s := newService(t)
	require.NoError(t, s.store.Put(t.Context(), []*logwire.Part{{Run: storedRun("F", "web", 1, 0)}, {Run: storedRun("G", "web", 2, 0)}}))
	ownerOfF := access.Principal{Name: "owner of F"}

	_, err := s.Open(t.Context(), access.Local(), Query{Task: "web"})
	require.ErrorIs(t, err, ErrAmbiguous)
	require.ErrorContains(t, err, "--framework")
	log, err := s.Open(t.Context(), ownerOfF, Query{Task: "web"})
	require.NoError(t, err)
	require.Equal(t, "1-1@A", log.Run())
	for _, query := range []Query{{Task: "web", Framework: "G"}, {Task: "web", Run: "1-2@A"}} {
		_, err = s.Open(t.Context(), ownerOfF, query)
		require.ErrorIs(t, err, ErrForbidden)
	}
	_, err = s.Open(t.Context(), ownerOfF, Query{Task: "web", Framework: "F", Run: "1-2@A"})
	require.ErrorIs(t, err, ErrNotFound)
	_, err = s.Open(t.Context(), ownerOfF, Query{Task: "../x"})
	require.ErrorIs(t, err, ErrInvalid)
}

func FuzzReadParts(f *testing.F) {
	chunk := logwire.NewChunk(logwire.Stream_STDOUT, 0, bytes.Repeat([]byte("line\n"), 100))
	chunk.Compress()
	body, err := frame.Append(nil, &logwire.Part{Run: storedRun("F", "web", 1, 500), Chunks: []*logwire.Chunk{chunk}})
	require.NoError(f, err)
	f.Add(body)
	f.Add([]byte{0})
	f.Fuzz(func(t *testing.T, body []byte) {
		parts, _ := readParts(bytes.NewReader(body))
		for _, part := range parts {
			for _, chunk := range part.Chunks {
				piece := &logwire.Piece{Chunk: chunk, Size: part.Run.StreamSize(chunk.Stream)}
				if event, next, err := cut(piece, 0, piece.Size); err == nil {
					require.Equal(t, next, event.Lost+uint64(len(event.Data)))
				}
			}
		}
	})
}
