package leader_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/leader"
)

// A script is a protobuf message whose fields are its steps.
const (
	stepCall protowire.Number = iota + 1
	stepFrame
	stepWait
	stepFailover
	stepRestore
	maxSteps = 12
)

// bench is a leader with one scheduler, one agent's connection, and a follower that replays the log.
type bench struct {
	t               *testing.T
	leader          *leader.Leader
	state, follower *fsm.State
	now             leader.Now
	serial          int
	conn            leader.ConnID
	stream          *leader.Stream
	offers          []*mesos.OfferID
}

const benchApp = "app"

func newBench(t *testing.T) *bench {
	b := &bench{t: t, state: fsm.New(), follower: fsm.New(), now: leader.Now{Wall: time.Unix(1e9, 0)}}
	init := &fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: "cluster", Secret: []byte("secret")}}}
	b.apply(&fsmpb.Entry{Version: fsm.FormatVersion, Commands: []*fsmpb.Command{init}})
	b.elect()
	return b
}

func (b *bench) apply(entry *fsmpb.Entry) *fsm.Changes {
	data, err := entry.MarshalVT()
	require.NoError(b.t, err)
	var changes *fsm.Changes
	for _, state := range []*fsm.State{b.follower, b.state} {
		decoded, err := fsm.DecodeEntry(data)
		require.NoError(b.t, err, "this entry would stop every master")
		changes = state.Apply(decoded)
	}
	return changes
}

func (b *bench) snapshot(state *fsm.State) []byte {
	var saved bytes.Buffer
	require.NoError(b.t, state.Save(&saved))
	return saved.Bytes()
}

// elect begins a term from a snapshot.
func (b *bench) elect() {
	var err error
	b.state, err = fsm.Load(bytes.NewReader(b.snapshot(b.state)))
	require.NoError(b.t, err, "no master could start from this snapshot")
	b.serial++
	b.conn, b.stream, b.offers = b.conn+1, nil, nil
	b.leader = leader.New(leader.Config{
		Term: uint64(b.serial), OfferPrefix: fmt.Sprint(b.serial), Self: &mesos.MasterInfo{Id: new("master"), Ip: new(uint32(0)), Port: new(uint32(1))},
		HardStopGrace: time.Second, AgentTimeout: 5 * time.Second, Logger: hclog.NewNullLogger(),
	}, b.state, b.now)
	b.leader.Connected(b.conn)
}

// pass lets a little time go by, and does all that the shell would.
func (b *bench) pass(d time.Duration) {
	b.now.Log += d
	b.leader.At(b.now)
	for round := 0; round == 0 || b.leader.Busy(); round++ {
		require.Less(b.t, round, 10_000, "the leader never comes to rest")
		b.leader.Advance()
		if entry := b.leader.NextEntry(); entry != nil {
			require.NoError(b.t, b.leader.Applied(entry, b.apply(entry)))
		}
		for _, frame := range b.leader.TakeEffects().Frames {
			data, err := frame.Down.MarshalVT()
			require.NoError(b.t, err)
			require.NoError(b.t, new(link.Down).UnmarshalVT(data), "the agent could not read this frame")
		}
	}
	for more := b.stream != nil; more; {
		pulled := b.leader.Pull(b.stream)
		for _, event := range pulled.Events {
			_, err := codec.JSON.Append(nil, event)
			require.NoError(b.t, err)
			for _, offer := range event.GetOffers().GetOffers() {
				b.offers = append(b.offers, offer.Id)
			}
		}
		more = pulled.More
	}
}

// call follows the scheduler API's handler, and fills in the offers, which a script cannot guess.
func (b *bench) call(call *schedulerpb.Call) {
	if call.GetAccept() != nil && len(call.Accept.OfferIds) == 1 && len(b.offers) > 0 {
		call.Accept.OfferIds, b.offers = b.offers, nil
	}
	if admit.Call(call) != nil {
		return
	}
	if call.GetType() == schedulerpb.Call_SUBSCRIBE {
		b.serial++
		if stream, err := b.leader.Subscribe(fmt.Sprint(b.serial), call.Subscribe, access.Local()); err == nil {
			b.stream, b.offers = stream, nil
		}
		return
	}
	if b.stream == nil {
		return
	}
	caller, answers := leader.Caller{Principal: access.Local(), App: call.FrameworkId.GetValue(), StreamID: b.stream.ID}, 0
	if call.GetType() != schedulerpb.Call_ACCEPT {
		b.leader.Call(caller, call, func(error) { answers++ })
	} else if framework, err := b.leader.Framework(caller); err != nil {
		return
	} else if accept, err := admit.NewAccept(call.Accept, framework, caller.Principal); err != nil {
		return
	} else {
		b.leader.Accept(caller, accept, func(error) { answers++ })
	}
	b.pass(0)
	require.Equal(b.t, 1, answers, "each call is answered once")
}

func (b *bench) play(script []byte) {
	for range maxSteps {
		kind, _, tagBytes := protowire.ConsumeTag(script)
		if tagBytes < 0 {
			break
		}
		data, dataBytes := protowire.ConsumeBytes(script[tagBytes:])
		if dataBytes < 0 {
			break
		}
		script = script[tagBytes+dataBytes:]
		switch kind {
		case stepCall:
			if call := new(schedulerpb.Call); codec.Protobuf.Unmarshal(data, call) == nil {
				b.call(call)
			}
		case stepFrame:
			if up := new(link.Up); up.UnmarshalVT(data) == nil {
				b.leader.Receive(b.conn, up)
			}
		case stepWait:
			for range 7 {
				b.pass(time.Second)
			}
		case stepRestore:
			require.NoError(b.t, b.state.BeginEpoch(b.state.Epoch+1))
			require.NoError(b.t, b.follower.BeginEpoch(b.state.Epoch))
			b.elect()
		case stepFailover:
			b.elect()
		}
		b.pass(100 * time.Millisecond)
	}
	require.True(b.t, bytes.Equal(b.snapshot(b.state), b.snapshot(b.follower)), "the replicas differ")
	b.elect()
}

// script encodes calls, frames and the other kinds of step.
func script(t testing.TB, steps ...any) (encoded []byte) {
	for _, step := range steps {
		kind, data := stepFrame, []byte(nil)
		if call, ok := step.(*schedulerpb.Call); ok {
			kind, call.FrameworkId = stepCall, &mesos.FrameworkID{Value: new(benchApp)}
		}
		if message, ok := step.(proto.Message); ok {
			var err error
			data, err = proto.Marshal(message)
			require.NoError(t, err)
		} else {
			kind = step.(protowire.Number)
		}
		encoded = protowire.AppendBytes(protowire.AppendTag(encoded, kind, protowire.BytesType), data)
	}
	return encoded
}

func seedScripts(t testing.TB) [][]byte {
	of := func(text string) []*mesos.Resource {
		return resources.MustParse(text).Proto(resources.Format{Refined: true})
	}
	agent, key := &mesos.AgentID{Value: new("agent")}, link.UnitKey{Epoch: 1, Seq: 1}.Proto()
	framework := &mesos.FrameworkInfo{
		Id: &mesos.FrameworkID{Value: new(benchApp)}, User: new("user"), Name: new("name"), Roles: []string{"db"}, FailoverTimeout: new(1.0),
		Capabilities: []*mesos.FrameworkInfo_Capability{
			{Type: mesos.FrameworkInfo_Capability_MULTI_ROLE.Enum()}, {Type: mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT.Enum()},
		},
	}
	task := func(id string) *mesos.TaskInfo {
		return &mesos.TaskInfo{Name: &id, TaskId: &mesos.TaskID{Value: &id}, AgentId: agent, Resources: of("cpus:1;mem:32;ports:[1-1]"), Command: &mesos.CommandInfo{Value: new("true")}}
	}
	executor := func(kind mesos.ExecutorInfo_Type, command *mesos.CommandInfo) *mesos.ExecutorInfo {
		return &mesos.ExecutorInfo{Type: &kind, ExecutorId: &mesos.ExecutorID{Value: new("e")}, FrameworkId: framework.Id, Command: command, Resources: of("cpus:1;mem:32;disk:32")}
	}
	custom := task("a")
	custom.Executor, custom.Command = executor(mesos.ExecutorInfo_CUSTOM, custom.Command), nil
	accept := func(operations ...*mesos.Offer_Operation) *schedulerpb.Call {
		return client.Accept(&mesos.Offer{Id: &mesos.OfferID{Value: new("offer")}}, 0, operations...)
	}
	reserved := of("disk:10")
	reserved[0].Reservations = []*mesos.Resource_ReservationInfo{{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new("db")}}
	volume := []*mesos.Resource{proto.CloneOf(reserved[0])}
	volume[0].Disk = &mesos.Resource_DiskInfo{
		Persistence: &mesos.Resource_DiskInfo_Persistence{Id: new("v")}, Volume: &mesos.Volume{Mode: mesos.Volume_RW.Enum(), ContainerPath: new("data")},
	}
	status := func(state mesos.TaskState) *mesos.TaskStatus {
		return &mesos.TaskStatus{TaskId: task("a").TaskId, AgentId: agent, State: &state, Uuid: bytes.Repeat([]byte{byte(state) + 1}, 16)}
	}
	updates := func(updates ...*link.Update) *link.Up {
		frame := &link.Updates{}
		for _, update := range updates {
			frame.Updates = append(frame.Updates, update.Pack())
		}
		return &link.Up{Body: &link.Up_Updates{Updates: frame}}
	}
	running := &link.Update{Key: key, Number: 1, Status: status(mesos.TaskState_TASK_RUNNING)}
	register := func(retires string, inventory ...*link.HeldApp) *link.Up {
		info := &mesos.AgentInfo{Id: agent, Hostname: new("host"), Resources: of("cpus:4;mem:400;disk:400;ports:[1-9]")}
		return &link.Up{Body: &link.Up_Register{Register: &link.Register{Info: info, Address: "host:1", Retires: retires, Inventory: inventory}}}
	}
	heartbeat := func(apps ...*link.AppEntry) *link.Up {
		return &link.Up{Body: &link.Up_Heartbeat{Heartbeat: &link.Heartbeat{Watermark: key, ListDigest: uint64(len(apps)), List: &link.AppList{Apps: apps}}}}
	}
	held := &link.HeldApp{Framework: framework, Units: []*link.HeldUnit{{Unit: &link.Unit{Key: key, Role: "db", Info: &link.Unit_Task{Task: task("a")}}, Latest: running}}}
	subscribe := &schedulerpb.Call{Type: schedulerpb.Call_SUBSCRIBE.Enum(), Subscribe: &schedulerpb.Call_Subscribe{FrameworkInfo: framework}}
	entry, launch := &link.AppEntry{App: benchApp, Units: 1, Epoch: 1}, accept(client.Launch(task("a")))

	var scripts [][]byte
	for _, steps := range [][]any{
		{launch, updates(running), client.Acknowledge(running.Status), client.Kill("a"), updates(&link.Update{Key: key, Number: 2, Status: status(mesos.TaskState_TASK_KILLED)}), client.Reconcile("a", "b")},
		{accept(client.LaunchGroup(executor(mesos.ExecutorInfo_DEFAULT, nil), task("a"))), updates(&link.Update{Key: key, Number: 1, ExecutorEnd: &link.ExecutorEnd{}}), stepFailover, subscribe, client.Reconcile()},
		{accept(client.Launch(custom)), &schedulerpb.Call{Type: schedulerpb.Call_SHUTDOWN.Enum(), Shutdown: &schedulerpb.Call_Shutdown{ExecutorId: custom.Executor.ExecutorId, AgentId: agent}},
			&link.Up{Body: &link.Up_ExecutorMessage{ExecutorMessage: &link.ExecutorMessage{App: benchApp, ExecutorId: "e", Data: []byte("data")}}}},
		{accept(&mesos.Offer_Operation{Type: mesos.Offer_Operation_RESERVE.Enum(), Id: &mesos.OperationID{Value: new("o")}, Reserve: &mesos.Offer_Operation_Reserve{Resources: reserved}},
			&mesos.Offer_Operation{Type: mesos.Offer_Operation_CREATE.Enum(), Create: &mesos.Offer_Operation_Create{Volumes: volume}}),
			stepWait, register(""), heartbeat(), accept(&mesos.Offer_Operation{Type: mesos.Offer_Operation_DESTROY.Enum(), Destroy: &mesos.Offer_Operation_Destroy{Volumes: volume}})},
		{launch, heartbeat(entry, &link.AppEntry{App: "unknown"}), &link.Up{Body: &link.Up_TaskLists{TaskLists: &link.TaskLists{Watermark: key, Lists: []*link.TaskList{{App: benchApp, Units: []*link.TaskList_Entry{{Key: key}}}}}}},
			&schedulerpb.Call{Type: schedulerpb.Call_TEARDOWN.Enum()}, stepWait, heartbeat(entry), heartbeat()},
		{stepRestore, register("old", held), heartbeat(entry), subscribe, client.Kill("a")},
		{client.Suppress(), client.Revive(), client.Decline(time.Second), &schedulerpb.Call{Type: schedulerpb.Call_UPDATE_FRAMEWORK.Enum(),
			UpdateFramework: &schedulerpb.Call_UpdateFramework{FrameworkInfo: framework, SuppressedRoles: []string{"db"}}}},
	} {
		scripts = append(scripts, script(t, append([]any{register(""), subscribe}, steps...)...))
	}
	return scripts
}

// FuzzCallsAndFrames plays schedulers' calls and agents' frames through the leader and Apply, among failovers and restores.
func FuzzCallsAndFrames(f *testing.F) {
	for _, seed := range seedScripts(f) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, script []byte) { newBench(t).play(script) })
}

func TestTheFuzzSeedsReachTheState(t *testing.T) {
	for _, seed := range []int{0, 1, 2, 5} {
		b := newBench(t)
		b.play(seedScripts(t)[seed])
		require.NotNil(t, b.state.Task(benchApp, "a"), "seed %d", seed)
	}
}
