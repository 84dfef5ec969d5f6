// Package output prints the client commands' tables and JSON. Users' text stays text in both.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/reeve/reeve/api/safetext"
)

// Table prints rows in aligned columns, indented under a heading.
func Table(out io.Writer, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = safetext.Line(cell)
		}
		fmt.Fprintln(table, "  "+strings.Join(cells, "\t"))
	}
	table.Flush()
}

// Line prints one line.
func Line(out io.Writer, text string) { fmt.Fprintln(out, safetext.Line(text)) }

// JSON prints value indented, escaping also the terminal controls that JSON would let through.
func JSON[T any](out io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, safetext.JSON(string(text)))
	return err
}

// Span words a duration with the precision that a reader cares about.
func Span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < 48*time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}
