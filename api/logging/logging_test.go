package logging

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUsersTextStaysOnOneLine(t *testing.T) {
	const name = "a\n[ERROR] forged\x1b[2J\u009b\u202e"
	for _, json := range []bool{false, true} {
		var out strings.Builder
		log, err := New(&out, "agent", "info", json)
		require.NoError(t, err)
		log.Named(name).Info(name, name, name, "list", []string{name})
		assert.Equal(t, 1, strings.Count(out.String(), "\n"))
		assert.NotRegexp(t, "\x1b|\u009b|\u202e", out.String())
		assert.Contains(t, out.String(), "forged")
	}
}

func TestUnknownLevelIsRefused(t *testing.T) {
	_, err := New(nil, "agent", "loud", false)
	assert.ErrorContains(t, err, "use trace")
}
