package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

func subscribeRaw(t *testing.T, via *client.Client, framework *mesos.FrameworkInfo) (*client.Subscription, error) {
	framework.User, framework.Name = new(""), new("raw")
	return via.Subscribe(harness.Context(t), &schedulerpb.Call_Subscribe{FrameworkInfo: framework})
}

func TestSchedulerAPIStatuses(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3})
	subscription, err := subscribeRaw(t, c.Client, &mesos.FrameworkInfo{})
	require.NoError(t, err)
	heartbeat, err := subscription.Next()
	require.NoError(t, err)
	require.Equal(t, schedulerpb.Event_HEARTBEAT, heartbeat.GetType())
	away := c.Framework(harness.FailoverTimeout(600))
	away.HangUp()
	harness.Eventually(t, "the hang-up to be noticed", func() error {
		for _, framework := range c.State().Frameworks {
			if framework.ID == away.ID && framework.Connected {
				return fmt.Errorf("%s is connected", away.ID)
			}
		}
		return nil
	})

	const json, subscribe = "application/json", `{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"","name":"n"}}}`
	id, stream := subscription.FrameworkID().GetValue(), subscription.StreamID
	call := func(id, rest string) string { return fmt.Sprintf(`{"framework_id":{"value":%q},%s}`, id, rest) }
	revive := call(id, `"type":"REVIVE"`)
	for _, master := range []*harness.Node{c.Leader(), c.Follower()} {
		assert.Equal(t, http.StatusMethodNotAllowed, master.HTTP(http.MethodGet, "/api/v1/scheduler", nil, "").Code)
		for _, row := range []struct {
			contentType, accept, stream, body string
			code                              int
			says                              string
		}{
			{json, "", stream, revive, 202, ""},
			{json + "; charset=utf-8", "", stream, call(id, `"type":"SUPPRESS","kill":null,"newer":{}`), 202, ""},
			{"", "", stream, revive, 400, "Content-Type"},
			{"text/plain", "", stream, revive, 415, "Content-Type"},
			{json, "", stream, `{"type":`, 400, "malformed JSON"},
			{"application/x-protobuf", "", stream, revive, 400, "protobuf"},
			{json, "", stream, call(id, `"kill":null`), 400, "type"},
			{json, "", stream, `{"type":"REVIVE"}`, 400, "framework_id"},
			{json, "", stream, call(id, `"type":"KILL"`), 400, "kill"},
			{json, "", stream, call(id, `"type":"KILL","kill":{"task_id":{}}`), 400, "kill.task_id.value"},
			{json, "", stream, call(id, `"type":"ACKNOWLEDGE","acknowledge":{"agent_id":{"value":"a"},"task_id":{"value":"t"},"uuid":"AQI="}`), 400, "uuid"},
			{json, "", "", call(id, subscribe[1:len(subscribe)-1]), 400, "framework_id"},
			{json, "text/html", "", subscribe, 406, "Accept"},
			{json, "", stream, subscribe, 400, "Mesos-Stream-Id"},
			{json, "", stream, call("never-seen", `"type":"REVIVE"`), 400, "Framework cannot be found"},
			{json, "", stream, call(away.ID, `"type":"REVIVE"`), 403, "Framework is not subscribed"},
			{json, "", "", revive, 400, "Mesos-Stream-Id"},
			{json, "", "wrong", revive, 400, "stream ID"},
			{json, "", stream, call(id, `"type":"UNKNOWN"`), 501, ""},
		} {
			header := http.Header{}
			for name, value := range map[string]string{"Content-Type": row.contentType, "Accept": row.accept, "Mesos-Stream-Id": row.stream} {
				if value != "" {
					header.Set(name, value)
				}
			}
			answer := master.HTTP(http.MethodPost, "/api/v1/scheduler", header, row.body)
			assert.Equal(t, row.code, answer.Code, "%+v: %s", row, answer.Body)
			assert.Contains(t, strings.ToLower(answer.Body), strings.ToLower(row.says), "%+v", row)
		}
		redirect := master.HTTP(http.MethodGet, "/redirect", nil, "")
		assert.Equal(t, http.StatusTemporaryRedirect, redirect.Code)
		assert.Equal(t, "//"+c.Leader().Address, redirect.Header.Get("Location"))
		assert.Regexp(t, `"version": ?"1\.11\.0"`, string(master.Get("/version")))
		assert.Contains(t, string(master.Get("/version")), `"reeve_version"`)
		assert.Empty(t, master.Get("/health"))
		assert.Contains(t, string(master.Get("/master/state.json")), id)
	}
}

func TestRefusedSubscriptions(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	ended := c.Framework()
	ended.Call(&schedulerpb.Call{Type: schedulerpb.Call_TEARDOWN.Enum()})
	for says, framework := range map[string]*mesos.FrameworkInfo{
		"Framework has been removed": {Id: ended.Scheduler.FrameworkID()},
		"MULTI_ROLE":                 {Roles: []string{"a"}},
		"a b":                        {Role: new("a b")},
		"../x":                       {Id: &mesos.FrameworkID{Value: new("../x")}},
	} {
		_, err := subscribeRaw(t, c.Client, framework)
		assert.ErrorAs(t, err, new(*client.RefusedError))
		assert.ErrorContains(t, err, says)
	}
	assert.Empty(t, c.State().Frameworks)
}

func TestBadLaunchesStartNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	marker, starts := harness.NewMarker(t), filepath.Join(c.Dir, "starts")
	f, agent := c.Framework(), c.Agents[0].AgentID()
	f.Run(harness.Task("taken", marker.Sleep()))
	pids := marker.WaitSleepers(1)
	task := func(id string) *mesos.TaskInfo {
		info := harness.Task(id, "echo '"+id+"' >>"+starts)
		info.AgentId = agent
		return info
	}
	large, elsewhere, idle := task("large"), task("elsewhere"), task("idle")
	large.Resources, elsewhere.AgentId, idle.Command = harness.Resources("cpus:64;mem:32"), &mesos.AgentID{Value: new("other")}, nil
	bad := map[*mesos.TaskInfo]string{
		large: "cpus:64", elsewhere: "agent", idle: "CommandInfo", task("taken"): "duplicate",
		task("../x"): "slash", task(".."): "disallowed", task(""): "empty", task("a\nb"): "control",
	}
	tasks := []*mesos.TaskInfo{task("sibling")}
	for info := range bad {
		tasks = append(tasks, info)
	}
	offers := f.TakeOffers(agent, harness.Resources("cpus:2")...)
	f.Accept(offers, client.Launch(tasks...))
	for info, says := range bad {
		status := f.WaitState(info.GetTaskId().GetValue(), mesos.TaskState_TASK_ERROR)
		assert.Equal(t, mesos.TaskStatus_REASON_TASK_INVALID, status.GetReason())
		assert.Equal(t, mesos.TaskStatus_SOURCE_MASTER, status.GetSource())
		assert.Empty(t, status.GetUuid())
		assert.Contains(t, status.GetMessage(), says)
	}

	f.Accept(offers, client.Launch(task("late")))
	assert.Equal(t, mesos.TaskStatus_REASON_INVALID_OFFERS, f.WaitState("late", mesos.TaskState_TASK_LOST).GetReason())

	f.WaitState("sibling", mesos.TaskState_TASK_FINISHED)
	require.Equal(t, pids, marker.Sleepers())
	f.Kill("taken")
	f.WaitAllOffered()
	require.Equal(t, "sibling\n", harness.WaitFile(t, starts))
}

func TestUpdatesAreOrderedAndRedeliveredUntilAcknowledged(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1})
	f := c.Framework(harness.NoAcknowledgements)
	f.Launch(harness.Task("t", "exit 42"))
	f.WaitAllOffered()

	// The task has ended, but each update waits for the one before it to be acknowledged.
	var status *mesos.TaskStatus
	for _, state := range []mesos.TaskState{mesos.TaskState_TASK_STARTING, mesos.TaskState_TASK_RUNNING, mesos.TaskState_TASK_FAILED} {
		if status != nil {
			f.Call(client.Acknowledge(status))
		}
		status = f.WaitState("t", state)
		updates := f.Updates("t")
		require.Equal(t, state, updates[len(updates)-1].GetState())
	}
	require.Equal(t, "Command exited with status 42", status.GetMessage())

	before := len(f.Updates("t"))
	c.Leader().Kill()
	f.WaitEvents(schedulerpb.Event_SUBSCRIBED, 2)
	f.Call(client.Reconcile("t", "stranger"))
	isAnswer := func(s *mesos.TaskStatus) bool { return s.GetReason() == mesos.TaskStatus_REASON_RECONCILIATION }
	require.NotEqual(t, mesos.TaskState_TASK_LOST, f.WaitUpdate("t", isAnswer).GetState())
	harness.Eventually(t, "the new leader to deliver the same end", func() error {
		for _, again := range f.Updates("t")[before:] {
			if string(again.GetUuid()) == string(status.GetUuid()) {
				return nil
			}
			// The last acknowledgement may have died with the leader.
			if again.Uuid != nil {
				f.Call(client.Acknowledge(again))
			}
		}
		return fmt.Errorf("the updates are %v", f.Updates("t"))
	})
	require.Equal(t, mesos.TaskState_TASK_LOST, f.WaitUpdate("stranger", isAnswer).GetState())
}

func TestKillHonoursTheKillPolicy(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	marker, f := harness.NewMarker(t), c.Framework(harness.With(mesos.FrameworkInfo_Capability_TASK_KILLING_STATE))
	policy := func(grace time.Duration) *mesos.KillPolicy {
		return &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(grace))}}
	}
	deaf := "trap '' TERM; " + marker.Sleep()
	patient := harness.Task("patient", deaf)
	patient.KillPolicy = policy(time.Hour)
	f.Run(patient, harness.Task("deaf", deaf), harness.Task("polite", "trap 'exit 0' TERM; sleep "+marker.String()+" & wait"))
	marker.WaitSleepers(3)

	began := time.Now()
	for _, id := range []string{"patient", "deaf", "polite", "stranger"} {
		f.Kill(id)
	}
	require.Equal(t, "Command exited with status 0", f.WaitState("polite", mesos.TaskState_TASK_KILLED).GetMessage())
	require.Equal(t, mesos.TaskStatus_REASON_RECONCILIATION, f.WaitState("stranger", mesos.TaskState_TASK_LOST).GetReason())
	require.Equal(t, "Command terminated with signal Killed", f.WaitState("deaf", mesos.TaskState_TASK_KILLED).GetMessage())
	require.GreaterOrEqual(t, time.Since(began), 3*time.Second)
	f.WaitState("patient", mesos.TaskState_TASK_KILLING)
	require.Len(t, marker.Sleepers(), 1)

	sooner := client.Kill("patient")
	sooner.Kill.KillPolicy = policy(0)
	f.Call(sooner)
	f.WaitState("patient", mesos.TaskState_TASK_KILLED)
	require.Empty(t, marker.PIDs())
}

func TestASchedulerThatFailsOverKeepsItsTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	marker, first := harness.NewMarker(t), c.Framework(harness.FailoverTimeout(600))
	first.Run(harness.Task("t", marker.Sleep()))
	pids := marker.WaitSleepers(1)

	second := c.Framework(harness.Resuming(first.ID), harness.FailoverTimeout(600))
	require.ErrorContains(t, first.WaitClosed(), "Framework failed over")
	second.HangUp()
	third := c.Framework(harness.Resuming(first.ID), harness.FailoverTimeout(0.5))
	third.Call(client.Reconcile())
	third.WaitState("t", mesos.TaskState_TASK_RUNNING)
	require.Equal(t, pids, marker.Sleepers())

	began := time.Now()
	third.HangUp()
	marker.WaitGone()
	require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
}

func TestDeclinedAndSuppressedOffersGoToOthersUntilRevived(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1})
	f, other := c.Framework(), c.Framework()
	for _, refuse := range []func([]*mesos.Offer){
		func(offers []*mesos.Offer) { f.Call(client.Decline(time.Hour, offers...)) },
		func(offers []*mesos.Offer) { f.Call(client.Suppress()); f.Call(client.Decline(0, offers...)) },
	} {
		refuse(f.TakeOffers(nil))
		// Each round frees the agent while f alone could be offered it.
		for range 3 {
			other.WaitAllOffered()
		}
		require.Empty(t, f.Offers())
		f.Call(client.Revive())
	}
	f.WaitAllOffered()
}
