package core

import (
	"maps"
	"slices"

	"github.com/reeve/reeve/api/link"
)

func (c *Core) heartbeat() *link.Heartbeat {
	list := &link.AppList{}
	for _, a := range c.appsInOrder() {
		// An app whose first launch is not durable is above the watermark.
		if a.listed == 0 && a.uploads.count == 0 {
			continue
		}
		entry := &link.AppEntry{App: a.id, Digest: a.digest, Units: a.open, Epoch: a.record.Epoch, Uploading: a.uploads.count > 0 || a.spilling}
		if a.listed == 0 {
			entry.Phase = link.Phase_UPLOADING_LOGS
		} else if a.record.Finished {
			entry.Phase = link.Phase_STOPPING
		}
		list.Apps = append(list.Apps, entry)
	}
	for _, id := range slices.Sorted(maps.Keys(c.logsLostUntil)) {
		if c.now.Uptime < c.logsLostUntil[id] {
			list.LogsLost = append(list.LogsLost, id)
		} else {
			delete(c.logsLostUntil, id)
		}
	}
	s := &c.session
	beat := &link.Heartbeat{Watermark: s.watermark.Proto(), ListDigest: link.ListDigest(list)}
	beat.WantReply = c.config.FenceAfter > 0 || c.now.Uptime >= s.lastFrame+askAfterSilence
	if s.leaderHas == nil || *s.leaderHas != beat.ListDigest {
		// The leader may keep this list in place of the one that it had.
		beat.List, s.leaderHas = list, nil
	}
	return beat
}

// openUnits are those that an app's digest covers.
func (a *app) openUnits() []*unit {
	return slices.DeleteFunc(inKeyOrder(a.units), func(u *unit) bool { return !u.listed || !u.open() })
}

func (c *Core) taskLists(apps []string) *link.TaskLists {
	lists := &link.TaskLists{Watermark: c.session.watermark.Proto()}
	for _, id := range apps {
		list := &link.TaskList{App: id}
		if a := c.apps[id]; a != nil {
			for _, u := range a.openUnits() {
				list.Units = append(list.Units, &link.TaskList_Entry{Key: u.Unit.Key, KillRevision: u.progress.KillRevision})
			}
		}
		lists.Lists = append(lists.Lists, list)
	}
	return lists
}

func (c *Core) register() *link.Register {
	register := &link.Register{
		Info:      c.config.Info,
		Address:   c.config.Address,
		WorkDir:   c.config.WorkDir,
		Version:   c.config.Version,
		Retires:   c.meta.Retires,
		Warnings:  c.config.Warnings,
		Watermark: c.session.watermark.Proto(),
	}
	if c.session.watermark.Epoch >= c.meta.Epoch {
		return register
	}
	for _, a := range c.appsInOrder() {
		held := &link.HeldApp{Framework: a.record.Framework, Finished: a.record.Finished}
		for _, u := range a.openUnits() {
			entry := &link.HeldUnit{Unit: u.Unit}
			if updates := u.updatesIn(0, u.reportable()); len(updates) > 0 {
				entry.Latest = updates[len(updates)-1]
			}
			held.Units = append(held.Units, entry)
		}
		register.Inventory = append(register.Inventory, held)
	}
	return register
}
