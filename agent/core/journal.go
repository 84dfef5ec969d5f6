package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/reeve/reeve/api/link"
)

// The journal's keys. Their order is the order that recovery needs.
const (
	metaKey        = "0"
	appPrefix      = "1"
	unitPrefix     = "2"
	progressSuffix = "+"
	volumePrefix   = "3"
	uploadPrefix   = "4"
)

func recordKey(prefix string, key link.UnitKey) string {
	return fmt.Sprintf("%s%016x%016x", prefix, key.Epoch, key.Seq)
}

type message interface{ MarshalVT() ([]byte, error) }

// writeNumber counts journal writes. Zero is durable from the start.
type writeNumber uint64

// journalState gathers changes while the write before them is in progress.
type journalState struct {
	// dirty holds nil for a deletion. Messages are encoded when they are written.
	dirty map[string]message
	// urgent means that something waits for the dirty records. Otherwise they
	// ride with the next write that is, or go with the next heartbeat.
	urgent           bool
	issued, durable  writeNumber
	waiting, writing []func()
}

// save changes a record, without hurry: a crash may lose the change.
func (c *Core) save(key string, m message) { c.journal.dirty[key] = m }

// sync asks that all changes so far be written, and returns the write that will hold them.
func (c *Core) sync() writeNumber {
	c.journal.urgent = true
	return c.journal.issued + 1
}

// whenDurable runs then once all changes so far are written.
func (c *Core) whenDurable(then func()) {
	c.sync()
	c.journal.waiting = append(c.journal.waiting, then)
}

func (c *Core) durable(write writeNumber) bool { return write <= c.journal.durable }

// note saves a unit's progress without hurry.
func (c *Core) note(u *unit) { c.save(u.recordKey+progressSuffix, u.progress) }

// commit saves a unit's progress, and holds the unit still until that is durable.
func (c *Core) commit(u *unit) {
	c.note(u)
	if write := c.sync(); u.barrier != write {
		u.barrier = write
		c.whenDurable(func() { c.touch(u) })
	}
}

func (c *Core) write() {
	j := &c.journal
	if !j.urgent || j.issued != j.durable {
		return
	}
	records := make([]Record, 0, len(j.dirty))
	for _, key := range slices.Sorted(maps.Keys(j.dirty)) {
		record := Record{Key: key}
		if m := j.dirty[key]; m != nil {
			// Encoding fails only for a missing required field, which decoding has ruled out.
			value, _ := m.MarshalVT()
			if record.Value = value; value == nil {
				record.Value = []byte{}
			}
		}
		records = append(records, record)
	}
	j.dirty, j.urgent = map[string]message{}, false
	j.waiting, j.writing = nil, j.waiting
	j.issued++
	c.emit(Write{records})
}

func (Written) applyTo(c *Core) {
	j := &c.journal
	j.durable = j.issued
	done := j.writing
	j.writing = nil
	for _, then := range done {
		then()
	}
}
