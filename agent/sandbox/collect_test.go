//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newCollector(tree *Tree, log *strings.Builder) *collector {
	return &collector{
		Tree: tree, policy: Policy{MaxAge: time.Hour, Headroom: 0.1},
		log: hclog.New(&hclog.LoggerOptions{Output: log}), freeShare: func() float64 { return 1 },
	}
}

func TestAgeCountsFromTheEndAndSparesLiveSandboxes(t *testing.T) {
	tree := newTree(t)
	c := newCollector(tree, &strings.Builder{})
	live, ended := create(t, tree, task("live", 1)), create(t, tree, task("ended", 2))
	longAgo := time.Now().Add(-100 * time.Hour)
	for _, path := range []string{live.Dir, live.Stdout, ended.Dir, ended.Stdout} {
		require.NoError(t, os.Chtimes(path, longAgo, longAgo))
	}
	tree.Release(task("ended", 2))

	c.collect(t.Context(), time.Now())
	require.DirExists(t, ended.Dir)
	require.FileExists(t, ended.Stdout)

	c.collect(t.Context(), time.Now().Add(2*time.Hour))
	require.NoDirExists(t, filepath.Join(ended.Dir, "../.."))
	require.NoFileExists(t, ended.Stdout)
	require.DirExists(t, live.Dir)
	require.FileExists(t, live.Stdout)

	tree.Release(task("live", 1))
	c.collect(t.Context(), time.Now().Add(2*time.Hour))
	require.NoDirExists(t, filepath.Join(tree.agentDir(), "frameworks/F"))
	create(t, tree, task("later", 3))
}

func TestARemovalThatWasCutShortIsFinished(t *testing.T) {
	for _, removed := range []string{".", "..", "../..", "../../.."} {
		tree := newTree(t)
		sandbox := create(t, tree, task("ended", 1)).Dir
		tree.Release(task("ended", 1))
		require.NoError(t, os.RemoveAll(filepath.Join(sandbox, removed)))
		newCollector(tree, &strings.Builder{}).collect(t.Context(), time.Now())
		require.NoDirExists(t, filepath.Join(tree.agentDir(), "frameworks/F"), "after %q", removed)
	}
}

func TestNeitherWaitingNorABacklogLengthensTheRest(t *testing.T) {
	tree := newTree(t)
	create(t, tree, task("ended", 1))
	tree.Release(task("ended", 1))
	c := newCollector(tree, &strings.Builder{})
	const stall = 300 * time.Millisecond
	c.freeShare = func() float64 { time.Sleep(stall); return 1 }

	cost := c.collect(t.Context(), time.Now())
	require.Positive(t, cost)
	require.Less(t, cost, stall)
	require.Zero(t, c.collect(t.Context(), time.Now().Add(2*time.Hour)))
}

func TestDiskPressureTakesTheOldestFirstAndUnsavedLogsLast(t *testing.T) {
	tree := newTree(t)
	group := task("group", 1)
	specs := []Spec{member(group, "t", 5), task("unsaved", 2), task("old", 3), task("new", 4)}
	var paths []Paths
	for i, spec := range specs {
		paths = append(paths, create(t, tree, spec))
		write(t, paths[i].Stdout, "output")
		tree.Release(spec)
		ended := time.Now().Add(time.Duration(i-30) * time.Minute)
		require.NoError(t, os.Chtimes(tree.containerDir(spec), ended, ended))
		require.NoError(t, os.Chtimes(paths[i].Stdout, ended, ended))
	}
	tree.Saved(specs[2].Key())
	tree.Saved(specs[3].Key())
	justEnded := create(t, tree, task("just-ended", 6))
	write(t, justEnded.Stdout, "output")
	tree.Release(task("just-ended", 6))

	order := []string{paths[2].Dir, paths[3].Dir, paths[0].Dir, paths[1].Dir, paths[0].Stdout, paths[1].Stdout}
	c := newCollector(tree, &strings.Builder{})
	for i, relief := range order {
		c.freeShare = func() float64 {
			if _, err := os.Lstat(relief); err == nil {
				return 0
			}
			return 1
		}
		c.collect(t.Context(), time.Now())
		for j, path := range order {
			_, err := os.Lstat(path)
			require.Equal(t, j > i, err == nil, "after step %d, %s", i, path)
		}
	}
	c.freeShare = func() float64 { return 0 }
	c.collect(t.Context(), time.Now())
	require.FileExists(t, justEnded.Stdout)
}

func TestRemovalFollowsNoSymlinkAndTakesAnyDepthAndMode(t *testing.T) {
	tree, volume := newTree(t), t.TempDir()
	write(t, filepath.Join(volume, "data"), "precious")
	dir := create(t, tree, task("web", 1)).Dir
	require.NoError(t, os.Symlink(volume, filepath.Join(dir, "volume")))
	deep := filepath.Join(dir, strings.Repeat("d/", 10*maxDepth))
	require.NoError(t, os.MkdirAll(deep, 0o755))
	write(t, filepath.Join(deep, "file"), "x")
	require.NoError(t, os.Chmod(deep, 0o500))
	require.NoError(t, os.Chmod(filepath.Join(dir, "d"), 0))
	tree.Release(task("web", 1))

	var log strings.Builder
	newCollector(tree, &log).collect(t.Context(), time.Now().Add(2*time.Hour))
	require.Empty(t, log.String())
	require.NoDirExists(t, dir)
	require.Equal(t, "precious", read(t, filepath.Join(volume, "data")))
}

func TestRemovalCrossesNoBindMount(t *testing.T) {
	// The thread is never unlocked, so its mounts end with the test.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("a mount namespace needs root:", err)
	}
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	tree, volume := newTree(t), t.TempDir()
	marker := filepath.Join(volume, "marker")
	write(t, marker, "precious")
	inner, whole, file := create(t, tree, task("inner", 1)), create(t, tree, task("whole", 2)), create(t, tree, task("file", 3))
	plain := create(t, tree, task("plain", 4))
	require.NoError(t, os.MkdirAll(filepath.Join(inner.Dir, "a/b"), 0o755))
	write(t, filepath.Join(file.Dir, "f"), "")
	for _, spec := range tree.Live() {
		tree.Release(spec)
	}
	for target, source := range map[string]string{inner.Dir + "/a/b": volume, whole.Dir: volume, file.Dir + "/f": marker} {
		require.NoError(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
		defer func() { require.NoError(t, unix.Unmount(target, 0)) }()
	}

	var log strings.Builder
	c := newCollector(tree, &log)
	c.collect(t.Context(), time.Now().Add(2*time.Hour))
	c.collect(t.Context(), time.Now().Add(2*time.Hour))
	require.Equal(t, "precious", read(t, marker))
	require.NoDirExists(t, plain.Dir)
	require.Equal(t, 3, strings.Count(log.String(), "something is mounted there"), log.String())
}
