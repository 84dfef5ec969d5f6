package raftnode

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (c cluster) backUp() string {
	t := c[0].t
	path := filepath.Join(t.TempDir(), "backup")
	require.NoError(t, c.onLeader(func(m *member) error {
		backup, err := m.Backup(t.Context())
		if err != nil {
			return err
		}
		defer backup.Close()
		data, err := io.ReadAll(backup)
		require.NoError(t, err)
		return os.WriteFile(path, data, 0o600)
	}))
	return path
}

func amended() (*ledger, func() error) {
	state := &ledger{}
	return state, func() error {
		state.entries = append(state.entries, "new epoch")
		return nil
	}
}

func TestOldMastersDoNotMixWithARecoveredOne(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	require.NoError(t, c.leader().snapshot())
	c.write("in the log")
	want := append(c.converge(), "new epoch")
	state, amend := amended()
	_, err := Recover(c[0].dir, state, amend)
	require.ErrorContains(t, err, "in use by a running master")
	for _, m := range c {
		m.kill()
	}
	rebuilt, err := Recover(c[0].dir, state, amend)
	require.NoError(t, err)
	assert.FileExists(t, filepath.Join(rebuilt.Previous, logFile))
	c[0].start()
	assert.Equal(t, want, c[:1].converge())

	c[1:].start()
	for _, old := range c[1:] {
		old.awaitWaiting("recovered or restored at " + c[0].address)
		old.kill()
		_, err := old.open()
		assert.ErrorContains(t, err, "move its work dir away")
		old.wipe()
	}
	c[1:].start()
	c.awaitVoters()
	c[0].kill()
	assert.Equal(t, want, c[1:].converge())
}

func TestOfSeveralRestoredMastersTheLastCounts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	want := append(c.converge(), "new epoch")
	backup := c.backUp()
	c.write("after the backup")
	for _, m := range c {
		m.kill()
	}
	c[2].wipe()
	for _, m := range c {
		state, amend := amended()
		_, err := Restore(m.dir, backup, state, amend)
		require.NoError(t, err)
	}
	c.start()
	for _, earlier := range c[:2] {
		earlier.awaitWaiting("recovered or restored")
		eventually(t, "it no longer leads", func() bool { return !earlier.IsLeader() })
	}
	for _, earlier := range c[:2] {
		earlier.wipe()
		earlier.start()
	}
	c.awaitVoters()
	assert.Equal(t, want, c.converge())
}

func TestThereIsNothingToRecoverFromAnEmptyMaster(t *testing.T) {
	t.Parallel()
	waiting := newCluster(t, 3)[0]
	waiting.start()
	waiting.kill()
	for _, dir := range []string{waiting.dir, t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		state, amend := amended()
		_, err := Recover(dir, state, amend)
		assert.ErrorContains(t, err, "holds no state to recover")
	}
}

func TestRestoreReadsStandardInput(t *testing.T) {
	c := startCluster(t, 1)
	want := append(c.converge(), "new epoch")
	backup, err := os.Open(c.backUp())
	require.NoError(t, err)
	defer backup.Close()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = backup
	c[0].wipe()
	state, amend := amended()
	_, err = Restore(c[0].dir, "-", state, amend)
	require.NoError(t, err)
	c.start()
	assert.Equal(t, want, c.converge())
}
