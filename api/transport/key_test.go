package transport

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The golden key guards nothing; it pins the file format.
func goldenKey(t testing.TB) []byte {
	text, err := os.ReadFile("testdata/version1.key")
	require.NoError(t, err)
	return text
}

func TestKeyFormat(t *testing.T) {
	text := goldenKey(t)
	key, err := parseKey(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
	require.NoError(t, err)
	assert.Equal(t, Master, key.Role())
	again, err := key.Marshal()
	require.NoError(t, err)
	assert.Equal(t, text, again)

	agentText, err := key.ForAgents().Marshal()
	require.NoError(t, err)
	agent, err := parseKey(agentText)
	require.NoError(t, err)
	assert.Equal(t, Agent, agent.Role())
	assert.Equal(t, key.Fingerprint(), agent.Fingerprint())
	assert.Equal(t, 1, bytes.Count(agentText, []byte("BEGIN EC PRIVATE KEY")))
}

func TestBadKeysAreRefused(t *testing.T) {
	text := goldenKey(t)
	for want, bad := range map[string][]byte{
		"not a reeve key": []byte("hunter2"),
		"upgrade reeve":   bytes.Replace(text, []byte("version 1"), []byte("version 2"), 1),
		"damaged":         text[:len(text)-40],
	} {
		_, err := parseKey(bad)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzKey(f *testing.F) {
	f.Add(goldenKey(f))
	f.Fuzz(func(t *testing.T, text []byte) {
		if key, err := parseKey(text); err == nil {
			_, err = key.Marshal()
			require.NoError(t, err)
		}
	})
}
