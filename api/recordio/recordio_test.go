package recordio

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestRecordsSurviveAnyChunking(t *testing.T) {
	records := []string{"one", "", "a\nb", "é", strings.Repeat("x", 10000)}
	var stream []byte
	for _, record := range records {
		stream = Append(stream, []byte(record))
	}
	require.Equal(t, "3\none0\n3\na\nb2\né10000\nx", string(stream[:23]))
	r := NewReader(iotest.OneByteReader(bytes.NewReader(stream)), 10000)
	for _, want := range records {
		got, err := r.Next()
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
	_, err := r.Next()
	require.Equal(t, io.EOF, err)
}

func TestBadStreams(t *testing.T) {
	for stream, want := range map[string]string{
		"5":                      "unexpected EOF",
		"5\nabc":                 "unexpected EOF",
		"11\n":                   "over the limit of 10",
		"-1\n":                   "expected the size",
		"\n":                     "expected the size",
		"99999999999999999999\n": "expected the size",
		strings.Repeat("0", 1e4): "expected the size",
	} {
		_, err := NewReader(strings.NewReader(stream), 10).Next()
		require.ErrorContains(t, err, want, "%.30q", stream)
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("3\none0\n12\nabc"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := NewReader(bytes.NewReader(stream), 64)
		for {
			record, err := r.Next()
			if err != nil {
				return
			}
			require.LessOrEqual(t, len(record), 64)
			require.True(t, bytes.Contains(stream, Append(nil, record)))
		}
	})
}
