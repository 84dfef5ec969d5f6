package core

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos"
)

// Recover builds the core from the journal's records, which come in key order
// and need stay valid only while they are visited. Before the first Flush the
// caller hands in, as Started and Exited events, all that the keeper knows.
func Recover(config Config, now Instant, records iter.Seq2[string, []byte]) (*Core, error) {
	c := &Core{
		config:        config,
		now:           now,
		meta:          &recordpb.Meta{},
		apps:          map[string]*app{},
		units:         map[link.UnitKey]*unit{},
		volumes:       map[link.UnitKey]*link.DestroyVolume{},
		journal:       journalState{dirty: map[string]message{}},
		logsLostUntil: map[string]time.Duration{},
		alarms:        btree.NewBTreeGOptions(alarmsBefore, btree.Options{NoLocks: true}),
		unsettled:     map[link.UnitKey]*unit{},
	}
	loader := loader{core: c}
	for key, value := range records {
		if err := loader.load(key, value); err != nil {
			return nil, fmt.Errorf("record %q: %w", key, err)
		}
	}
	if c.meta.AgentId == "" {
		c.meta.AgentId, c.meta.Retires = config.NewID, config.Retires
	}
	c.config.Info = proto.CloneOf(config.Info)
	c.config.Info.Id = &mesos.AgentID{Value: &c.meta.AgentId}
	c.session = session{watermark: c.meta.Watermark.Value(), lastHeard: now.Uptime}

	rebooted := c.meta.BootId != config.BootID
	if rebooted {
		c.meta.BootId = config.BootID
		c.save(metaKey, c.meta)
		c.session.barrier = c.sync()
	}
	for _, stored := range loader.units {
		c.resume(c.addUnit(stored.app, stored.info, stored.progress), rebooted)
	}
	for _, volume := range inKeyOrder(c.volumes) {
		c.emit(DestroyVolume{volume})
	}
	for _, a := range c.appsInOrder() {
		if a.uploads.count > 0 {
			c.emit(Upload{a.id, a.record.Finished})
		}
	}
	return c, nil
}

func (c *Core) resume(u *unit, rebooted bool) {
	p := u.progress
	u.relist(func() { u.listed = true })
	c.touch(u)
	if u.outbox.durable = u.latest().GetNumber(); u.outbox.durable > p.Committed {
		c.queueUpdates(u)
	}
	if p.Ended {
		u.phase = ended
		return
	}
	if u.Kind == CustomExecutor && p.Started {
		u.container.subscribeBy, u.container.resumed = c.now.Uptime+c.config.ReregistrationTimeout, true
	}
	if u.Kind == CustomTask && p.Started {
		u.delivery = delivered
	}
	if rebooted {
		c.markRebooted(u)
	}
	if u.root == nil && p.Stop == nil {
		p.Stop = &recordpb.Stop{Cause: recordpb.Stop_EXECUTOR_ENDED}
	}
}

// markRebooted ends a unit of an earlier boot. Whether it ran cannot be told,
// so it is never started. It is saved in the same write as the new boot ID.
func (c *Core) markRebooted(u *unit) {
	p := u.progress
	if p.Exit == nil && p.Stop.GetCause() != recordpb.Stop_LIMITATION {
		p.Stop = &recordpb.Stop{Cause: recordpb.Stop_REBOOTED}
	}
	if p.Stop != nil {
		p.Stop.Deadline = 0
	}
	if p.Exit == nil && u.Kind.HasProcess() {
		p.Exit = &recordpb.Exit{WaitStatus: LostStatus}
	}
	p.Rebooted = true
	c.commit(u)
}

// Held is a unit of the journal. What the kernel or the keeper has under any other key is an orphan.
type Held struct {
	*Spec
	// Network is as Prepared gave it.
	Network []byte
	// Running means that the unit's process started in this boot, and no exit is known.
	Running bool
	Ended   bool
}

// Held lists the units in key order.
func (c *Core) Held() []Held {
	held := make([]Held, 0, len(c.units))
	for _, u := range inKeyOrder(c.units) {
		p := u.progress
		held = append(held, Held{u.Spec, p.Network, u.Kind.HasProcess() && p.Started && p.Exit == nil, p.Ended})
	}
	return held
}

type storedUnit struct {
	recordKey string
	app       *app
	info      *link.Unit
	progress  *recordpb.Progress
}

type loader struct {
	core  *Core
	units []storedUnit
}

var errNoOwner = errors.New("the record that it belongs to is missing")

func (l *loader) load(key string, value []byte) error {
	c := l.core
	if key == metaKey {
		return c.meta.UnmarshalVT(value)
	}
	switch {
	case c.meta.AgentId == "":
		return errNoOwner
	case strings.HasPrefix(key, appPrefix):
		return c.addApp(key[len(appPrefix):], &recordpb.App{}).record.UnmarshalVT(value)
	case strings.HasPrefix(key, unitPrefix):
		return l.loadUnit(key, value)
	case strings.HasPrefix(key, volumePrefix):
		volume := &link.DestroyVolume{}
		err := volume.UnmarshalVT(value)
		c.volumes[volume.GetKey().Value()] = volume
		return err
	case strings.HasPrefix(key, uploadPrefix):
		job := &logwire.Job{}
		if err := job.UnmarshalVT(value); err != nil {
			return err
		}
		if c.apps[job.App] == nil {
			return errNoOwner
		}
		c.apps[job.App].uploads.add(job.GetKey().Value())
		return nil
	}
	return errors.New("its kind is unknown")
}

func (l *loader) loadUnit(key string, value []byte) error {
	if unitKey, isProgress := strings.CutSuffix(key, progressSuffix); isProgress {
		if len(l.units) == 0 || l.units[len(l.units)-1].recordKey != unitKey {
			return errNoOwner
		}
		return l.units[len(l.units)-1].progress.UnmarshalVT(value)
	}
	record := &recordpb.Unit{}
	if err := record.UnmarshalVT(value); err != nil {
		return err
	}
	a := l.core.apps[record.App]
	if a == nil || key != recordKey(unitPrefix, record.GetUnit().GetKey().Value()) {
		return errNoOwner
	}
	l.units = append(l.units, storedUnit{key, a, record.Unit, &recordpb.Progress{}})
	return nil
}
