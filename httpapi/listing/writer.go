package listing

import (
	"io"
	"iter"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/resources"
)

const (
	flushBytes   = 64 << 10
	maxKnownSets = 1024
)

// writer streams JSON. A value's name is empty in a list and at the top.
type writer struct {
	out     io.Writer
	buf     []byte
	follows bool // the next value needs a comma
	err     error
	// These have the JSON of the resources that were written lately, since most tasks and agents are alike.
	sets, reservations, fullReservations knownSets
}

type knownSets map[resources.Set]string

func newWriter(out io.Writer) *writer {
	return &writer{out: out, sets: knownSets{}, reservations: knownSets{}, fullReservations: knownSets{}}
}

// name takes only names that need no escaping.
func (w *writer) name(name string) {
	if w.follows {
		w.buf = append(w.buf, ',')
	}
	if w.follows = true; name != "" {
		w.buf = append(append(append(w.buf, '"'), name...), '"', ':')
	}
}

// key names the next value with a user's text. That value's own name is empty.
func (w *writer) key(key string) {
	w.text("", key)
	w.buf, w.follows = append(w.buf, ':'), false
}

func (w *writer) open(name string, bracket byte) {
	w.name(name)
	w.buf, w.follows = append(w.buf, bracket), false
}

func (w *writer) close(bracket byte) { w.buf, w.follows = append(w.buf, bracket), true }

func (w *writer) raw(name, json string) { w.name(name); w.buf = append(w.buf, json...) }

func (w *writer) text(name, value string) { w.name(name); w.buf = codec.AppendString(w.buf, value) }

func (w *writer) number(name string, value float64) {
	w.name(name)
	w.buf = codec.AppendFloat(w.buf, value)
}

func (w *writer) count(name string, value int) { w.raw(name, strconv.Itoa(value)) }

func (w *writer) flag(name string, value bool) { w.raw(name, strconv.FormatBool(value)) }

func (w *writer) resources(name string, s resources.Set) {
	w.name(name)
	w.remembered(w.sets, s, func() { w.buf = s.AppendJSON(w.buf) })
}

// remembered calls write, or repeats what it wrote for the same set. It must follow other output of its object.
func (w *writer) remembered(known knownSets, s resources.Set, write func()) {
	if text, ok := known[s]; ok {
		w.buf = append(w.buf, text...)
		return
	}
	if len(known) == maxKnownSets {
		clear(known)
	}
	start := len(w.buf)
	write()
	known[s] = string(w.buf[start:])
}

// message leaves a nil message out.
func (w *writer) message(name string, m proto.Message) {
	if m.ProtoReflect().IsValid() {
		w.name(name)
		w.buf = codec.AppendJSON(w.buf, m)
	}
}

func (w *writer) texts(name string, values []string) {
	w.open(name, '[')
	for _, value := range values {
		w.text("", value)
	}
	w.close(']')
}

func messages[M proto.Message](w *writer, name string, all []M) {
	w.open(name, '[')
	for _, m := range all {
		w.message("", m)
	}
	w.close(']')
}

// objects writes a list of objects, and stops early if the reader has gone.
func objects[T any](w *writer, name string, all iter.Seq[T], fields func(T)) {
	w.open(name, '[')
	for element := range all {
		w.open("", '{')
		fields(element)
		if w.close('}'); !w.flush() {
			break
		}
	}
	w.close(']')
}

// flush sends the buffer if it is full, and reports whether to go on.
func (w *writer) flush() bool {
	if len(w.buf) >= flushBytes {
		return w.finish() == nil
	}
	return w.err == nil
}

func (w *writer) finish() error {
	if w.err == nil {
		_, w.err = w.out.Write(w.buf)
	}
	w.buf = w.buf[:0]
	return w.err
}
