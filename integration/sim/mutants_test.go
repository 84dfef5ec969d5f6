//go:build mutants

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// mutant is a bug put into one production file. Edits come in pairs: the text, and what replaces it.
type mutant struct {
	name, breaks, file string
	edits              []string
}

var mutants = []mutant{
	{"the stop order is sent only once", "P1", "master/leader/heartbeat.go", []string{
		"r.orders.Stop = append(r.orders.Stop, app)", "",
		"r.orders.HardStop = append(r.orders.HardStop, booking.App)", "",
	}},
	{"a returning agent revives a finished app", "P1", "fsm/nodes.go", []string{
		"s.setReachable(node, true)", `s.setReachable(node, true)
		for _, booking := range slices.Collect(s.BookingsOn(id)) {
			if finish := s.apps.get(booking.App).Finish; finish != nil && s.Time > finish.HardStopAt+1e9 {
				s.finished.delete(finishOrder{finish.At, booking.App})
				s.editApp(booking.App).Finish = nil
				s.emit(Event{Kind: AppAdded, App: booking.App})
			}
		}`,
	}},
	{"a signal is reported before the limitation", "P3", "agent/core/step.go", []string{"c.limit(u.root, e.Limitation)", ""}},
	{"the grace restarts on failover", "P1", "master/leader/heartbeat.go", []string{
		"order := rollcall.Decide(facts)", `order := rollcall.Decide(facts)
		if order == rollcall.HardStop && r.awake < r.config.HardStopGrace {
			order = rollcall.Stop
		}`,
	}},
	{"resources are released before the kill is confirmed", "P5", "master/leader/react.go", []string{
		"l.allocator.SetAgent(", `node = new(*node)
		for unit := range l.state.UnitsOn(id, link.UnitKey{}) {
			if unit.Kill != nil && !unit.Ended() {
				node.Used = node.Used.Sub(unit.Resources)
			}
		}
		l.allocator.SetAgent(`,
	}},
	{"a stale leader is obeyed", "P2", "agent/core/session.go", []string{"if order < 0 {", "if false {", "if order > 0 ||", "if order != 0 ||"}},
}

func TestTheSimulatorCatchesEachBug(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			run := exec.Command("go", "test", "-vet=off", "-overlay", m.overlay(t), "-run", "Promises", ".", "-schedules", "50000")
			output, _ := run.CombinedOutput()
			caught := regexp.MustCompile(`seed \d+: ` + m.breaks + `: .*`).Find(output)
			require.NotNil(t, caught, "no breach of %s was seen:\n%s", m.breaks, output)
			t.Logf("%s", caught)
		})
	}
}

// overlay has the compiler see the changed file, and leaves the checkout alone.
func (m mutant) overlay(t *testing.T) string {
	original, err := filepath.Abs(filepath.Join("..", "..", m.file))
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	for i := 0; i < len(m.edits); i += 2 {
		require.Equal(t, 1, strings.Count(string(source), m.edits[i]), "%s must hold %q once", m.file, m.edits[i])
	}
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(changed, []byte(strings.NewReplacer(m.edits...).Replace(string(source))), 0o600))
	listing, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, listing, 0o600))
	return overlay
}
