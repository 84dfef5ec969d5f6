package safetext

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		`plain "<b>" \ naïve 日本語`: `plain "<b>" \ naïve 日本語`,
		"a\nb\r\tc":               `a\nb\r\tc`,
		"\x1b[2Jx\u009b":          `\x1b[2Jx\u009b`,
		"bad\xff":                 `bad\xff`,
		"a\u202eb\u2028":          `a\u202eb\u2028`,
	} {
		assert.Equal(t, want, Line(text))
	}
}

func TestBlockKeepsLayout(t *testing.T) {
	assert.Equal(t, "a\n\tb\\r\\x1b", Block("a\n\tb\r\x1b"))
}
