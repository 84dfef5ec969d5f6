// Package safetext keeps users' text from acting on a terminal or forging a log line.
package safetext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line escapes line breaks, tabs, terminal controls, direction overrides and invalid UTF-8 as Go would
// ("\n", "\x1b"). Use it for a name, an ID or a message that is printed within one line.
func Line(text string) string { return escape(text, "") }

// Block is Line for text of several lines: it keeps newlines and tabs.
func Block(text string) string { return escape(text, "\n\t") }

// JSON takes encoded JSON, and escapes the terminal controls that the encoding lets through. Its meaning stays the same.
func JSON(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

func escape(text, keep string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		invalid := r == utf8.RuneError && size == 1
		if invalid || (acts(r) && !strings.ContainsRune(keep, r)) {
			quoted := strconv.Quote(text[i : i+size])
			out.WriteString(text[copied:i])
			out.WriteString(quoted[1 : len(quoted)-1])
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

func acts(r rune) bool {
	return unicode.IsControl(r) || (r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}
