package raftnode

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/transport"
)

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func TestDamagedAndNewerFilesAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	good := c[0]
	c.write("in the snapshot")
	good.snapshotAndTrim()
	c.write("in the log")
	good.kill()

	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte {
			require.Contains(t, string(data), old)
			return bytes.ReplaceAll(data, []byte(old), []byte(with))
		}
	}
	keep := func(n int) func([]byte) []byte { return func(data []byte) []byte { return data[:n] } }
	flip := func(offset int) func([]byte) []byte {
		return func(data []byte) []byte {
			data[offset] ^= 1
			return data
		}
	}
	log, snapshot := filepath.Join(string(good.self.ID), logFile), filepath.Join(string(good.self.ID), snapshotFile)
	for name, test := range map[string]struct {
		file string
		// harm is nil to delete the file.
		harm func([]byte) []byte
		want string
	}{
		"newer dir":            {identityFile, replace(`"version":1`, `"version":2`), "upgrade reeve"},
		"empty identity":       {identityFile, keep(0), "is damaged"},
		"missing identity":     {identityFile, nil, "is damaged"},
		"changed entry":        {log, replace("in the log", "in the fog"), "checksum is wrong"},
		"empty log":            {log, keep(0), "cut to 0 bytes"},
		"short log":            {log, keep(2 * os.Getpagesize()), "it was cut to"},
		"first commit record":  {log, flip(40), "commit record"},
		"second commit record": {log, flip(os.Getpagesize() + 40), "commit record"},
		"zeroed pages": {log, func(data []byte) []byte {
			clear(data[2*os.Getpagesize():])
			return data
		}, "is damaged"},
		"missing log":      {log, nil, "is damaged"},
		"newer snapshot":   {snapshot, replace(snapshotMagic+"\x00\x00\x00\x01", snapshotMagic+"\x00\x00\x00\x02"), "upgrade reeve"},
		"changed snapshot": {snapshot, replace("in the snapshot", "in the slapshot"), "checksum is wrong"},
		"short snapshot":   {snapshot, keep(40), "cut short"},
		"missing snapshot": {snapshot, nil, "no snapshot holds"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMember(t)
			require.NoError(t, os.CopyFS(m.dir, os.DirFS(good.dir)))
			path := filepath.Join(m.dir, test.file)
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.Remove(path))
			if test.harm != nil {
				require.NoError(t, os.WriteFile(path, test.harm(data), 0o600))
			}
			before := contents(t, m.dir)
			_, err = m.open()
			require.ErrorContains(t, err, test.want)
			assert.True(t, assert.ObjectsAreEqual(before, contents(t, m.dir)), "the files changed")
		})
	}
}

func TestALogWithAnUnreadableCommandIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	m := c[0]
	c.write("newer")
	c.write("known")
	m.kill()
	before := contents(t, m.dir)
	_, err := Open(Config{Dir: m.dir, Address: m.address, Network: transport.Keyless(), Logger: hclog.NewNullLogger(), CheckEntry: func(data []byte) error {
		if string(data) == "newer" {
			return errTooNew
		}
		return nil
	}}, &ledger{})
	require.ErrorIs(t, err, errTooNew)
	assert.ErrorContains(t, err, logFile)
	assert.True(t, assert.ObjectsAreEqual(before, contents(t, m.dir)), "the files changed")
}

func TestTwoMastersCannotShareADir(t *testing.T) {
	t.Parallel()
	second := newMember(t)
	second.dir = startCluster(t, 1)[0].dir
	_, err := second.open()
	assert.ErrorContains(t, err, "in use by a running master")
}

func TestACrashAfterInstallingASnapshotDropsTheOldLog(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	m := c[0]
	c.write("stale")
	c.write("stale")
	m.kill()
	term := m.raft.CurrentTerm() + 1
	sink, err := m.snapshots.Create(1, m.raft.LastIndex()-1, term, raft.Configuration{Servers: m.servers()}, 1, nil)
	require.NoError(t, err)
	require.NoError(t, ledgerSnapshot{"installed"}.Persist(sink))
	require.NoError(t, sink.Close())
	m.start()
	assert.Equal(t, []string{"installed"}, c.converge())
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=4m"); err != nil {
		t.Skip("mounting a small disk needs root:", err)
	}
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	c := newCluster(t, 3)
	full := c[0]
	full.dir = filepath.Join(disk, "raft")
	c.start()
	c.write("before")
	c.converge()
	c.moveLeadershipTo(full)

	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 5<<20), 0o600), unix.ENOSPC)
	require.ErrorContains(t, full.snapshot(), "no space")
	require.Error(t, full.Propose(make([]byte, 500<<10)).Error())
	assert.NotSame(t, full, c.leader(), "it must not stand for election")
	c.write(strings.Repeat("x", 500<<10))
	assert.Contains(t, full.logs.String(), "check its disk")

	require.NoError(t, os.Remove(filler))
	want := c.converge()
	full.kill()
	assert.Len(t, contents(t, full.dir), 3, "no partial snapshot is left")
	full.start()
	assert.Equal(t, want, c.converge())
}

type syncRecorder struct {
	bytes.Buffer
	syncedAt []int
}

func (r *syncRecorder) Sync() error {
	r.syncedAt = append(r.syncedAt, r.Len())
	return nil
}

func TestSnapshotsAreSyncedAsTheyAreWritten(t *testing.T) {
	file := &syncRecorder{}
	w := &syncingWriter{file: file}
	for _, size := range []int{1, 9 << 20, 3 << 20} {
		n, err := w.Write(make([]byte, size))
		require.NoError(t, err)
		require.Equal(t, size, n)
	}
	assert.Equal(t, []int{4 << 20, 8 << 20, 12 << 20}, file.syncedAt)
}

func FuzzParseSnapshot(f *testing.F) {
	store := emptySnapshotStore(f.TempDir())
	sink, err := store.Create(1, 7, 2, raft.Configuration{}, 1, nil)
	require.NoError(f, err)
	_, err = io.WriteString(sink, "state")
	require.NoError(f, err)
	require.NoError(f, sink.Close())
	valid, err := os.ReadFile(store.path)
	require.NoError(f, err)
	f.Add(valid)
	f.Add(valid[:len(valid)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		_, state, err := parseSnapshot(bytes.NewReader(data), int64(len(data)))
		if err == nil {
			read, err := io.ReadAll(state)
			require.NoError(t, err)
			require.True(t, bytes.HasSuffix(data[:len(data)-4], read))
		}
	})
}
