package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const firstApp = "cluster-0000"

// do applies one command a second after the last.
func do(s *State, command *fsmpb.Command) Result {
	return s.Apply(&fsmpb.Entry{Time: int64(s.Time + time.Second), Commands: []*fsmpb.Command{command}}).Results[0]
}

// running has one app, with task "a" running on the first of two agents.
func running(t testing.TB) *State {
	s := New()
	for _, command := range []*fsmpb.Command{initCluster(), putApp(""), registerNode("n1", "cpus:4;ports:[1-9]"), registerNode("n2", "cpus:4")} {
		require.NoError(t, do(s, command).Err)
	}
	require.Empty(t, do(s, acceptAll(s, firstApp, "n1", launchStep("", taskInfo("a", "cpus:1")))).Refusals)
	do(s, report(s.Task(firstApp, "a"), mesos.TaskState_TASK_RUNNING))
	return s
}

func TestARepeatedLaunchIsARetryWhicheverOfferItNames(t *testing.T) {
	s := running(t)
	stale := acceptAll(s, firstApp, "", launchStep("", taskInfo("a", "cpus:1")), launchStep("", taskInfo("b", "cpus:1")))
	stale.GetAccept().InvalidOffers = "it was used"
	result := do(s, stale)
	assert.Equal(t, []string{"a"}, result.Retries)
	assert.Equal(t, []Refusal{{
		"b", mesos.TaskState_TASK_DROPPED, mesos.TaskStatus_REASON_INVALID_OFFERS, "Task launched with invalid offers: it was used",
	}}, result.Refusals)

	assert.Equal(t, []string{"a"}, do(s, acceptAll(s, firstApp, "n2", launchStep("", taskInfo("a", "cpus:1")))).Retries)
	assert.Zero(t, s.Node("n2").Units)

	twice := launchStep("", taskInfo("c", "cpus:1"))
	result = do(s, acceptAll(s, firstApp, "n2", launchStep("", taskInfo("a", "cpus:2")), twice, twice))
	require.Len(t, result.Refusals, 2)
	assert.Equal(t, "Task has duplicate ID: a", result.Refusals[0].Message)
	assert.Equal(t, "Task has duplicate ID: c", result.Refusals[1].Message)
	assert.Equal(t, "cpus:3", result.Unused.String())
}

func TestAGroupIsBookedWholeOrNotAtAll(t *testing.T) {
	s := running(t)
	result := do(s, acceptAll(s, firstApp, "n1", launchStep("x", taskInfo("b", "ports:[1-2]"), taskInfo("c", "ports:[2-3]"))))
	require.Len(t, result.Refusals, 2)
	assert.Equal(t, mesos.TaskStatus_REASON_TASK_GROUP_INVALID, result.Refusals[1].Reason)
	assert.Equal(t, "cpus:1", s.Node("n1").Used.String())

	do(s, acceptAll(s, firstApp, "n1", launchStep("x", taskInfo("b", "cpus:1")), launchStep("x", taskInfo("c", "cpus:1"))))
	assert.Equal(t, "cpus:3.1", s.Node("n1").Used.String(), "the executor is paid for once")
}

func TestAnEndIsKeptUntilAcknowledgedAndNeverChanges(t *testing.T) {
	s := running(t)
	for range 2 * maxPending {
		do(s, report(s.Task(firstApp, "a"), mesos.TaskState_TASK_RUNNING))
	}
	do(s, report(s.Task(firstApp, "a"), mesos.TaskState_TASK_FAILED))
	do(s, report(s.Task(firstApp, "a"), mesos.TaskState_TASK_FINISHED))
	task := s.Task(firstApp, "a")
	require.Len(t, task.Pending, maxPending)
	assert.Equal(t, uint64(1), task.Pending[0].Number)
	assert.Equal(t, mesos.TaskState_TASK_FAILED, task.Pending[maxPending-1].State)
	assert.True(t, s.Node("n1").Used.IsEmpty())

	do(s, acknowledge(task))
	assert.Nil(t, s.Task(firstApp, "a"))
	history := slices.Collect(s.History(firstApp))
	require.Len(t, history, 1)
	assert.Equal(t, "because", history[0].Status(history[0].Latest).GetMessage())
}

func TestResourcesStayBookedUntilTheAgentHasCaughtUp(t *testing.T) {
	s := running(t)
	do(s, release("n1", s.Node("n1").Last, firstApp))
	assert.Equal(t, "cpus:1", s.Node("n1").Used.String(), "a live app is never released with tasks")

	do(s, finishApp(firstApp, time.Minute, false))
	do(s, release("n1", link.UnitKey{Epoch: 1}, firstApp))
	assert.Equal(t, "cpus:1", s.Node("n1").Used.String())

	do(s, release("n1", s.Node("n1").Last, firstApp))
	assert.True(t, s.Node("n1").Used.IsEmpty())
	assert.Zero(t, s.App(firstApp).Bookings)
}

func TestOnlyForceMovesTheHardStopAndItEndsTheToken(t *testing.T) {
	s := running(t)
	token := s.UploadToken("n1", firstApp, s.Time+time.Hour)
	do(s, finishApp(firstApp, time.Minute, false))
	due := s.Time + time.Minute
	do(s, finishApp(firstApp, 0, false))
	assert.Equal(t, due, s.App(firstApp).Finish.HardStopAt)
	record := &fsmpb.Command{Kind: &fsmpb.Command_RecordHardStop{RecordHardStop: &fsmpb.RecordHardStop{Node: "n1", App: firstApp}}}
	require.Error(t, do(s, record).Err)
	node, app, err := s.CheckUploadToken(token, s.Time)
	require.NoError(t, err)
	assert.Equal(t, []string{"n1", firstApp}, []string{node, app})
	_, _, err = s.CheckUploadToken(token+"x", s.Time)
	require.ErrorContains(t, err, "not issued")
	_, _, err = s.CheckUploadToken(s.UploadToken("n1", firstApp, s.Time-1), s.Time)
	require.ErrorContains(t, err, "expired")

	do(s, finishApp(firstApp, time.Minute, true))
	require.NoError(t, do(s, record).Err)
	require.NoError(t, do(s, record).Err)
	assert.Len(t, s.HardStops, 1)
	_, _, err = s.CheckUploadToken(token, s.Time)
	assert.ErrorContains(t, err, "withdrawn")
}

func TestAFinishedAppIsRecognisedAfterItsRecordIsPruned(t *testing.T) {
	s := New()
	do(s, initCluster())
	ids := []string{do(s, putApp("brought-along")).App}
	for range maxFinishedApps + 5 {
		ids = append(ids, do(s, putApp("")).App)
	}
	for _, id := range ids {
		do(s, finishApp(id, 0, false))
	}
	for s.NeedsTidy(s.Time) {
		do(s, tidy())
	}
	assert.Len(t, slices.Collect(s.Apps()), maxFinishedApps)
	require.NoError(t, s.BeginEpoch(9))
	for _, id := range ids[:2] {
		require.Nil(t, s.App(id))
		require.ErrorIs(t, do(s, putApp(id)).Err, ErrAppFinished)
		require.NoError(t, do(s, finishApp(id, 0, false)).Err)
	}
	require.ErrorIs(t, do(s, finishApp("cluster-9999", 0, false)).Err, ErrUnknownApp)
	assert.NotContains(t, do(s, putApp("")).App, testCluster, "a new epoch has a new prefix")
}

func TestHistoryIsBoundedByCountAndAge(t *testing.T) {
	s := running(t)
	for i := range maxHistoryPerApp + 10 {
		id := fmt.Sprint(i)
		do(s, acceptAll(s, firstApp, "n2", launchStep("", taskInfo(id, "cpus:1"))))
		do(s, report(s.Task(firstApp, id), mesos.TaskState_TASK_FINISHED))
		do(s, acknowledge(s.Task(firstApp, id)))
	}
	assert.Equal(t, "10", slices.Collect(s.History(firstApp))[0].ID)
	require.False(t, s.NeedsTidy(s.Time))
	s.Time += 2 * maxAge
	do(s, tidy())
	assert.Zero(t, s.App(firstApp).Archived)
}

func TestAWipedAgentsOldIdentityIsRetired(t *testing.T) {
	s := running(t)
	wiped := registerNode("n3", "cpus:4")
	wiped.GetRegisterNode().Register.Info.Hostname, wiped.GetRegisterNode().Register.Address = new("n1"), "n1:5051"
	require.NoError(t, do(s, wiped).Err)
	task := s.Task(firstApp, "a")
	assert.Equal(t, mesos.TaskState_TASK_GONE, task.Latest.State)
	assert.Contains(t, task.Status(task.Latest).GetMessage(), "work dir was wiped")
	assert.ErrorIs(t, do(s, registerNode("n1", "cpus:4")).Err, ErrNodeGone)
}

func TestARestoredStateAdoptsWhatAgentsHold(t *testing.T) {
	s := running(t)
	require.NoError(t, s.BeginEpoch(5))
	held := func(app string, seq uint64) *link.HeldApp {
		unit := &Unit{ID: "new", Key: link.UnitKey{Epoch: 1, Seq: seq}}
		return &link.HeldApp{Framework: frameworkInfo(app), Units: []*link.HeldUnit{{
			Unit:   &link.Unit{Key: unit.Key.Proto(), Info: &link.Unit_Task{Task: taskInfo("new", "cpus:2")}},
			Latest: linkUpdate(unit, mesos.TaskState_TASK_RUNNING),
		}}}
	}
	require.NoError(t, do(s, registerNode("n1", "cpus:4", held(firstApp, 2), held("cluster-0001", 3))).Err)
	assert.Equal(t, mesos.TaskState_TASK_GONE, s.Task(firstApp, "a").Latest.State, "an earlier epoch's launch is never started again")
	assert.True(t, s.App("cluster-0001").Live())
	assert.Equal(t, mesos.TaskState_TASK_RUNNING, s.Task("cluster-0001", "new").Latest.State)
	assert.Equal(t, "cpus:4", s.Node("n1").Used.String())
}

func TestANewerOrDamagedFormatIsRefused(t *testing.T) {
	newer, err := frame.Append(nil, &fsmpb.Header{Version: FormatVersion + 1})
	require.NoError(t, err)
	_, err = Load(bytes.NewReader(newer))
	require.ErrorContains(t, err, "upgrade reeve")
	_, err = DecodeEntry(newer[1:])
	require.ErrorContains(t, err, "upgrade reeve")

	whole := saved(t, running(t))
	for size := range whole {
		_, err := Load(bytes.NewReader(whole[:size]))
		require.ErrorContains(t, err, "reeve restore", "cut to %d bytes", size)
	}
}

func FuzzApply(f *testing.F) {
	s := running(f)
	task := s.Task(firstApp, "a")
	for _, command := range []*fsmpb.Command{
		putApp("x"), finishApp(firstApp, 0, true), registerNode("n1", "cpus:1"), report(task, mesos.TaskState_TASK_LOST), acknowledge(task),
		acceptAll(s, firstApp, "n1", launchStep("x", taskInfo("b", "cpus:1")), operationStep("op", "cpus:1", "cpus(db):1")),
		release("n1", task.Key, firstApp),
	} {
		data, err := (&fsmpb.Entry{Version: FormatVersion, Commands: []*fsmpb.Command{command, tidy()}}).MarshalVT()
		require.NoError(f, err)
		f.Add(data, false)
	}
	f.Fuzz(func(t *testing.T, data []byte, restored bool) {
		entry, err := DecodeEntry(data)
		if err != nil {
			return
		}
		s := running(t)
		if restored {
			require.NoError(t, s.BeginEpoch(2))
		}
		s.Apply(entry)
		_, err = Load(bytes.NewReader(saved(t, s)))
		require.NoError(t, err)
	})
}

func FuzzLoad(f *testing.F) {
	f.Add(saved(f, running(f)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := Load(bytes.NewReader(data)); err == nil {
			require.NotEmpty(t, saved(t, s))
		}
	})
}

func TestAnEndWhoseStatusCannotBeReadIsStillToldAsAnEnd(t *testing.T) {
	s := running(t)
	end := report(s.Task(firstApp, "a"), mesos.TaskState_TASK_FAILED)
	update := end.GetReport().Updates[0]
	update.Status = append(update.Status, "\x6a\x02\x22\x00"...) // a container ID without its required value
	do(s, end)
	task := s.Task(firstApp, "a")
	status := task.Status(task.Latest)
	_, err := status.MarshalVT()
	require.NoError(t, err)
	assert.Equal(t, mesos.TaskState_TASK_FAILED, status.GetState())
	assert.Equal(t, "a", status.GetTaskId().GetValue())
	assert.Contains(t, status.GetMessage(), "cannot be read")
}
