// Package logging builds the daemons' logger.
package logging

import (
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/api/safetext"
)

// New returns a logger that writes exactly one line per record, whatever text its messages and values hold.
func New(out io.Writer, name, level string, json bool) (hclog.Logger, error) {
	parsed := hclog.LevelFromString(level)
	if parsed == hclog.NoLevel {
		return nil, fmt.Errorf("%q is not a log level; use trace, debug, info, warn, error or off", level)
	}
	lines := lineWriter{out, safetext.Line}
	if json {
		lines.escape = safetext.JSON
	}
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: parsed, Output: lines, JSONFormat: json}), nil
}

// lineWriter relies on hclog handing over each record in one Write.
type lineWriter struct {
	out    io.Writer
	escape func(string) string
}

func (w lineWriter) Write(record []byte) (int, error) {
	_, err := io.WriteString(w.out, w.escape(strings.TrimRight(string(record), "\n "))+"\n")
	return len(record), err
}
