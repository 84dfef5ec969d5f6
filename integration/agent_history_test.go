//go:build linux

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/journal"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

// finishTasks runs tasks that print a line, in one launch, to their end.
func finishTasks(f *harness.Framework, round, count int) {
	var tasks []*mesos.TaskInfo
	for i := range count {
		tasks = append(tasks, harness.Task(fmt.Sprint(round, "-", i), "echo a line"))
	}
	f.Launch(tasks...)
	for _, task := range tasks {
		f.WaitState(task.TaskId.GetValue(), mesos.TaskState_TASK_FINISHED)
	}
}

// journalRecords counts what a stopped agent must read to recover.
func journalRecords(t *testing.T, agent *harness.Node) (count int) {
	file, err := journal.Open(filepath.Join(agent.WorkDir, "journal.db"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Scan("", func(string, []byte) bool { count++; return true }))
	return count
}

func checkRecoveryIgnoresHistory(t *testing.T, rounds, tasksPerRound int) {
	c := harness.New(t, harness.Options{Agents: 1, Resources: "cpus:100;mem:32000;disk:10000"})
	agent := c.Agents[0]
	tap := tapUploads(t, agent, c.Masters[0])
	c.Start()
	f, marker := c.Framework(), harness.NewMarker(t)
	f.Run(harness.Task("service", marker.Sleep()))
	pids := marker.WaitSleepers(1)

	// restart gives the bytes that the agent sent until it was on offer again.
	restart := func() (records int, sent int64) {
		harness.Eventually(t, "only the service's output is not stored", func() error {
			if waiting, err := os.ReadDir(filepath.Join(agent.WorkDir, "output")); err != nil || len(waiting) > 2 {
				return fmt.Errorf("%d files wait (%w)", len(waiting), err)
			}
			return nil
		})
		agent.Stop()
		records = journalRecords(t, agent)
		tap.received.Store(0)
		began := time.Now()
		agent.Start()
		f.Accept(f.TakeOffers(nil, harness.Resources("cpus:99.9")...))
		f.Release()
		sent = tap.received.Load()
		t.Logf("with %d records, the agent was on offer after %s, and had sent %d bytes", records, time.Since(began), sent)
		return records, sent
	}
	recordsBefore, sentBefore := restart()
	baseline := footprintOf(t, agent)
	for round := range rounds {
		finishTasks(f, round, tasksPerRound)
	}
	records, sent := restart()
	// The last few ends may not have been forgotten yet.
	assert.LessOrEqual(t, records, recordsBefore+2*tasksPerRound)
	assert.Less(t, sent, sentBefore+int64(1000+400*(records-recordsBefore)))
	waitFootprint(t, agent, baseline)
	assert.Equal(t, pids, marker.Sleepers())
}

func TestRecoveryFollowsLiveTasksNotHistory(t *testing.T) {
	t.Parallel()
	checkRecoveryIgnoresHistory(t, 10, 10)
}
