//go:build spark

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

// commandLinesOf finds a framework's processes in /proc, by the variable that they inherit.
func commandLinesOf(t *testing.T, frameworkID string) map[int]string {
	paths, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(t, err)
	lines := map[int]string{}
	for _, path := range paths {
		if environment, _ := os.ReadFile(path + "/environ"); strings.Contains(string(environment), "MESOS_FRAMEWORK_ID="+frameworkID) {
			pid, _ := strconv.Atoi(filepath.Base(path))
			line, _ := os.ReadFile(path + "/cmdline")
			lines[pid] = string(line)
		}
	}
	return lines
}

func TestSparkComputesAndIsTornDownMidJob(t *testing.T) {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 2})
	cmd := exec.Command(filepath.Join(harness.Checkout(t), "examples", "spark", "run.sh"))
	cmd.Env = append(c.Reeve().Env,
		"PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"), fmt.Sprint("SPARK_MASTER_PORT=", devPort(t)))
	spark := harness.StartCommand(t, cmd)
	// Six JVMs can take longer to start than the harness waits.
	require.Eventually(t, func() bool { return strings.Contains(spark.Stdout.String(), "a second job") }, 5*time.Minute, time.Second)
	require.Contains(t, spark.Stdout.String(), "primes below 100000: 9592\n")

	id := c.State().Frameworks[0].ID
	var pids []int
	harness.Eventually(t, "both executors to run the second job", func() error {
		pids = nil
		var all strings.Builder
		for pid, line := range commandLinesOf(t, id) {
			if pids = append(pids, pid); strings.HasSuffix(strings.Split(line, "\x00")[0], "/java") || strings.Contains(line, "pyspark.daemon") {
				all.WriteString(line)
			}
		}
		// An executor has a Python daemon, which forks a worker.
		for program, want := range map[string]int{
			"master.Master": 1, "worker.Worker": 2, "deploy.SparkSubmit": 1, "CoarseGrainedExecutorBackend": 2, "pyspark.daemon": 4,
		} {
			if found := strings.Count(all.String(), program); found < want {
				return fmt.Errorf("%d of %d processes run %s", found, want, program)
			}
		}
		return nil
	})
	cgroups := harness.Cgroups(t, pids...)

	began := time.Now()
	answer := c.Follower().PostForm("/master/teardown", "wait=true&frameworkId="+id)
	require.Equal(t, 200, answer.Code, answer.Body)
	t.Logf("%d processes, six of them JVMs, were gone after %s", len(pids), time.Since(began))
	assert.Empty(t, commandLinesOf(t, id))
	for _, path := range cgroups {
		assert.NoDirExists(t, path)
	}
	c.Framework().WaitAllOffered()
}
