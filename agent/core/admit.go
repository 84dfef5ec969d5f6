package core

import (
	"slices"

	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

// admitLaunches journals what lies above the watermark.
func (c *Core) admitLaunches(frame *link.Launches) {
	mark := c.meta.Watermark.Value()
	if mark.Epoch != c.meta.Epoch || frame.After > mark.Seq || frame.Through <= mark.Seq {
		return
	}
	isNew := func(key link.UnitKey) bool {
		return key.Epoch == mark.Epoch && key.Seq > mark.Seq && key.Seq <= frame.Through
	}
	frameworks := map[string]*mesos.FrameworkInfo{}
	for _, framework := range frame.Frameworks {
		frameworks[framework.GetId().GetValue()] = framework
	}
	for _, volume := range frame.DestroyVolumes {
		if key := volume.GetKey().Value(); isNew(key) {
			c.save(recordKey(volumePrefix, key), volume)
			c.volumes[key] = volume
			c.whenDurable(func() { c.emit(DestroyVolume{volume}) })
		}
	}
	launches := slices.DeleteFunc(slices.Clone(frame.Launches), func(launch *link.Launch) bool {
		return len(launch.Units) == 0 || !isNew(launch.Units[0].GetKey().Value())
	})
	slices.SortFunc(launches, func(a, b *link.Launch) int {
		return a.Units[0].Key.Value().Compare(b.Units[0].Key.Value())
	})
	for _, launch := range launches {
		c.admit(c.appFor(launch.App, frameworks[launch.App]), launch.Units)
	}
	c.raiseWatermark(link.UnitKey{Epoch: mark.Epoch, Seq: frame.Through})
}

// raiseWatermark shows the new mark to the masters only once it is durable.
func (c *Core) raiseWatermark(mark link.UnitKey) {
	c.meta.Watermark = mark.Proto()
	c.save(metaKey, c.meta)
	c.whenDurable(func() { c.session.watermark = mark })
}

func (c *Core) appFor(id string, framework *mesos.FrameworkInfo) *app {
	a := c.apps[id]
	if a == nil {
		a = c.addApp(id, &recordpb.App{Epoch: c.meta.Epoch})
	}
	if framework != nil {
		a.record.Framework = framework
	}
	c.save(appPrefix+id, a.record)
	return a
}

func (c *Core) addApp(id string, record *recordpb.App) *app {
	a := &app{
		id:        id,
		record:    record,
		units:     map[link.UnitKey]*unit{},
		executors: map[string]*unit{},
	}
	c.apps[id] = a
	return a
}

func (c *Core) admit(a *app, infos []*link.Unit) {
	units := make([]*unit, 0, len(infos))
	for _, info := range infos {
		if c.units[info.GetKey().Value()] != nil {
			continue
		}
		u := c.addUnit(a, info, &recordpb.Progress{})
		units = append(units, u)
		c.save(u.recordKey, &recordpb.Unit{App: a.id, Unit: info})
		u.barrier = c.sync()
		if !u.Kind.IsRoot() && (u.root == nil || !u.root.accepting()) {
			c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_EXECUTOR_ENDED}, 0)
		}
	}
	for _, u := range units {
		if kill := u.Unit.GetKill(); kill != nil {
			c.kill(u, kill)
		}
		if a.record.Finished {
			c.stopWithApp(u)
		}
	}
	c.whenDurable(func() {
		for _, u := range units {
			u.relist(func() { u.listed = true })
			c.touch(u)
		}
	})
}

// addUnit links a new or recovered unit in. Units are added in key order, so
// an executor comes before its tasks.
func (c *Core) addUnit(a *app, info *link.Unit, progress *recordpb.Progress) *unit {
	spec := &Spec{Key: info.GetKey().Value(), AgentID: c.meta.AgentId, App: a.id, Framework: a.record.Framework, Unit: info}
	spec.Root = spec
	u := &unit{Spec: spec, app: a, recordKey: recordKey(unitPrefix, spec.Key), progress: progress}
	c.units[u.Key], a.units[u.Key] = u, u

	// The masters have validated the resources.
	if executor := info.GetExecutor(); executor != nil {
		spec.Resources, _ = resources.FromProto(executor.GetResources())
		spec.Kind, u.root = DefaultExecutor, u
		u.container = &container{members: map[link.UnitKey]*unit{}}
		if executor.GetType() != mesos.ExecutorInfo_DEFAULT {
			spec.Kind, u.container.tasksByID = CustomExecutor, map[string]*unit{}
			a.executors[u.Name()] = u
		}
		u.container.sizing.add(u)
		return u
	}
	spec.Resources, _ = resources.FromProto(info.GetTask().GetResources())
	if info.GetExecutorKey().Value().IsZero() {
		spec.Kind, u.root = CommandTask, u
		return u
	}
	spec.Kind = CustomTask
	if root := a.units[info.ExecutorKey.Value()]; root != nil && root.container != nil && root.phase < releasing {
		c.join(u, root)
	}
	return u
}

func (c *Core) join(u, root *unit) {
	u.root, u.Root = root, root.Spec
	root.container.members[u.Key] = u
	if root.Kind == DefaultExecutor {
		u.Kind = GroupTask
	} else {
		root.container.tasksByID[u.Name()] = u
	}
	u.sizeNeeded = root.container.sizing.add(u)
	c.touch(root)

	// A group's keys are consecutive, but after a restart its first tasks may be gone.
	groupKey := u.Unit.GetGroup().Value()
	if last := root.container.lastGroup; last != nil && !groupKey.IsZero() && last.key == groupKey {
		u.group = last
	} else {
		u.group = &group{key: groupKey}
		root.container.lastGroup = u.group
	}
	u.group.members = append(u.group.members, u)
	if u.ready = u.progress.Started; !u.ready {
		u.group.unprepared++
		u.group.spoiled = u.group.spoiled || u.stop() != nil
	}
}

// forget drops a unit that holds nothing and that the masters need no more.
// Its end is durable, so nothing is harmed if a crash brings it back.
func (c *Core) forget(u *unit) {
	u.phase = forgotten
	u.relist(func() { u.listed = false })
	c.alarms.Delete(u)
	delete(c.units, u.Key)
	delete(c.unsettled, u.Key)
	delete(u.app.units, u.Key)
	if u.app.executors[u.Name()] == u {
		delete(u.app.executors, u.Name())
	}
	if u.root != nil && u.root.container != nil && u.root.container.tasksByID[u.Name()] == u {
		delete(u.root.container.tasksByID, u.Name())
	}
	c.save(u.recordKey, nil)
	c.save(u.recordKey+progressSuffix, nil)
	c.forgetIfEmpty(u.app)
}

func (c *Core) forgetIfEmpty(a *app) {
	if len(a.units) > 0 || a.uploads.count > 0 {
		return
	}
	delete(c.apps, a.id)
	c.save(appPrefix+a.id, nil)
	c.emit(DropApp{a.id})
	if a.record.Finished {
		c.session.beatNow = true
	}
}

func (e VolumeDestroyed) applyTo(c *Core) {
	c.save(recordKey(volumePrefix, e.Key), nil)
	// A removal that a crash repeated would take the data of the volume's next use.
	c.whenDurable(func() {
		delete(c.volumes, e.Key)
		for _, u := range inKeyOrder(c.units) {
			if u.phase == waiting {
				c.touch(u)
			}
		}
	})
}

// awaitsVolume reports whether an earlier volume with the name of one of u's is still being removed.
func (c *Core) awaitsVolume(u *unit) bool {
	for key, removal := range c.volumes {
		same := func(v resources.Volume) bool { return v.Role == removal.Role && v.ID == removal.PersistenceId }
		if key.Compare(u.Key) < 0 && slices.ContainsFunc(u.Resources.Volumes(), same) {
			return true
		}
	}
	return false
}
