package core_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/resources"
)

const (
	agentID = "agent"
	master  = "m1:5050"
	sigkill = 9
	sigterm = 15
)

// process is a main process, as the kernel and the keeper know it.
type process struct {
	container link.UnitKey
	alive     bool
	status    int32
	// kept means that the keeper has a record of it.
	kept bool
}

// world is all that surrounds a core: a journal, a host and a leader. It fails
// the test when the core breaks a promise.
type world struct {
	t       require.TestingT
	config  core.Config
	now     core.Instant
	core    *core.Core
	journal map[string][]byte
	pending []core.Effect
	// holdBack keeps matching effects pending.
	holdBack func(core.Effect) bool
	done     []core.Effect

	containers map[link.UnitKey]bool
	limited    map[link.UnitKey]*core.Limitation
	processes  map[link.UnitKey]*process
	deaf       bool
	// failures holds why a unit's Prepare fails.
	failures map[link.UnitKey]string

	epoch, term uint64
	// away leaders hear nothing, and deaf ones commit nothing.
	away, leaderDeaf bool
	seq              uint64
	launches         []*link.Launch
	updates          map[link.UnitKey][]*link.Update
	register         *link.Register
	list             *link.AppList
	watermark        link.UnitKey
	calls            core.CallID
	answers          map[core.CallID]error
}

func newWorld(t require.TestingT, adjust ...func(*core.Config)) *world {
	w := &world{
		t: t,
		config: core.Config{
			Info: &mesos.AgentInfo{Hostname: new("host")}, IP: "10.0.0.1", WorkDir: "/work", NewID: agentID, BootID: "boot",
			RegistrationTimeout: time.Minute, ReregistrationTimeout: time.Minute, ShutdownGrace: 5 * time.Second,
		},
		now:        core.Instant{Wall: time.Unix(1e9, 0), Uptime: time.Hour},
		journal:    map[string][]byte{},
		containers: map[link.UnitKey]bool{},
		limited:    map[link.UnitKey]*core.Limitation{},
		processes:  map[link.UnitKey]*process{},
		failures:   map[link.UnitKey]string{},
		updates:    map[link.UnitKey][]*link.Update{},
		answers:    map[core.CallID]error{},
		epoch:      1,
		term:       1,
	}
	for _, change := range adjust {
		change(&w.config)
	}
	w.restart()
	return w
}

func sortedKeys[V any](byKey map[link.UnitKey]V) []link.UnitKey {
	return slices.SortedFunc(maps.Keys(byKey), link.UnitKey.Compare)
}

// crash is kill -9 and a new start: what was pending is lost.
func (w *world) crash() {
	w.pending = nil
	var err error
	w.core, err = core.Recover(w.config, w.now, func(visit func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(w.journal)) {
			if !visit(key, w.journal[key]) {
				return
			}
		}
	})
	require.NoError(w.t, err)
	for _, key := range sortedKeys(w.processes) {
		if w.processes[key].kept {
			w.core.Handle(w.now, w.keeperEvent(key))
		}
	}
	w.handle(core.Tick{})
	w.lead()
}

func (w *world) restart() {
	w.crash()
	w.settle()
}

func (w *world) reboot() {
	for _, p := range w.processes {
		p.alive, p.kept = false, false
	}
	clear(w.containers)
	clear(w.limited)
	w.config.BootID += "+"
	w.now.Uptime = time.Minute
	w.crash()
}

func (w *world) handle(event core.Event) {
	w.core.Handle(w.now, event)
	w.pending = append(w.pending, w.core.Flush()...)
}

// settle carries out effects until none is left that may be.
func (w *world) settle() {
	for range 1_000_000 {
		next := slices.IndexFunc(w.pending, func(e core.Effect) bool { return w.holdBack == nil || !w.holdBack(e) })
		if next < 0 {
			return
		}
		w.carryOut(next)
	}
	require.Fail(w.t, "the core never comes to rest")
}

// pass lets time go by, with a Tick at each of the core's deadlines.
func (w *world) pass(d time.Duration) {
	w.settle()
	for end := w.now.Uptime + d; w.now.Uptime < end; w.settle() {
		require.Greater(w.t, w.core.Deadline(), w.now.Uptime, "a deadline in the past would spin")
		w.now.Uptime = min(end, w.core.Deadline())
		w.handle(core.Tick{})
	}
}

func holding[E core.Effect](e core.Effect) bool {
	_, ok := e.(E)
	return ok
}

func effects[E core.Effect](w *world) []E {
	var found []E
	for _, effect := range w.done {
		if e, ok := effect.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

func (w *world) carryOut(index int) {
	effect := w.pending[index]
	w.pending = slices.Delete(w.pending, index, index+1)
	w.done = append(w.done, effect)
	switch e := effect.(type) {
	case core.Write:
		w.store(e)
		w.handle(core.Written{})
	case core.Send:
		if !w.away {
			w.hear(e.Frame)
		}
	case core.Prepare:
		if e.Spec.Kind.IsRoot() {
			w.containers[e.Spec.Key] = true
		}
		w.handle(core.Prepared{Key: e.Spec.Key, Failure: w.failures[e.Spec.Key]})
	case core.Resize:
		w.handle(core.Resized{Container: e.Spec.Key})
	case core.Start:
		w.fork(e.Spec)
		w.handle(w.keeperEvent(e.Spec.Key))
	case core.Terminate:
		w.handle(core.Terminated{Key: e.Spec.Key})
		if !w.deaf {
			w.exit(e.Spec.Key, sigterm)
		}
	case core.Sweep:
		for _, key := range sortedKeys(w.processes) {
			if key == e.Spec.Key || w.processes[key].container == e.Spec.Key {
				w.exit(key, sigkill)
			}
		}
		w.handle(core.Swept{Key: e.Spec.Key, Limitation: w.limited[e.Spec.Root.Key]})
	case core.Release:
		if p := w.processes[e.Spec.Key]; p != nil {
			require.False(w.t, p.alive, "%s is released while it runs", e.Spec.Name())
			p.kept = false
		}
		delete(w.containers, e.Spec.Key)
		delete(w.limited, e.Spec.Key)
		w.handle(core.Released{Key: e.Spec.Key})
	case core.DestroyVolume:
		w.handle(core.VolumeDestroyed{Key: e.Volume.Key.Value()})
	case core.Answer:
		w.answers[e.Call] = e.Err
	}
}

func (w *world) store(write core.Write) {
	for _, record := range write.Records {
		if w.journal[record.Key] = record.Value; record.Value == nil {
			delete(w.journal, record.Key)
		}
	}
}

func (w *world) fork(spec *core.Spec) {
	if p := w.processes[spec.Key]; p != nil {
		require.True(w.t, p.kept, "%s is started twice", spec.Name())
		return
	}
	require.Nil(w.t, w.end(spec.Key), "%s starts after its end", spec.Name())
	require.True(w.t, w.containers[spec.Root.Key], "%s starts outside a container", spec.Name())
	w.processes[spec.Key] = &process{container: spec.Root.Key, alive: true, kept: true}
}

func (w *world) keeperEvent(key link.UnitKey) core.Event {
	pid := int(100 + key.Seq)
	if p := w.processes[key]; !p.alive {
		return core.Exited{Key: key, Pid: pid, WaitStatus: p.status}
	}
	return core.Started{Key: key, Pid: pid}
}

func (w *world) alive(key link.UnitKey) bool {
	return w.processes[key] != nil && w.processes[key].alive
}

// die ends a process, and tells nobody.
func (w *world) die(key link.UnitKey, status int32) {
	w.processes[key].alive, w.processes[key].status = false, status
}

func (w *world) exit(key link.UnitKey, status int32) {
	if w.alive(key) {
		w.die(key, status)
		w.handle(w.keeperEvent(key))
	}
}

func (w *world) down(frame *link.Down) {
	if !w.away {
		frame.Epoch, frame.Term = w.epoch, w.term
		w.handle(core.Received{Master: master, Frame: frame})
	}
}

func (w *world) lead() {
	w.down(&link.Down{Body: &link.Down_Lead{Lead: &link.Lead{ClusterId: "cluster"}}})
}

func (w *world) order(orders *link.Orders) {
	w.down(&link.Down{Body: &link.Down_Orders{Orders: orders}})
}

func (w *world) kill(key link.UnitKey) {
	w.order(&link.Orders{Kills: []*link.Kill{{Key: key.Proto(), Revision: 1}}})
}

func (w *world) hear(frame *link.Up) {
	switch body := frame.Body.(type) {
	case *link.Up_Register:
		w.register = body.Register
		w.down(&link.Down{Body: &link.Down_Registered{Registered: &link.Registered{AgentId: agentID}}})
	case *link.Up_Heartbeat:
		if w.watermark = body.Heartbeat.Watermark.Value(); body.Heartbeat.List != nil {
			w.list = body.Heartbeat.List
		}
		if w.watermark.Seq < w.seq {
			w.push(0)
		}
		if body.Heartbeat.WantReply {
			w.order(&link.Orders{})
		}
	case *link.Up_Updates:
		for _, update := range body.Updates.Updates {
			w.take(w.unpack(update))
		}
		if !w.leaderDeaf {
			w.down(&link.Down{Body: &link.Down_Committed{Committed: body.Updates.Receipt()}})
		}
	}
}

func (w *world) unpack(packed *link.PackedUpdate) *link.Update {
	update := &link.Update{Key: packed.Unit().Proto(), Number: packed.Number, PeakMemoryBytes: packed.PeakMemoryBytes, CpuNanos: packed.CpuNanos}
	if packed.ExecutorEnded {
		update.ExecutorEnd = &link.ExecutorEnd{WaitStatus: packed.WaitStatus}
		return update
	}
	update.Status = &mesos.TaskStatus{Uuid: packed.Uuid}
	require.NoError(w.t, update.Status.UnmarshalVT(packed.Status))
	return update
}

func isEnd(update *link.Update) bool {
	return update.ExecutorEnd != nil || update.Status.GetState().Terminal()
}

func (w *world) take(update *link.Update) {
	key := update.Key.Value()
	seen := w.updates[key]
	if at := slices.IndexFunc(seen, func(u *link.Update) bool { return u.Number == update.Number }); at >= 0 {
		require.Equal(w.t, describe(seen[at].Status), describe(update.Status), "update %d of %s changed", update.Number, key)
		require.Equal(w.t, seen[at].Status.GetUuid(), update.Status.GetUuid())
		return
	}
	if len(seen) > 0 && update.Number < seen[len(seen)-1].Number {
		return
	}
	require.Nil(w.t, w.end(key), "%s is updated after its end", key)
	if isEnd(update) {
		require.False(w.t, w.alive(key) || w.containers[key], "the end of %s is reported before it is gone", key)
	}
	w.updates[key] = append(seen, update)
}

func (w *world) end(key link.UnitKey) *link.Update {
	if at := slices.IndexFunc(w.updates[key], isEnd); at >= 0 {
		return w.updates[key][at]
	}
	return nil
}

func describe(status *mesos.TaskStatus) string {
	if status == nil {
		return "no status"
	}
	text := status.GetState().String()
	if status.Reason != nil {
		text += " " + status.GetReason().String()
	}
	if status.Message != nil {
		text += fmt.Sprintf(" %s: %s", status.GetSource(), status.GetMessage())
	}
	return text
}

// ending describes a unit's end, once all is at rest.
func (w *world) ending(key link.UnitKey) string {
	w.settle()
	return describe(w.end(key).GetStatus())
}

func (w *world) states(key link.UnitKey) []string {
	w.settle()
	var states []string
	for _, update := range w.updates[key] {
		states = append(states, update.Status.GetState().String())
	}
	return states
}

func (w *world) push(after uint64) {
	frame := &link.Launches{After: after, Through: w.seq, Launches: w.launches}
	for _, launch := range w.launches {
		frame.Frameworks = append(frame.Frameworks, &mesos.FrameworkInfo{Id: &mesos.FrameworkID{Value: &launch.App}, User: new(""), Name: new("")})
	}
	w.down(&link.Down{Body: &link.Down_Launches{Launches: frame}})
}

func (w *world) nextKey() link.UnitKey {
	w.seq++
	return link.UnitKey{Epoch: w.epoch, Seq: w.seq}
}

func resourcesOf(text string) []*mesos.Resource {
	return resources.MustParse(text).Proto(resources.Format{})
}

func task(id string) *mesos.TaskInfo {
	return &mesos.TaskInfo{
		Name: &id, TaskId: &mesos.TaskID{Value: &id}, AgentId: &mesos.AgentID{Value: new(agentID)},
		Resources: resourcesOf("cpus:1;mem:100"), Command: &mesos.CommandInfo{Value: new("run")},
	}
}

func patient(info *mesos.TaskInfo, grace time.Duration) *mesos.TaskInfo {
	info.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(grace))}}
	return info
}

func (w *world) send(app string, units ...*link.Unit) {
	w.launches = append(w.launches, &link.Launch{App: app, Units: units})
	w.push(w.seq - uint64(len(units)))
}

func (w *world) launch(app string, info *mesos.TaskInfo) link.UnitKey {
	key := w.nextKey()
	w.send(app, &link.Unit{Key: key.Proto(), Info: &link.Unit_Task{Task: info}})
	return key
}

func (w *world) run(app string, info *mesos.TaskInfo) link.UnitKey {
	key := w.launch(app, info)
	w.settle()
	return key
}

// launchUnder sends tasks as a group, or one custom task alone. A zero executor is a new one.
func (w *world) launchUnder(app string, kind mesos.ExecutorInfo_Type, executor link.UnitKey, tasks ...*mesos.TaskInfo) (link.UnitKey, []link.UnitKey) {
	var units []*link.Unit
	if executor.IsZero() {
		executor = w.nextKey()
		info := &mesos.ExecutorInfo{Type: &kind, ExecutorId: &mesos.ExecutorID{Value: new("executor")}, Resources: resourcesOf("cpus:0.1;mem:32;disk:32")}
		units = append(units, &link.Unit{Key: executor.Proto(), Info: &link.Unit_Executor{Executor: info}})
	}
	var keys []link.UnitKey
	for _, info := range tasks {
		keys = append(keys, w.nextKey())
		unit := &link.Unit{Key: keys[len(keys)-1].Proto(), Info: &link.Unit_Task{Task: info}, ExecutorKey: executor.Proto()}
		if kind == mesos.ExecutorInfo_DEFAULT || len(tasks) > 1 {
			unit.Group = keys[0].Proto()
		}
		units = append(units, unit)
	}
	w.send(app, units...)
	return executor, keys
}

func (w *world) runGroup(tasks ...*mesos.TaskInfo) (link.UnitKey, []link.UnitKey) {
	defer w.settle()
	return w.launchUnder("app", mesos.ExecutorInfo_DEFAULT, link.UnitKey{}, tasks...)
}

func (w *world) call(executor link.UnitKey, call *executorpb.Call) core.CallID {
	w.calls++
	w.handle(core.ExecutorCall{ID: w.calls, Container: executor, Call: call})
	return w.calls
}

func (w *world) subscribe(executor link.UnitKey, subscribe *executorpb.Call_Subscribe) core.CallID {
	return w.call(executor, &executorpb.Call{Type: executorpb.Call_SUBSCRIBE.Enum(), Subscribe: subscribe})
}

func executorUpdate(id string, state mesos.TaskState, serial int) *executorpb.Call_Update {
	return &executorpb.Call_Update{Status: &mesos.TaskStatus{
		TaskId: &mesos.TaskID{Value: &id}, State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(), Uuid: fmt.Appendf(nil, "%016d", serial),
	}}
}

func (w *world) update(executor link.UnitKey, update *executorpb.Call_Update) core.CallID {
	return w.call(executor, &executorpb.Call{Type: executorpb.Call_UPDATE.Enum(), Update: update})
}

// told lists the types of the events on a stream.
func (w *world) told(stream core.CallID) []string {
	w.settle()
	var types []string
	for _, tell := range effects[core.Tell](w) {
		if tell.Stream == stream {
			types = append(types, tell.Event.GetType().String())
		}
	}
	return types
}

// requireEmpty checks that nothing is left, in the kernel, the heartbeat or the journal.
func (w *world) requireEmpty() {
	w.pass(2 * time.Second)
	require.Empty(w.t, w.containers)
	require.Empty(w.t, w.list.Apps)
	require.Equal(w.t, []string{"0"}, slices.Sorted(maps.Keys(w.journal)))
	for key, p := range w.processes {
		require.False(w.t, p.alive || p.kept, "%s is left", key)
	}
}

var outOfMemory = &core.Limitation{
	Reason: mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY, Message: "Memory limit exceeded", Resources: resourcesOf("mem:200"),
}

const memoryEnd = "TASK_FAILED REASON_CONTAINER_LIMITATION_MEMORY SOURCE_AGENT: Memory limit exceeded"
