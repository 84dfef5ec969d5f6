package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
)

func (w *world) from(address, cluster string, epoch, term uint64, frames ...*link.Down) {
	lead := &link.Down{Body: &link.Down_Lead{Lead: &link.Lead{ClusterId: cluster}}}
	for _, frame := range append([]*link.Down{lead}, frames...) {
		frame.Epoch, frame.Term = epoch, term
		w.handle(core.Received{Master: address, Frame: frame})
		w.settle()
	}
}

func TestOnlyTheCurrentLeaderOfItsOwnClusterIsObeyed(t *testing.T) {
	for name, c := range map[string]struct {
		cluster     string
		epoch, term uint64
		complaint   string
	}{
		"an earlier term":  {"cluster", 5, 6, "ignoring the master"},
		"an earlier epoch": {"cluster", 4, 99, "ignoring the master"},
		"another cluster":  {"other", 9, 99, "reeve agent --work-dir /work --cleanup"},
		"a later term":     {"cluster", 5, 8, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.epoch, w.term = 5, 7
			w.restart()
			key := w.run("app", task("a"))
			w.away = true
			w.restart()
			w.from(master, c.cluster, c.epoch, c.term,
				&link.Down{Body: &link.Down_Registered{Registered: &link.Registered{AgentId: agentID}}},
				&link.Down{Body: &link.Down_Orders{Orders: &link.Orders{HardStop: []string{"app"}}}})
			require.Equal(t, c.complaint != "", w.alive(key))
			notices := effects[core.Notice](w)
			assert.Contains(t, notices[len(notices)-1].Text, c.complaint)
		})
	}
}

func TestASecondAddressOfTheLeaderStandsBy(t *testing.T) {
	w := newWorld(t)
	lastMaster := func() string {
		w.pass(time.Second)
		sends := effects[core.Send](w)
		return sends[len(sends)-1].Master
	}
	w.from("alias:5050", "cluster", 1, 1)
	assert.Equal(t, master, lastMaster())
	w.handle(core.Disconnected{Master: master})
	assert.Equal(t, "alias:5050", lastMaster())
}

func TestOnlyASilentLeaderIsDialledAgain(t *testing.T) {
	w := newWorld(t)
	w.pass(time.Minute)
	require.Empty(t, effects[core.Redial](w))
	w.away = true
	w.pass(time.Minute)
	assert.Equal(t, []core.Redial{{Master: master}}, effects[core.Redial](w))
}

func TestTheWatermarkPassesOnlyContiguousLaunches(t *testing.T) {
	w := newWorld(t)
	w.away = true
	first := w.launch("app", task("first"))
	w.away = false
	second := w.run("app", task("second"))
	require.Empty(t, w.processes)
	w.pass(2 * time.Second)
	require.True(t, w.alive(first) && w.alive(second))
	assert.Equal(t, second, w.watermark)

	w.order(&link.Orders{HardStop: []string{"app"}})
	w.requireEmpty()
	w.restart()
	w.push(0)
	w.requireEmpty()
}

func TestARestoredClusterIsSentTheInventory(t *testing.T) {
	w := newWorld(t)
	key := w.run("app", task("a"))
	w.restart()
	require.Empty(t, w.register.Inventory)
	w.epoch, w.seq, w.launches = 2, 0, nil
	w.lead()
	w.pass(time.Second)
	require.Len(t, w.register.Inventory, 1)
	held := w.register.Inventory[0].Units[0]
	assert.Equal(t, key, held.Unit.Key.Value())
	assert.Equal(t, "TASK_RUNNING", describe(held.Latest.Status))
	assert.Equal(t, link.UnitKey{Epoch: 2}, w.watermark)
	assert.EqualValues(t, 1, w.list.Apps[0].Epoch)
	assert.True(t, w.alive(key))
}

func TestAnEndIsResentAndListedUntilItIsCommitted(t *testing.T) {
	w := newWorld(t)
	key := w.run("app", task("a"))
	w.leaderDeaf = true
	w.exit(key, 0)
	w.settle()
	for _, lose := range []func(){func() { w.pass(10 * time.Second) }, w.restart} {
		delete(w.updates, key)
		lose()
		require.NotNil(t, w.end(key))
		require.Equal(t, link.UnitDigest(key, 0), w.list.Apps[0].Digest)
	}
	w.leaderDeaf = false
	w.pass(3 * time.Second)
	assert.Zero(t, w.list.Apps[0].Units)
}

func TestAFinishedAppGoesThroughItsPhases(t *testing.T) {
	w := newWorld(t)
	w.deaf = true
	key, bystander := w.run("app", patient(task("a"), time.Minute)), w.run("other", task("b"))
	phase := func() link.Phase {
		w.pass(time.Second)
		return w.list.Apps[0].Phase
	}
	require.Equal(t, link.Phase_RUNNING, phase())
	w.order(&link.Orders{Stop: []string{"app"}})
	require.Equal(t, link.Phase_STOPPING, phase())
	w.pass(58 * time.Second)
	require.True(t, w.alive(key))
	w.pass(time.Second)
	require.Equal(t, link.Phase_UPLOADING_LOGS, phase())
	w.restart()
	require.Equal(t, link.Phase_UPLOADING_LOGS, phase())
	require.Len(t, effects[core.Upload](w), 2)

	w.handle(core.Uploaded{App: "app", Keys: []link.UnitKey{key}, Lost: true})
	w.settle()
	assert.Equal(t, "other", w.list.Apps[0].App, "the leader is told at once")
	assert.Equal(t, []string{"app"}, w.list.LogsLost)
	assert.True(t, w.alive(bystander))
}

func TestAHardStopKillsEvenWhileTheJournalHangs(t *testing.T) {
	w := newWorld(t)
	w.deaf = true
	uploading, key := w.run("app", task("a")), w.run("app", patient(task("b"), time.Hour))
	w.exit(uploading, 0)
	w.settle()
	w.holdBack, w.leaderDeaf = holding[core.Write], true
	w.order(&link.Orders{HardStop: []string{"app"}})
	w.pass(time.Second)
	require.False(t, w.alive(key))
	require.Equal(t, []core.DropApp{{App: "app"}}, effects[core.DropApp](w))
	require.Len(t, w.list.Apps, 1)
	w.holdBack = nil
	w.requireEmpty()
}

func TestFenceAfter(t *testing.T) {
	for _, after := range []time.Duration{0, 30 * time.Second} {
		w := newWorld(t, func(c *core.Config) { c.FenceAfter = after })
		w.deaf = true
		key := w.run("app", patient(task("a"), time.Hour))
		w.pass(time.Minute)
		w.away = true
		w.pass(29 * time.Second)
		require.Empty(t, effects[core.Terminate](w))
		w.pass(5 * time.Second)
		require.Equal(t, after == 0, w.alive(key))
		w.away = false
		w.lead()
		if after > 0 {
			assert.Contains(t, w.ending(key), "TASK_GONE REASON_AGENT_DISCONNECTED")
		}
	}
}

func TestOnlyARejectionAsGoneRetiresTheAgent(t *testing.T) {
	w := newWorld(t)
	for _, gone := range []bool{false, true} {
		w.down(&link.Down{Body: &link.Down_Rejected{Rejected: &link.Rejected{Message: "no", Gone: gone}}})
		w.settle()
		assert.Equal(t, gone, len(effects[core.Retire](w)) > 0)
	}
}
