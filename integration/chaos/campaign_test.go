//go:build chaos

package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
	"github.com/reeve/reeve/netiso/netnstest"
)

const (
	faultInterval = 500 * time.Millisecond
	// stallLimit is how long the campaign may go without a task's start.
	stallLimit = 3 * harness.Patience
)

type claim struct {
	node *harness.Node
	part part
}

// injury is a fault that has yet to be healed.
type injury struct {
	*incident
	claims []claim
	due    time.Time
	heal   func()
}

// campaign deals faults from a shuffled deck, so that even a short run has every kind.
type campaign struct {
	*site
	load   *workload
	random *rand.Rand
	deck   []fault
	open   []injury
	held   map[claim]bool
	dealt  map[string]int

	frozen     bool
	lastWiped  *harness.Node
	agentWipes map[*harness.Node]int
}

func TestCampaign(t *testing.T) {
	if !netnstest.Inside(t, "REEVE_BINARY="+harness.Binary(t)) {
		return
	}
	wantFaults, wantTasks := setting(t, "CHAOS_FAULTS", 50), setting(t, "CHAOS_TASKS", 1000)
	seed := setting(t, "CHAOS_SEED", rand.IntN(1e9))
	t.Logf("CHAOS_SEED=%d", seed)
	c := &campaign{
		site: newSite(t), random: rand.New(rand.NewPCG(uint64(seed), 0)),
		held: map[claim]bool{}, dealt: map[string]int{}, agentWipes: map[*harness.Node]int{},
	}
	c.load = startWorkload(t, c.Cluster, shape{frameworks: 4, lifetime: 20 * time.Second, contained: true})
	defer c.keepEvidence()
	defer c.healUntil(time.Now().Add(24 * time.Hour))

	began, lastStart, startedBefore := time.Now(), time.Now(), 0
	for next := began; ; time.Sleep(50 * time.Millisecond) {
		launched, started := c.load.progress()
		injected := len(c.load.incidents)
		if injected >= wantFaults && started >= wantTasks && len(c.dealt) == len(faults) && c.installs() > 0 {
			break
		}
		// Tasks and faults keep in step, so that neither is used up early on a slow machine.
		due := (injected + 4) * wantTasks / wantFaults
		c.load.allowed.Store(int64(due + launched - started + minBatch))
		if started > startedBefore {
			lastStart, startedBefore = time.Now(), started
		}
		if time.Since(lastStart) > stallLimit {
			t.Errorf("no task has started for %s", stallLimit)
			break
		}
		c.healUntil(time.Now())
		c.supervise()
		if time.Now().After(next) && due-started < 20*wantTasks/wantFaults && c.deal() {
			next = time.Now().Add(time.Duration(c.random.Int64N(int64(2*faultInterval - 200*time.Millisecond))))
		}
	}
	c.healUntil(time.Now().Add(time.Hour))
	c.supervise()
	t.Logf("%d faults and %d snapshot installs in %s: %v", len(c.load.incidents), c.installs(), time.Since(began).Round(time.Second), c.dealt)
	c.settle()
}

func (c *campaign) installs() (n int) {
	for _, master := range c.Masters {
		n += strings.Count(master.Log(), "sent a snapshot")
	}
	return n
}

// deal injects the first fault in the deck that can be done now.
func (c *campaign) deal() bool {
	// Cards that could not be played stay, but do not hold the next deck up.
	if len(c.deck) < 4 {
		var fresh []fault
		for _, f := range faults {
			fresh = append(fresh, slices.Repeat([]fault{f}, f.cards)...)
		}
		c.random.Shuffle(len(fresh), func(i, j int) { fresh[i], fresh[j] = fresh[j], fresh[i] })
		c.deck = append(c.deck, fresh...)
	}
	for i, f := range c.deck {
		if c.inject(f) {
			c.deck = slices.Delete(c.deck, i, i+1)
			return true
		}
	}
	return false
}

func (c *campaign) inject(f fault) bool {
	node := f.target(c)
	hurt := injury{incident: &incident{kind: f.name, node: node.Name, from: time.Now()}}
	for _, p := range f.parts {
		hurt.claims = append(hurt.claims, claim{node, p})
	}
	if slices.ContainsFunc(hurt.claims, func(wanted claim) bool { return c.held[wanted] }) {
		return false
	}
	if hurt.heal = f.inject(c, node); hurt.heal == nil {
		return false
	}
	// One in ten outlasts the grace and the agent timeout.
	length := time.Duration(c.random.Int64N(int64(2 * time.Second)))
	if c.random.IntN(10) == 0 {
		length += 5 * time.Second
	}
	hurt.due = time.Now().Add(length)
	for _, taken := range hurt.claims {
		c.held[taken] = true
	}
	c.open, c.load.incidents = append(c.open, hurt), append(c.load.incidents, hurt.incident)
	c.dealt[f.name]++
	return true
}

func (c *campaign) healUntil(moment time.Time) {
	c.open = slices.DeleteFunc(c.open, func(hurt injury) bool {
		if hurt.due.After(moment) {
			return false
		}
		hurt.heal()
		hurt.until = time.Now()
		for _, taken := range hurt.claims {
			delete(c.held, taken)
		}
		return true
	})
}

// supervise restarts a node that has exited by itself, as systemd would. Only a full disk excuses that.
func (c *campaign) supervise() {
	for _, node := range c.nodes() {
		if node.Running() || c.held[claim{node, process}] || c.held[claim{node, disk}] {
			continue
		}
		lines := strings.Split(strings.TrimSpace(node.Log()), "\n")
		if last := strings.Join(lines[max(len(lines)-3, 0):], "\n"); !strings.Contains(last, "no space left on device") {
			c.t.Errorf("%s exited by itself at %s:\n%s", node.Name, time.Now().UTC().Format(time.TimeOnly), last)
			c.load.Lock()
			c.load.complain("%s exited", node.Name)
			exits := len(c.load.complaints)
			c.load.Unlock()
			require.Less(c.t, exits, 30, "too much has gone wrong to go on")
		}
		node.Spawn()
	}
}

// settle checks that everything comes to rest once the faults have stopped.
func (c *campaign) settle() {
	t := c.t
	for _, agent := range c.Agents {
		harness.Eventually(t, "the present identity of "+agent.Name+" to be offered", func() error {
			c.supervise()
			c.load.Lock()
			defer c.load.Unlock()
			if ids := c.load.identities[agent.Name]; len(ids) <= c.agentWipes[agent] {
				return fmt.Errorf("only %v were", ids)
			}
			return nil
		})
	}
	c.load.finish(t)
	c.supervise()
	harness.Eventually(t, "the kernel to be clean", func() error {
		if left := c.leftovers(); len(left) > 0 {
			return fmt.Errorf("it has %q", left)
		}
		return nil
	})
	for _, master := range c.Masters {
		harness.Eventually(t, master.Name+" to vote", func() error {
			if !c.votes(master) {
				return fmt.Errorf("%s", master.Get("/master/peers"))
			}
			return nil
		})
	}
	c.Framework().WaitAllOffered()
}

// keepEvidence saves every node's log and the list of faults, if the campaign failed.
func (c *campaign) keepEvidence() {
	if !c.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", "reeve-chaos-")
	require.NoError(c.t, err)
	var list strings.Builder
	for _, i := range c.load.incidents {
		fmt.Fprintf(&list, "%s %s %s: %s\n", i.from.UTC().Format("15:04:05.000"), i.until.UTC().Format("15:04:05.000"), i.node, i.kind)
	}
	require.NoError(c.t, os.WriteFile(filepath.Join(dir, "faults"), []byte(list.String()), 0o600))
	for _, node := range c.nodes() {
		require.NoError(c.t, os.WriteFile(filepath.Join(dir, node.Name+".log"), []byte(node.Log()), 0o600))
	}
	c.t.Log("the logs and the list of faults are in", dir)
}
