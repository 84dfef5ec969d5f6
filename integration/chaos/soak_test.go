//go:build soak

package chaos

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

// gauge is one figure of one process. It may grow by a tenth, and by noise, without counting as a leak.
type gauge struct {
	name  string
	noise float64
}

func TestChurnLevelsOff(t *testing.T) {
	t.Parallel()
	const tasksPerSecond, samples = 20, 180
	length := time.Duration(setting(t, "SOAK_MINUTES", 30)) * time.Minute
	// What is kept for days by default is kept for so little that each limit is reached in the first third.
	c := harness.Start(t, harness.Options{
		Masters: 3, Agents: 2, Resources: "cpus:40;mem:12800;disk:10000",
		MasterFlags: []string{"--hard-stop-grace", grace.String(), "--test-snapshot-bytes", "1048576", "--log-retention", "2m"},
		AgentFlags:  []string{"--gc-delay", "30s"},
	})
	w := startWorkload(t, c, shape{frameworks: 2, lifetime: 6 * time.Second})
	series, began := map[gauge][6][]float64{}, time.Now()
	for next := began; time.Since(began) < length; time.Sleep(100 * time.Millisecond) {
		w.allowed.Store(int64(time.Since(began).Seconds() * tasksPerSecond))
		if time.Now().Before(next) {
			continue
		}
		sixth := min(6*time.Since(began)/length, 5)
		for _, node := range slices.Concat(c.Masters, c.Agents) {
			for g, value := range measure(t, node) {
				values := series[g]
				values[sixth] = append(values[sixth], value)
				series[g] = values
			}
		}
		next = time.Now().Add(length / samples)
	}
	w.finish(t)
	assert.Greater(t, float64(w.started), length.Seconds()*tasksPerSecond/2, "the load was too light to show a leak")

	for _, g := range slices.SortedFunc(maps.Keys(series), func(a, b gauge) int { return strings.Compare(a.name, b.name) }) {
		var medians []float64
		for _, sixth := range series[g] {
			require.NotEmpty(t, sixth, "%s was not measured in every part of the run", g.name)
			medians = append(medians, slices.Sorted(slices.Values(sixth))[len(sixth)/2])
		}
		t.Logf("%-28s %.0f", g.name, medians)
		assert.LessOrEqual(t, medians[5], 1.1*max(medians[2], medians[3])+g.noise, "%s still grows", g.name)
	}
}

func measure(t *testing.T, node *harness.Node) map[gauge]float64 {
	figures := map[gauge]float64{
		{node.Name + " goroutines", 15}:      number(t, node.Get("/metrics"), `go_goroutines (\S+)`),
		{node.Name + " heap goal KiB", 1024}: number(t, node.Get("/metrics"), `go_memstats_next_gc_bytes (\S+)`) / 1024,
		{node.Name + " disk KiB", 1024}:      diskUse(node.WorkDir) / 1024,
	}
	for name, pid := range map[string]int{node.Name: node.PID(), node.Name + " keeper": keeperOf(node)} {
		if pid == 0 {
			continue
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		require.NoError(t, err)
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		require.NoError(t, err)
		figures[gauge{name + " resident KiB", 2048}] = number(t, status, `VmRSS:\s+(\d+)`)
		figures[gauge{name + " descriptors", 10}] = float64(len(descriptors))
	}
	return figures
}

func number(t *testing.T, text []byte, pattern string) float64 {
	match := regexp.MustCompile(`(?m)^` + pattern).FindSubmatch(text)
	require.NotNil(t, match, pattern)
	value, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(t, err)
	return value
}

// diskUse passes over what is removed while it walks.
func diskUse(dir string) (bytes float64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += float64(info.Size())
		}
		return nil
	})
	return bytes
}
