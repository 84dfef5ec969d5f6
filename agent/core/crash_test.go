package core_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

func TestMain(m *testing.M) {
	// The command line may still choose others.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	os.Exit(m.Run())
}

// history plays choices against a world: launches, exits, orders, effects in
// any order, and crashes between any two of them.
type history struct {
	*world
	executors map[link.UnitKey]mesos.ExecutorInfo_Type
	// wanted are the command tasks that nothing has given a reason to end.
	wanted map[link.UnitKey]bool
	// exited holds the exit codes of command tasks that ended by themselves.
	exited map[link.UnitKey]int32
}

func (h *history) play(choice, pick int) {
	key := link.UnitKey{Epoch: 1, Seq: uint64(pick)%(h.seq+1) + 1}
	name := func() string { return fmt.Sprint("t", h.seq+1) }
	kind := []mesos.ExecutorInfo_Type{builtIn, custom}[pick%2]
	switch choice {
	case 0:
		h.wanted[h.launch("live", task(name()))] = true
	case 1:
		executor, _ := h.launchUnder("app", kind, link.UnitKey{}, task(fmt.Sprint("t", h.seq+2)), task(fmt.Sprint("t", h.seq+3)))
		h.executors[executor] = kind
	case 2:
		if kind, ok := h.executors[key]; ok {
			h.launchUnder("app", kind, key, task(name()))
		}
	case 3:
		delete(h.wanted, key)
		h.kill(key)
	case 4:
		if h.alive(key) {
			if h.wanted[key] {
				h.exited[key] = int32(pick % 3)
			}
			delete(h.wanted, key)
			h.exit(key, int32(pick%3)<<8)
		}
	case 5:
		if h.alive(key) {
			delete(h.wanted, key)
			h.limited[h.processes[key].container] = outOfMemory
			h.exit(key, sigkill)
		}
	case 6:
		h.subscribe(key, &executorpb.Call_Subscribe{})
	case 7:
		state := []mesos.TaskState{mesos.TaskState_TASK_RUNNING, mesos.TaskState_TASK_FINISHED}[pick%2]
		h.update(key, executorUpdate(fmt.Sprint("t", key.Seq+1), state, pick))
	case 8:
		h.crashMidway(pick)
	case 9:
		h.now.Uptime += time.Duration(pick%4) * time.Second
		h.handle(core.Tick{})
	case 10:
		switch pick % 4 {
		case 0:
			clear(h.wanted)
			clear(h.exited)
			h.reboot()
		case 1:
			h.order(&link.Orders{Stop: []string{"app"}})
		default:
			h.deaf, h.leaderDeaf = pick%3 == 0, pick%5 == 0
		}
	default:
		for n := 0; n <= choice-11 && len(h.pending) > 0; n++ {
			h.carryOut(pick % len(h.pending))
		}
	}
}

// crashMidway crashes after an effect has happened, and before the core hears of it.
func (h *history) crashMidway(pick int) {
	if len(h.pending) > 0 {
		switch e := h.pending[pick%len(h.pending)].(type) {
		case core.Write:
			h.store(e)
		case core.Start:
			h.fork(e.Spec)
		}
	}
	h.crash()
}

func playAll(t *rapid.T, moves [][2]int) *history {
	h := &history{newWorld(t), map[link.UnitKey]mesos.ExecutorInfo_Type{}, map[link.UnitKey]bool{}, map[link.UnitKey]int32{}}
	for _, move := range moves {
		h.play(move[0], move[1])
	}
	h.leaderDeaf = false
	h.pass(20 * time.Second)
	return h
}

func TestPromisesHoldAcrossAnyCrash(t *testing.T) {
	move := rapid.Custom(func(t *rapid.T) [2]int {
		// The scrambling undoes rapid's liking for small numbers.
		return [2]int{rapid.IntRange(0, 9999).Draw(t, "choice") * 7 % 22, rapid.IntRange(0, 999).Draw(t, "pick")}
	})
	rapid.Check(t, func(t *rapid.T) {
		moves := rapid.SliceOfN(move, 60, 300).Draw(t, "moves")
		h := playAll(t, moves)
		again := playAll(t, moves)
		require.True(t, maps.EqualFunc(h.journal, again.journal, slices.Equal), "the same events give the same journal")
		require.Equal(t, len(h.done), len(again.done))

		for key := range h.wanted {
			require.True(t, h.alive(key), "%s was not started, or was killed", key)
		}
		for key, code := range h.exited {
			require.Contains(t, h.ending(key), fmt.Sprint("exited with status ", code))
		}
		h.order(&link.Orders{Stop: []string{"app", "live"}})
		h.pass(20 * time.Second)
		for seq := range h.seq {
			key := link.UnitKey{Epoch: 1, Seq: seq + 1}
			require.NotNil(t, h.end(key), "%s never ends", key)
		}
		h.order(&link.Orders{HardStop: []string{"app", "live"}})
		h.requireEmpty()
	})
}
