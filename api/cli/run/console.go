package run

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/reeve/reeve/api/safetext"
)

// maxHeldLine is how much of an unfinished line is held back before it is printed as it is.
const maxHeldLine = 64 << 10

// console shares the terminal between tasks' output, reeve's own words and the progress bar.
type console struct {
	stdout, stderr io.Writer
	// bar is nil unless several copies run and stderr is a terminal.
	bar *progressbar.ProgressBar
	// redraw ticks while there is a bar.
	redraw <-chan time.Time
	// mutex guards the bar, and orders the writes that it must make way for.
	mutex sync.Mutex
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (c *console) showProgress(total int) {
	if isTerminal(c.stderr) {
		c.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(c.stderr), progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish())
		c.redraw = time.Tick(100 * time.Millisecond)
	}
}

// The bar is an ornament, so failures to draw it are ignored.
func (c *console) progress(l *ledger) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.bar.Describe(fmt.Sprintf("%d running, %d failed", len(l.live), l.failed))
	_ = c.bar.Set(l.finished + l.failed)
}

// write puts data on one of the two streams in one piece.
func (c *console) write(stream io.Writer, data []byte) error {
	// A slow reader of stdout must not hold up reeve's own words.
	if c.bar != nil && isTerminal(stream) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		_ = c.bar.Clear()
	}
	_, err := stream.Write(data)
	return err
}

// say prints one line of reeve's own.
func (c *console) say(format string, args ...any) {
	_ = c.write(c.stderr, []byte("reeve: "+safetext.Line(fmt.Sprintf(format, args...))+"\n"))
}

// close wipes the progress bar.
func (c *console) close() { _ = c.write(c.stderr, nil) }

// taskWriter carries one stream of one task to the console.
type taskWriter struct {
	console *console
	stream  io.Writer
	// byLine keeps lines whole, when several tasks share the stream. Each then starts with tag.
	byLine bool
	tag    string

	held    []byte
	midLine bool
	used    bool
	// failure is the stream's, as opposed to the cluster's.
	failure error
}

func (w *taskWriter) Write(data []byte) (int, error) {
	w.used = w.used || len(data) > 0
	if !w.byLine {
		w.failure = w.console.write(w.stream, data)
		return len(data), w.failure
	}
	w.held = append(w.held, data...)
	ready := bytes.LastIndexByte(w.held, '\n') + 1
	if len(w.held)-ready > maxHeldLine {
		ready = len(w.held)
	}
	var out []byte
	for line := range bytes.Lines(w.held[:ready]) {
		if !w.midLine {
			out = append(out, w.tag...)
		}
		out, w.midLine = append(out, line...), line[len(line)-1] != '\n'
	}
	w.held = append(w.held[:0], w.held[ready:]...)
	if len(out) > 0 {
		w.failure = w.console.write(w.stream, out)
	}
	return len(data), w.failure
}

// finish ends a last line that has no newline, so that another task's does not join it.
func (w *taskWriter) finish() {
	if w.failure == nil && (len(w.held) > 0 || w.midLine) {
		_, _ = w.Write([]byte("\n")) // It records its failure.
	}
}
