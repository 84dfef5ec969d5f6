package core_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// busyWorld runs a command task, a group and a custom executor, under the keys 1 to 6.
func busyWorld(t require.TestingT) *world {
	w := newWorld(t)
	w.run("app", task("command"))
	w.runGroup(task("first"), task("second"))
	w.launchUnder("other", mesos.ExecutorInfo_CUSTOM, link.UnitKey{}, task("custom"))
	w.settle()
	return w
}

// FuzzFramesFromTheLeader checks that no frame panics an agent, or leaves a journal that it cannot start from.
func FuzzFramesFromTheLeader(f *testing.F) {
	w := busyWorld(f)
	key := func(seq uint64) *link.Key { return link.UnitKey{Epoch: 1, Seq: seq}.Proto() }
	launches := func(units ...*link.Unit) *link.Down {
		return &link.Down{Body: &link.Down_Launches{Launches: &link.Launches{
			After: w.seq, Through: w.seq + 3, Launches: []*link.Launch{{App: "app", Units: units}},
			DestroyVolumes: []*link.DestroyVolume{{Key: key(9), Role: "role", PersistenceId: "volume"}},
			Frameworks:     []*mesos.FrameworkInfo{{Id: &mesos.FrameworkID{Value: new("app")}, User: new(""), Name: new("")}},
		}}}
	}
	executor := &mesos.ExecutorInfo{Type: mesos.ExecutorInfo_DEFAULT.Enum(), ExecutorId: &mesos.ExecutorID{Value: new("new")}}
	for _, frame := range []*link.Down{
		launches(&link.Unit{Key: key(7), Info: &link.Unit_Task{Task: patient(task("new"), time.Second)}, Kill: &link.Kill{Revision: 1}}),
		launches(&link.Unit{Key: key(7), Info: &link.Unit_Task{Task: task("joins")}, ExecutorKey: key(2), Group: key(7)}),
		launches(&link.Unit{Key: key(7), Info: &link.Unit_Executor{Executor: executor}},
			&link.Unit{Key: key(8), Info: &link.Unit_Task{Task: task("new")}, ExecutorKey: key(7), Group: key(8)}),
		launches(&link.Unit{Key: key(7)}, &link.Unit{}),
		{Body: &link.Down_Orders{Orders: &link.Orders{
			Kills: []*link.Kill{{Key: key(3), Revision: 1, GraceNanos: new(int64(5))}}, Stop: []string{"other"}, HardStop: []string{"app"},
			ListTasks: []string{"app"}, Tokens: []*link.UploadToken{{App: "app", Token: "token"}}, WantList: true, HasList: new(uint64(1)),
		}}},
		{Body: &link.Down_Committed{Committed: &link.Committed{Updates: []*link.Committed_Entry{{Epoch: key(1).Epoch, Seq: 1, Number: 9}}}}},
		{Body: &link.Down_ExecutorMessage{ExecutorMessage: &link.ExecutorMessage{App: "other", ExecutorId: "executor", Data: []byte("data")}}},
		{Body: &link.Down_Lead{Lead: &link.Lead{ClusterId: "cluster", Masters: []string{master}}}},
		{Body: &link.Down_Rejected{Rejected: &link.Rejected{Message: "no", Gone: true}}},
	} {
		data, err := frame.MarshalVT()
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame := &link.Down{}
		if frame.UnmarshalVT(data) != nil {
			return
		}
		w := busyWorld(t)
		w.down(frame)
		w.pass(4 * time.Second)
		w.restart()
		w.pass(2 * time.Second)
	})
}

// FuzzJournalRecords changes or removes one record. The agent refuses to start, or starts without a panic.
func FuzzJournalRecords(f *testing.F) {
	w := busyWorld(f)
	w.exit(link.UnitKey{Epoch: 1, Seq: 1}, 0)
	w.pass(time.Second)
	keys := slices.Sorted(maps.Keys(w.journal))
	for i, key := range keys {
		f.Add(uint(i), w.journal[key], false)
		f.Add(uint(i), []byte{}, false)
		f.Add(uint(i), []byte{}, true)
	}
	f.Fuzz(func(t *testing.T, which uint, value []byte, remove bool) {
		changed := keys[which%uint(len(keys))]
		recovered, err := core.Recover(w.config, w.now, func(visit func(string, []byte) bool) {
			for _, key := range keys {
				if key != changed && !visit(key, w.journal[key]) || key == changed && !remove && !visit(key, value) {
					return
				}
			}
		})
		if err != nil {
			return
		}
		for _, event := range []core.Event{
			core.Tick{}, core.Written{},
			core.Received{Master: master, Frame: &link.Down{Epoch: 2, Body: &link.Down_Lead{Lead: &link.Lead{ClusterId: "cluster"}}}}, core.Written{},
			core.Received{Master: master, Frame: &link.Down{Epoch: 2, Body: &link.Down_Registered{Registered: &link.Registered{AgentId: agentID}}}}, core.Written{},
		} {
			recovered.Handle(w.now, event)
			recovered.Flush()
		}
		require.NotEmpty(t, recovered.AgentID())
	})
}
