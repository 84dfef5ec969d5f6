//go:build chaos

package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func TestTheJudgeFindsEachBrokenPromise(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(1000+second), 0) }
	end := func(state mesos.TaskState, message string) []*mesos.TaskStatus {
		return []*mesos.TaskStatus{{State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(), Message: &message, Uuid: []byte(message)}}
	}
	// in puts calls one after another.
	in := func(calls ...call) func(*ledger, *task) {
		return func(_ *ledger, task *task) {
			task.does, task.ends = sleeps, nil
			for i, c := range calls {
				c.sent, c.answered = at(2*i), at(2*i+1)
				task.calls = append(task.calls, c)
			}
		}
	}
	launched, killed, tornDown := call{verb: launch, outcome: done}, call{verb: kill, outcome: done}, call{verb: teardown, outcome: done}
	saw := func(what sighting) call { return call{verb: read, outcome: done, saw: what} }
	statusLost := end(mesos.TaskState_TASK_FAILED, "Command ended, but its exit status was lost")
	keeperKilledAt := func(second int) func(*ledger, *task) {
		return func(l *ledger, task *task) {
			task.ends, l.incidents = statusLost, []*incident{{killKeeper, "host", at(second), at(second + 1)}}
		}
	}
	diedAndWipedAt := func(second int, ended bool) func(*ledger, *task) {
		return func(l *ledger, task *task) {
			l.identities["host"] = []string{"old", "id", "new"}
			l.incidents = []*incident{{wipeAgent, "host", at(-9), at(-8)}, {wipeAgent, "host", at(second), at(second + 1)}}
			task.diedEarly, task.app.tornDown = true, at(20)
			if !ended {
				task.ends = nil
			}
		}
	}
	for name, test := range map[string]struct {
		spoil func(*ledger, *task)
		want  string
	}{
		"nothing":         {func(*ledger, *task) {}, ""},
		"a second start":  {func(_ *ledger, task *task) { task.pids = []int{7, 8} }, "started twice"},
		"a held port":     {func(_ *ledger, task *task) { task.clashed = true }, "still in use"},
		"a survivor":      {func(_ *ledger, task *task) { task.outlived = true }, "outlived"},
		"an early death":  {func(_ *ledger, task *task) { task.diedEarly = true }, "wrongly killed"},
		"no end":          {func(_ *ledger, task *task) { task.ends, task.endOwed = nil, true }, "end lost"},
		"two ends":        {func(_ *ledger, task *task) { task.ends = append(task.ends, statusLost...) }, "end changed"},
		"another code":    {func(_ *ledger, task *task) { task.code = 4 }, "untrue end"},
		"no start":        {func(_ *ledger, task *task) { task.pids = nil }, "untrue end"},
		"an unasked kill": {func(_ *ledger, task *task) { task.ends = end(mesos.TaskState_TASK_KILLED, "killed") }, "untrue end"},
		"a denied run":    {func(_ *ledger, task *task) { task.ends = end(mesos.TaskState_TASK_DROPPED, "") }, "untrue end"},
		"a new identity":  {func(l *ledger, _ *task) { l.identities["host"] = []string{"old", "id"} }, "2 identities"},

		"a status lost with its keeper": {keeperKilledAt(5), ""},
		"a status lost long after":      {keeperKilledAt(-5), "untrue end"},

		"a death by a wipe":                 {diedAndWipedAt(5, true), ""},
		"an unreported death by a wipe":     {diedAndWipedAt(15, false), ""},
		"a death before a wipe":             {diedAndWipedAt(15, true), "wrongly killed"},
		"an unreported death before a wipe": {diedAndWipedAt(60, false), "wrongly killed"},

		"a whole life":         {in(saw(absent), launched, saw(live), killed, saw(live), saw(ended), saw(absent), tornDown), ""},
		"a late launch":        {in(call{verb: launch, outcome: unknown}, saw(absent), saw(live)), ""},
		"a lost launch":        {in(launched, saw(absent)), "not linearizable"},
		"an end before a kill": {in(launched, saw(ended), killed), "not linearizable"},
		"a revived task":       {in(launched, killed, saw(ended), saw(live)), "not linearizable"},
		"a stale read":         {in(launched, tornDown, saw(live)), "not linearizable"},
		"a launch too late":    {in(tornDown, launched), "not linearizable"},
	} {
		t.Run(name, func(t *testing.T) {
			subject := &task{
				id: "t", code: 3, app: &app{}, agentID: "id", host: "host", launched: at(0), pids: []int{7}, known: true,
				ends: end(mesos.TaskState_TASK_FAILED, "Command exited with status 3"), endSeen: at(10),
			}
			l := &ledger{tasks: map[string]*task{"t": subject}, identities: map[string][]string{"host": {"id"}}}
			test.spoil(l, subject)
			if broken := l.judge(); test.want == "" {
				assert.Empty(t, broken)
			} else if assert.Len(t, broken, 1) {
				assert.Contains(t, broken[0], test.want)
			}
		})
	}
}

func TestTheEvidenceComesFromTheKernel(t *testing.T) {
	dir := t.TempDir()
	starts, err := os.Create(filepath.Join(dir, "starts"))
	require.NoError(t, err)
	defer starts.Close()
	subject := &task{id: "t1", host: "host"}
	w := &workload{ledger: &ledger{tasks: map[string]*task{"t1": subject}, starts: starts}, dir: dir, marker: harness.NewMarker(t)}
	script := w.describe(subject, 31000).Command.GetValue()

	first := harness.StartCommand(t, exec.Command("sh", "-c", script))
	w.marker.WaitSleepers(1)
	assert.Empty(t, w.dead(subject))
	assert.False(t, subject.clashed)

	harness.StartCommand(t, exec.Command("sh", "-c", script))
	w.marker.WaitSleepers(2)
	first.Signal(os.Kill)
	first.Wait()
	assert.Len(t, w.dead(subject), 1)
	assert.Len(t, subject.pids, 2)
	assert.True(t, subject.clashed)
}

func TestTheJudgeCatchesAClusterThatCutsTheGraceShort(t *testing.T) {
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:40;mem:12800", MasterFlags: []string{"--hard-stop-grace", "0"}})
	w := startWorkload(t, c, shape{frameworks: 4, lifetime: 2 * time.Second})
	harness.Eventually(t, "a verdict", func() error {
		launched, _ := w.progress()
		w.allowed.Store(int64(launched + minBatch))
		w.Lock()
		defer w.Unlock()
		if broken := w.judge(); !strings.Contains(strings.Join(broken, "\n"), "wrongly killed") {
			return fmt.Errorf("it found only %q", broken)
		}
		return nil
	})
}
