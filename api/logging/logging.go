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
	if !json {
		out = lineWriter{out}
	}
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: parsed, Output: out, JSONFormat: json}), nil
}

// lineWriter relies on hclog handing over each record in one Write.
type lineWriter struct{ out io.Writer }

func (w lineWriter) Write(record []byte) (int, error) {
	_, err := io.WriteString(w.out, safetext.Line(strings.TrimRight(string(record), "\n "))+"\n")
	return len(record), err
}
