package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const testCluster = "cluster"

func initCluster() *fsmpb.Command {
	return &fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: testCluster, Secret: []byte("secret")}}}
}

func frameworkInfo(id string) *mesos.FrameworkInfo {
	return &mesos.FrameworkInfo{User: new(""), Name: new("test"), Id: &mesos.FrameworkID{Value: &id}}
}

func putApp(id string) *fsmpb.Command {
	return &fsmpb.Command{Kind: &fsmpb.Command_PutApp{PutApp: &fsmpb.PutApp{Info: frameworkInfo(id)}}}
}

func finishApp(id string, grace time.Duration, force bool) *fsmpb.Command {
	return &fsmpb.Command{Kind: &fsmpb.Command_FinishApp{FinishApp: &fsmpb.FinishApp{App: id, Grace: int64(grace), Force: force}}}
}

func registerNode(id, declared string, inventory ...*link.HeldApp) *fsmpb.Command {
	info := &mesos.AgentInfo{Id: &mesos.AgentID{Value: &id}, Hostname: &id, Resources: resources.MustParse(declared).Proto(resources.Format{})}
	return &fsmpb.Command{Kind: &fsmpb.Command_RegisterNode{RegisterNode: &fsmpb.RegisterNode{
		Register: &link.Register{Info: info, Address: id + ":5051", Inventory: inventory},
	}}}
}

func taskInfo(id, wanted string) *mesos.TaskInfo {
	return &mesos.TaskInfo{
		Name: &id, TaskId: &mesos.TaskID{Value: &id}, AgentId: &mesos.AgentID{Value: new("")},
		Command: &mesos.CommandInfo{Value: new("true")}, Resources: resources.MustParse(wanted).Proto(resources.Format{}),
	}
}

func launchStep(executor string, tasks ...*mesos.TaskInfo) *fsmpb.Accept_Step {
	launch := &fsmpb.Launch{Group: executor != ""}
	for _, task := range tasks {
		packed, _, _ := PackTask(task)
		launch.Tasks = append(launch.Tasks, packed)
	}
	if executor != "" {
		info := &mesos.ExecutorInfo{ExecutorId: &mesos.ExecutorID{Value: &executor}, Resources: resources.MustParse("cpus:0.1").Proto(resources.Format{})}
		launch.Executor, _, _ = PackExecutor(info, "")
	}
	return &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Launch{Launch: launch}}
}

func operationStep(id, consumed, produced string) *fsmpb.Accept_Step {
	op := PackOperation(resources.Conversion{Consumed: resources.MustParse(consumed), Produced: resources.MustParse(produced)})
	op.Id = id
	return &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Operation{Operation: op}}
}

// acceptAll offers the app all that is free on the node.
func acceptAll(s *State, app, node string, steps ...*fsmpb.Accept_Step) *fsmpb.Command {
	accept := &fsmpb.Accept{App: app, Node: node, Role: "*", Steps: steps}
	if record := s.Node(node); record != nil {
		accept.Offered = record.Free().Encode()
	}
	return &fsmpb.Command{Kind: &fsmpb.Command_Accept{Accept: accept}}
}

func linkUpdate(unit *Unit, state mesos.TaskState) *link.Update {
	update := &link.Update{Key: unit.Key.Proto(), Number: unit.Latest.Number + 1, CpuNanos: 5}
	if unit.IsExecutor {
		update.ExecutorEnd = &link.ExecutorEnd{}
		return update
	}
	id := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, unit.Node, unit.Key, update.Number))
	update.Status = &mesos.TaskStatus{State: &state, Uuid: id[:], Message: new("because"), TaskId: &mesos.TaskID{Value: new(unit.ID)}}
	return update
}

func report(unit *Unit, state mesos.TaskState) *fsmpb.Command {
	updates := []*link.PackedUpdate{linkUpdate(unit, state).Pack()}
	return &fsmpb.Command{Kind: &fsmpb.Command_Report{Report: &fsmpb.Report{Node: unit.Node, Updates: updates}}}
}

func acknowledge(unit *Unit) *fsmpb.Command {
	return &fsmpb.Command{Kind: &fsmpb.Command_Acknowledge{Acknowledge: &fsmpb.Acknowledge{
		Node: unit.Node, Epoch: unit.Key.Epoch, Seq: unit.Key.Seq, Number: unit.Latest.Number,
	}}}
}

func release(node string, watermark link.UnitKey, apps ...string) *fsmpb.Command {
	return &fsmpb.Command{Kind: &fsmpb.Command_Release{Release: &fsmpb.Release{Node: node, Watermark: watermark.Proto(), Apps: apps}}}
}

func tidy() *fsmpb.Command { return &fsmpb.Command{Kind: &fsmpb.Command_Tidy{Tidy: &fsmpb.Tidy{}}} }

func saved(t require.TestingT, s *State) []byte {
	var out bytes.Buffer
	require.NoError(t, s.Save(&out))
	return out.Bytes()
}

// drawCommand favours commands that do something in s, and includes ones that make no sense.
func drawCommand(t *rapid.T, s *State) *fsmpb.Command {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "pick") }
	app, node, task := pick("cluster-0000", "cluster-0001", "foreign"), pick("n1", "n2", "n3"), pick("a", "b", "c", "d", "e", "f")
	wanted := pick("cpus:1", "cpus:0.5;ports:[1-1]", "mem:64;ports:[2-3]", "cpus:100")
	unit := &Unit{App: app, Node: node, ID: task}
	if units := slices.Collect(s.Units()); len(units) > 0 {
		unit = rapid.SampledFrom(units).Draw(t, "unit")
		app, node = unit.App, unit.Node
		if rapid.Bool().Draw(t, "elsewhere") {
			app, node = pick("cluster-0000", "cluster-0001", "foreign"), pick("n1", "n2", "n3")
		}
	}
	switch pick("app", "node", "node", "launch", "launch", "launch", "launch", "group", "operate", "report", "report", "report", "ack", "ack",
		"kill", "release", "rare") {
	case "app":
		return putApp(pick("", app))
	case "node":
		state := rapid.SampledFrom([]mesos.TaskState{mesos.TaskState_TASK_RUNNING, mesos.TaskState_TASK_FAILED}).Draw(t, "state")
		held := &Unit{Node: node, ID: task, Key: link.UnitKey{Epoch: 1, Seq: rapid.Uint64Range(1, 9).Draw(t, "seq")}}
		return registerNode(node, "cpus:4;mem:1024;ports:[1-9]", &link.HeldApp{Framework: frameworkInfo(app), Units: []*link.HeldUnit{{
			Unit: &link.Unit{Key: held.Key.Proto(), Role: "*", Info: &link.Unit_Task{Task: taskInfo(task, "mem:1")}}, Latest: linkUpdate(held, state),
		}}})
	case "launch":
		return acceptAll(s, app, node, launchStep("", taskInfo(task, wanted)))
	case "group":
		return acceptAll(s, app, node, launchStep(pick("x", "y"), taskInfo(task, wanted), taskInfo(pick("a", "g"), "cpus:0.1;ports:[3-3]")))
	case "operate":
		return acceptAll(s, app, node, operationStep(pick("", "op"), "mem:64", "mem(db):64"))
	case "report":
		return report(unit, mesos.TaskState(rapid.Int32Range(-1, 15).Draw(t, "state")))
	case "ack":
		return acknowledge(unit)
	case "kill":
		grace := rapid.Ptr(rapid.Int64Range(0, 3), true).Draw(t, "grace")
		return &fsmpb.Command{Kind: &fsmpb.Command_KillTask{KillTask: &fsmpb.KillTask{App: unit.App, Task: unit.ID, Grace: grace}}}
	case "release":
		return release(node, link.UnitKey{Epoch: s.Epoch, Seq: rapid.Uint64Range(0, 20).Draw(t, "watermark")}, app, app)
	}
	return rapid.SampledFrom([]*fsmpb.Command{
		finishApp(app, time.Minute, false), finishApp(app, time.Minute, true), tidy(), tidy(), initCluster(), {},
		{Kind: &fsmpb.Command_MarkUnreachable{MarkUnreachable: &fsmpb.MarkUnreachable{Node: node}}},
		{Kind: &fsmpb.Command_MarkGone{MarkGone: &fsmpb.MarkGone{Node: node}}},
		{Kind: &fsmpb.Command_LoseUnits{LoseUnits: &fsmpb.LoseUnits{Node: unit.Node, Keys: []*link.Key{{Epoch: unit.Key.Epoch, Seq: unit.Key.Seq}}}}},
		{Kind: &fsmpb.Command_BookStray{BookStray: &fsmpb.BookStray{Node: node, App: app}}},
		{Kind: &fsmpb.Command_RecordHardStop{RecordHardStop: &fsmpb.RecordHardStop{Node: node, App: app}}},
		{Kind: &fsmpb.Command_ShutdownExecutor{ShutdownExecutor: &fsmpb.ShutdownExecutor{App: app, Node: node, Executor: "x"}}},
		{Kind: &fsmpb.Command_SetNodeMode{SetNodeMode: &fsmpb.SetNodeMode{Node: node, Drain: &mesos.DrainConfig{MarkGone: new(true)}}}},
		{Kind: &fsmpb.Command_SetNodeMode{SetNodeMode: &fsmpb.SetNodeMode{Node: node}}},
		{Kind: &fsmpb.Command_SetRoles{SetRoles: &fsmpb.SetRoles{Weights: []*mesos.WeightInfo{{Role: &task, Weight: new(2.0)}}}}},
	}).Draw(t, "rare")
}
