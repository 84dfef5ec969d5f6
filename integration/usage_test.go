package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/integration/harness"
)

// busyTask holds 40 MB of memory and 3 MB of disk, burns 0.2 s of cpu, and then writes the file.
func busyTask(id, done string) *mesos.TaskInfo {
	const script = `$held = "x" x $ARGV[1]; 1 while (times)[0] + (times)[1] < 0.2; open F, ">", $ARGV[0]; print F "\n"; close F; sleep 600`
	return sizedTask(id, "cpus:0.5;mem:96;disk:8", fmt.Sprintf("dd if=/dev/zero of=f bs=1M count=3; exec perl -e '%s' %s %d", script, done, 40<<20))
}

func TestLimitsAndUsageAreShownWhileAndAfterATaskRuns(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, c *harness.Cluster) {
		if limitsOff(c.Agents[0]) != "" && harness.HasRaceDetector(t) {
			t.Skip("a subreaper with the race detector is larger than the task, and so hides its peak")
		}
		f, done := c.Framework(), filepath.Join(c.Dir, "done")
		f.Run(busyTask("busy", done))
		harness.WaitFile(t, done)
		var usage map[string]float64
		harness.Eventually(t, "the use to be measured", func() error {
			containers := agentJSON[[]struct{ Statistics map[string]float64 }](t, c.Agents[0], "/monitor/statistics")
			require.Len(t, containers, 1)
			if usage = containers[0].Statistics; usage["disk_used_bytes"] < 3<<20 || usage["processes"] != 1 {
				return fmt.Errorf("it is %v", usage)
			}
			return nil
		})
		assert.Subset(t, usage, map[string]float64{"cpus_limit": 0.5, "mem_limit_bytes": 128 << 20, "disk_limit_bytes": 8 << 20})
		assert.GreaterOrEqual(t, usage["mem_rss_bytes"], float64(40<<20))
		assert.Greater(t, usage["cpus_user_time_secs"]+usage["cpus_system_time_secs"], 0.15)

		f.Kill("busy")
		f.WaitEnd("busy")
		var status report.Status
		require.NoError(t, json.Unmarshal([]byte(c.CLI("status", "--json").Stdout), &status))
		require.Len(t, status.Tasks, 1)
		assert.GreaterOrEqual(t, status.Tasks[0].PeakMemoryBytes, uint64(40<<20))
		assert.Less(t, status.Tasks[0].PeakMemoryBytes, uint64(128<<20))
		assert.Greater(t, status.Tasks[0].CPUSeconds, 0.15)
		assert.Regexp(t, `busy .*KILLED .* \d+ MiB +[\d.]+m?s`, c.CLI("status").Stdout)

		f.Launch(sizedTask("writer", smallTask, "trap 'exit 0' TERM; "+overrunDisk+"; sleep 600 & wait"))
		f.WaitEnd("writer")
		assert.Regexp(t, `writer .*FAILED .*LIMITATION_DISK: Disk limit exceeded`, c.CLI("status").Stdout)
	})
}
