package core

import (
	"time"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

// logsLostFor is how long heartbeats tell of a lost log. It outlasts an election.
const logsLostFor = time.Minute

// UploadPrefix starts the keys of an app's waiting uploads. Only the journal
// holds their records; the core keeps their keys, to count and delete them.
func UploadPrefix(app string) string { return uploadPrefix + app + "/" }

func (c *Core) addUpload(u *unit) {
	a := u.app
	if a.record.HardStopped {
		return
	}
	a.uploads.add(u.Key)
	c.save(recordKey(UploadPrefix(a.id), u.Key), &logwire.Job{App: a.id, Key: u.Unit.Key, Id: u.Name(), EndedUnixNanos: c.now.Wall.UnixNano()})
	first := a.uploads.count == 1
	c.whenDurable(func() {
		if c.apps[a.id] == a && a.uploads.count > 0 {
			c.emit(Upload{a.id, a.record.Finished})
			c.session.beatNow = c.session.beatNow || (first && !a.hasToken)
		}
	})
}

func (c *Core) dropUpload(a *app, key link.UnitKey) {
	a.uploads.remove(key)
	c.save(recordKey(UploadPrefix(a.id), key), nil)
}

func (c *Core) dropUploads(a *app) {
	for key := range a.uploads.all() {
		c.dropUpload(a, key)
	}
	a.spilling = false
	c.emit(DropApp{a.id})
}

func (e Uploaded) applyTo(c *Core) {
	if a := c.apps[e.App]; a != nil && !a.record.HardStopped {
		for _, key := range e.Keys {
			c.dropUpload(a, key)
		}
		if e.Lost {
			c.logsLostUntil[a.id] = c.now.Uptime + logsLostFor
		}
		c.forgetIfEmpty(a)
	}
	c.whenDurable(func() { c.emit(Answer{Call: e.ID}) })
}

func (e Spilling) applyTo(c *Core) {
	if a := c.apps[e.App]; a != nil && !a.record.HardStopped {
		a.spilling = e.Now
		c.session.beatNow = c.session.beatNow || (e.Now && !a.hasToken)
	}
}
