package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func TestRecoveryFromOneMasterThatWasBehind(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	old := startBystander(t, c, c.Framework())
	waitVoters(t, c, c.Masters...)
	survivor, stale, lost := c.Masters[0], c.Masters[1], c.Masters[2]
	assert.Contains(t, c.CLI("recover", "--work-dir", survivor.WorkDir).Stderr, "in use by a running master")
	survivor.Kill()
	newer := startBystander(t, c, c.Framework())
	stale.Kill()
	lost.Wipe()

	mustRunCLI(t, c, "recover", "--work-dir", survivor.WorkDir)
	survivor.Start()
	lost.Start()
	stale.Spawn()
	assert.NotZero(t, stale.Wait())
	assert.Contains(t, stale.Log(), "recovered or restored at "+survivor.Address)
	stale.Wipe()
	stale.Start()
	waitVoters(t, c, c.Masters...)

	old.waitListed(c)
	newer.waitListed(c)
	fresh := startBystander(t, c, newer.Framework)
	assertUndisturbed(old, newer, fresh)
	newer.Teardown("wait=true")
	assert.Empty(t, append(newer.marker.PIDs(), fresh.marker.PIDs()...))
}

func TestRestoreAdoptsWhatIsNewerAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	f := c.Framework()
	old, ended := startBystander(t, c, f), startBystander(t, c, f)

	// A launch that is in the backup, and that its agent has not seen by then.
	c.Agents[0].Pause()
	starts := filepath.Join(c.Dir, "starts")
	f.Launch(harness.Task("in-flight", "echo started >> "+starts))
	backup := filepath.Join(c.Dir, "backup")
	mustRunCLI(t, c, "backup", "--master", c.Follower().Address, backup)
	c.Agents[0].Resume()
	f.WaitState("in-flight", mesos.TaskState_TASK_FINISHED)
	f.Kill(ended.taskID())
	f.WaitEnd(ended.taskID())
	later, newer := startBystander(t, c, f), startBystander(t, c, c.Framework())

	for _, master := range c.Masters {
		master.Wipe()
	}
	mustRunCLI(t, c, "restore", "--work-dir", c.Masters[1].WorkDir, backup)
	c.Start()
	waitVoters(t, c, c.Masters...)
	for _, b := range []*bystander{old, later, newer} {
		b.waitListed(c)
	}
	assertUndisturbed(old, later, newer, startBystander(t, c, f))
	assert.Equal(t, "started\n", harness.WaitFile(t, starts))
	assert.Equal(t, "started\n", harness.WaitFile(t, ended.starts))

	f.Teardown("wait=true")
	newer.Teardown("wait=true")
	c.Framework().WaitAllOffered()
}

func TestABadBackupIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	f, master := c.Framework(harness.FailoverTimeout(600)), c.Masters[0]
	backup := mustRunCLI(t, c, "backup", "-")
	master.Stop()
	path := filepath.Join(c.Dir, "backup")
	for content, want := range map[string]string{backup[:len(backup)-9]: "cut short", "": "does not begin as", "\x1f\x8b" + backup: "does not begin as"} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		result := c.CLI("restore", "--work-dir", master.WorkDir, path)
		assert.NotZero(t, result.Code)
		assert.Contains(t, result.Stderr, want)
	}
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(master.WorkDir, 65534, 65534))
		assert.Contains(t, c.CLI("recover", "--work-dir", master.WorkDir).Stderr, "run this as that user")
		require.NoError(t, os.Chown(master.WorkDir, 0, 0))
	}
	c.Start()
	require.Len(t, c.State().Frameworks, 1)
	assert.Equal(t, f.ID, c.State().Frameworks[0].ID)
}

func TestWipedMastersKillNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: unforgiving})
	service := startBystander(t, c, c.Framework())
	for _, master := range c.Masters {
		master.Wipe()
	}
	for _, master := range c.Masters {
		master.Start()
	}
	c.Leader()
	c.Agents[0].WaitLog("but this agent belongs to cluster")
	assertUndisturbed(service)
	assert.Empty(t, c.State().Agents)
}
