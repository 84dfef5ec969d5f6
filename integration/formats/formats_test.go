// Package formats opens, with real processes, the files that an earlier run of reeve wrote.
package formats

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

var update = flag.Bool("update", false, "write the golden files again, with this build")

// golden has a master's Raft directory, with a snapshot and a log past it; a backup; and an agent's journal.
const golden = "testdata/v1.zip"

const (
	app        = "golden"
	reserve    = `resources=[{"name":"cpus","type":"SCALAR","scalar":{"value":1},"reservations":[{"type":"DYNAMIC","role":"db"}]}]`
	journal    = "agent0/journal.db"
	raftDir    = "master0/raft"
	backupFile = "backup"
)

func TestWriteTheGoldenFiles(t *testing.T) {
	if !*update {
		t.Skip("`make golden` runs this")
	}
	c := harness.Start(t, harness.Options{Agents: 1})
	master, agent, marker := c.Masters[0], c.Agents[0], harness.NewMarker(t)
	require.Equal(t, 202, master.PostForm("/master/reserve", "slaveId="+agent.AgentID().GetValue()+"&"+reserve).Code)
	c.Framework().Teardown()
	f := c.Framework(harness.Resuming(app), harness.FailoverTimeout(1e6))
	f.Launch(harness.Task("in-history", "true"))
	f.WaitEnd("in-history")
	f.LaunchGroup("executor", []*mesos.TaskInfo{harness.Task("in-snapshot", marker.Sleep())})
	f.WaitState("in-snapshot", mesos.TaskState_TASK_RUNNING)
	kept := t.TempDir()
	require.Zero(t, c.CLI("backup", filepath.Join(kept, backupFile)).Code)

	// Only the journal has this task's end.
	ending := harness.NewMarker(t)
	f.Run(harness.Task("in-log", "until [ -e "+c.Dir+"/end ]; do sleep 0.05; done; exit 7 # "+ending.String()))
	cgroups := harness.Cgroups(t, ending.PIDs()[0])
	master.Kill()
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "end"), nil, 0o644))
	ending.WaitGone()
	harness.WaitRemoved(t, cgroups...)
	agent.Stop()

	require.NoError(t, os.CopyFS(filepath.Join(kept, raftDir), os.DirFS(filepath.Join(c.Dir, raftDir))))
	require.NoError(t, os.Mkdir(filepath.Dir(filepath.Join(kept, journal)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(kept, journal), read(t, filepath.Join(c.Dir, journal)), 0o600))
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	require.NoError(t, errors.Join(writer.AddFS(os.DirFS(kept)), writer.Close(), os.WriteFile(golden, archive.Bytes(), 0o644)))
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// unpack lays out a cluster on the golden files, and starts nothing.
func unpack(t *testing.T) *harness.Cluster {
	c := harness.New(t, harness.Options{Agents: 1})
	archive, err := zip.OpenReader(golden)
	require.NoError(t, err)
	defer archive.Close()
	require.NoError(t, os.CopyFS(c.Dir, archive))
	return c
}

func requireState(t *testing.T, c *harness.Cluster, running ...string) harness.State {
	state := c.State()
	require.Len(t, state.Agents, 1)
	require.Len(t, state.CompletedFrameworks, 1)
	require.Len(t, state.Frameworks, 1)
	var listed []string
	for _, task := range slices.Concat(state.Frameworks[0].Tasks, state.Frameworks[0].CompletedTasks) {
		listed = append(listed, task.ID)
	}
	require.ElementsMatch(t, append(running, "in-history"), listed)
	require.Contains(t, string(c.Masters[0].Get("/master/roles")), `"db"`)
	return state
}

func TestTheGoldenLogSnapshotAndJournalOpen(t *testing.T) {
	t.Parallel()
	c := unpack(t)
	c.Masters[0].Start()
	state := requireState(t, c, "in-snapshot", "in-log")

	c.Agents[0].Start()
	assert.Equal(t, state.Agents[0].ID, c.Agents[0].AgentID().GetValue())
	f := c.Framework(harness.Resuming(app))
	assert.Contains(t, f.WaitEnd("in-log").GetMessage(), "exited with status 7")
	assert.NotEqual(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd("in-snapshot").GetState(), "its process is not on this host")
	f.Teardown("wait=true", "force=true")
}

func TestTheGoldenBackupRestores(t *testing.T) {
	t.Parallel()
	c := unpack(t)
	master, backup := c.Masters[0], filepath.Join(c.Dir, backupFile)
	master.Wipe()

	const magic = "reeve snapshot\n\x00"
	newer := bytes.Replace(read(t, backup), []byte(magic+"\x00\x00\x00\x01"), []byte(magic+"\x00\x00\x00\x02"), 1)
	require.NoError(t, os.WriteFile(backup+".newer", newer, 0o600))
	assert.Contains(t, c.CLI("restore", "--work-dir", master.WorkDir, backup+".newer").Stderr, "upgrade reeve")
	assert.Equal(t, newer, read(t, backup+".newer"))

	require.NoError(t, os.WriteFile(backup+".cut", read(t, backup)[:500], 0o600))
	assert.Contains(t, c.CLI("restore", "--work-dir", master.WorkDir, backup+".cut").Stderr, "use another backup")

	result := c.CLI("restore", "--work-dir", master.WorkDir, backup)
	require.Zero(t, result.Code, result.Stderr)
	master.Start()
	requireState(t, c, "in-snapshot")
}
