package fsm

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// heldState has 100 apps, each with one running task of about 400 bytes on every agent.
func heldState(b *testing.B, agents int) *State {
	s := New()
	apply := func(command *fsmpb.Command) *Result {
		result := &s.Apply(&fsmpb.Entry{Commands: []*fsmpb.Command{command}}).Results[0]
		if result.Err != nil || len(result.Refusals) > 0 {
			b.Fatal(result.Err, result.Refusals)
		}
		return result
	}
	apply(&fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: uuid.NewString()}}})
	var apps []string
	for range 100 {
		apps = append(apps, apply(&fsmpb.Command{Kind: &fsmpb.Command_PutApp{PutApp: &fsmpb.PutApp{Info: &mesos.FrameworkInfo{User: new(""), Name: new("")}}}}).App)
	}
	total, need := resources.MustParse("cpus:64;mem:65536"), resources.MustParse("cpus:0.1;mem:64").Encode()
	spec, status := []byte(strings.Repeat("x", 240)), []byte(strings.Repeat("x", 50))
	for range agents {
		node := uuid.NewString()
		apply(&fsmpb.Command{Kind: &fsmpb.Command_RegisterNode{RegisterNode: &fsmpb.RegisterNode{Register: &link.Register{
			Info: &mesos.AgentInfo{Id: &mesos.AgentID{Value: &node}, Hostname: &node, Resources: total.Proto(resources.Format{})},
		}}}})
		for i, app := range apps {
			id, seq := uuid.New(), uint64(i+1)
			task := &fsmpb.PackedUnit{Id: fmt.Sprintf("task-%x", id[:8]), Name: fmt.Sprintf("name of %x", id[:8]), Resources: need, Spec: spec}
			apply(&fsmpb.Command{Kind: &fsmpb.Command_Accept{Accept: &fsmpb.Accept{App: app, Node: node, Role: "*", Offered: need, Steps: []*fsmpb.Accept_Step{
				{Kind: &fsmpb.Accept_Step_Launch{Launch: &fsmpb.Launch{Tasks: []*fsmpb.PackedUnit{task}}}},
			}}}})
			apply(&fsmpb.Command{Kind: &fsmpb.Command_Report{Report: &fsmpb.Report{Node: node, Updates: []*link.PackedUpdate{
				{Epoch: 1, Seq: seq, Number: 1, State: int32(mesos.TaskState_TASK_RUNNING), Uuid: id[:], Status: status},
			}}}})
			apply(&fsmpb.Command{Kind: &fsmpb.Command_Acknowledge{Acknowledge: &fsmpb.Acknowledge{Node: node, Epoch: 1, Seq: seq, Number: 1}}})
		}
	}
	return s
}

// BenchmarkHeldTasks gives the state's own share of a master's memory, without a cluster.
func BenchmarkHeldTasks(b *testing.B) {
	for _, agents := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(100*agents), func(b *testing.B) {
			var s *State
			for b.Loop() {
				s = heldState(b, agents)
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/float64(100*agents), "B/task")

			var snapshot bytes.Buffer
			require.NoError(b, s.Copy().Save(&snapshot))
			b.ReportMetric(float64(snapshot.Len())/float64(100*agents), "saved-B/task")
			loaded, err := Load(&snapshot)
			require.NoError(b, err)
			require.Len(b, slices.Collect(loaded.Units()), 100*agents)
		})
	}
}
