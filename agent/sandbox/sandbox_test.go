//go:build linux

package sandbox

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

func newTree(t testing.TB) *Tree {
	tree, err := Open(t.TempDir(), "A")
	require.NoError(t, err)
	return tree
}

func task(id string, seq uint64) Spec {
	return Spec{App: "F", Executor: id, Container: link.UnitKey{Epoch: 1, Seq: seq}}
}

func member(executor Spec, id string, seq uint64) Spec {
	executor.Member, executor.MemberKey = id, link.UnitKey{Epoch: 1, Seq: seq}
	return executor
}

func create(t testing.TB, tree *Tree, spec Spec) Paths {
	paths, err := tree.Create(spec, self.uid, self.gid)
	require.NoError(t, err)
	return paths
}

func write(t testing.TB, path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	require.NoError(t, err)
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestLayoutIsMesosAndCreateCanBeRepeated(t *testing.T) {
	tree := newTree(t)
	create(t, tree, task("web", 1))
	paths := create(t, tree, task("web", 2))
	write(t, paths.Stdout, "kept")
	require.Equal(t, paths, create(t, tree, task("web", 2)))
	require.Equal(t, "kept", read(t, filepath.Join(tree.workDir, "slaves/A/frameworks/F/executors/web/runs/latest/stdout")))

	for _, id := range []string{"", ".", "..", "../x"} {
		_, err := tree.Create(task(id, 3), self.uid, self.gid)
		require.ErrorContains(t, err, "cannot name a directory")
	}
}

func TestOnlyTheSandboxBelongsToTheUser(t *testing.T) {
	if self.uid != 0 {
		t.Skip("giving files to another user needs root")
	}
	tree := newTree(t)
	paths, err := tree.Create(member(task("e", 1), "t", 2), 65534, 65533)
	require.NoError(t, err)
	runs := filepath.Dir(tree.containerDir(task("e", 1)))
	for path, uid := range map[string]uint32{paths.Dir: 65534, paths.Stdout: 65534, runs: 0, tree.outputDir(): 0} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, uid, info.Sys().(*syscall.Stat_t).Uid, path)
	}
}

func TestSymlinksInAnExecutorsSandboxLeadNoMemberOutside(t *testing.T) {
	tree, outside := newTree(t), t.TempDir()
	executor := task("e", 1)
	members := filepath.Join(create(t, tree, executor).Dir, membersDir)

	require.NoError(t, os.Symlink(outside, members))
	_, err := tree.Create(member(executor, "t", 2), self.uid, self.gid)
	require.ErrorContains(t, err, "not a plain directory")

	require.NoError(t, os.Remove(members))
	require.NoError(t, os.Mkdir(members, 0o755))
	require.NoError(t, os.Symlink(outside, filepath.Join(members, "t")))
	require.FileExists(t, filepath.Join(create(t, tree, member(executor, "t", 3)).Dir, "stdout"))

	entries, err := os.ReadDir(outside)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestAMemberThatReusesAnIDStartsClean(t *testing.T) {
	tree := newTree(t)
	first := create(t, tree, member(task("e", 1), "t", 2))
	write(t, first.Stdout, "first")
	write(t, filepath.Join(first.Dir, "litter"), "x")
	second := create(t, tree, member(task("e", 1), "t", 3))
	require.NoFileExists(t, filepath.Join(second.Dir, "litter"))
	require.Empty(t, read(t, filepath.Join(second.Dir, "stdout")))
	require.Equal(t, "first", read(t, first.Stdout))
}

func TestReadsStayInTheSandbox(t *testing.T) {
	tree := newTree(t)
	dir := create(t, tree, task("web", 1)).Dir
	other := create(t, tree, task("other", 2)).Dir
	write(t, filepath.Join(dir, "file"), "mine")
	require.NoError(t, os.Symlink("file", filepath.Join(dir, "inside")))
	require.NoError(t, os.Symlink(other, filepath.Join(dir, "absolute")))
	require.NoError(t, os.Symlink("../../../other/runs/latest", filepath.Join(dir, "relative")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o644))
	const latest = "/frameworks/F/executors/web/runs/latest"
	place := func(path string) Place {
		place, err := tree.Resolve(path)
		require.NoError(t, err)
		require.Equal(t, "F", place.App)
		return place
	}

	for _, path := range []string{latest + "/inside", dir + "/file"} {
		file, err := place(path).Open()
		require.NoError(t, err)
		data, err := io.ReadAll(file)
		require.NoError(t, err)
		require.Equal(t, "mine", string(data))
		file.Close()
	}
	for _, name := range []string{"/absolute", "/relative"} {
		_, err := place(latest + name + "/stdout").Open()
		require.ErrorContains(t, err, "escapes")
		_, err = place(latest + name).List()
		require.ErrorContains(t, err, "escapes")
	}
	_, err := place(latest + "/fifo").Open()
	require.ErrorIs(t, err, ErrSpecial)
	_, err = place(latest).Open()
	require.ErrorIs(t, err, ErrDirectory)
	for _, path := range []string{"/", latest + "/..", tree.outputDir(), dir + "/../../../../../../../../output"} {
		_, err := tree.Resolve(path)
		require.ErrorIs(t, err, fs.ErrNotExist, path)
	}

	entries, err := place(latest).List()
	require.NoError(t, err)
	require.Len(t, entries, 7)
	require.Equal(t, "absolute", entries[0].Name())
	require.Equal(t, fs.ModeSymlink, entries[0].Mode().Type())
}

func TestOutputSurvivesWhatTheTaskDoesToItsNames(t *testing.T) {
	tree, spec := newTree(t), task("web", 1)
	paths := create(t, tree, spec)
	write(t, paths.Stdout, "true output")
	require.NoError(t, os.Remove(filepath.Join(paths.Dir, "stdout")))
	write(t, filepath.Join(paths.Dir, "stdout"), "a stand-in")
	piece, err := tree.ReadOutput(t.Context(), spec.Key(), logwire.Stream_STDOUT, 5, 0)
	require.NoError(t, err)
	require.Equal(t, "output", string(piece.Chunk.Data))
	require.False(t, piece.Ended)
}

func TestAWaitingReadEndsWithOutputOrWithTheTask(t *testing.T) {
	tree, spec := newTree(t), task("web", 1)
	paths := create(t, tree, spec)
	time.AfterFunc(10*time.Millisecond, func() { _ = os.WriteFile(paths.Stderr, []byte("x"), 0o644) })
	piece, err := tree.ReadOutput(t.Context(), spec.Key(), logwire.Stream_STDERR, 0, time.Hour)
	// A file's time changes just before its size, and a reader may wake in between.
	for err == nil && piece.Chunk == nil {
		piece, err = tree.ReadOutput(t.Context(), spec.Key(), logwire.Stream_STDERR, 0, time.Hour)
	}
	require.NoError(t, err)
	require.Equal(t, "x", string(piece.Chunk.Data))

	time.AfterFunc(10*time.Millisecond, func() { tree.Release(spec) })
	piece, err = tree.ReadOutput(t.Context(), spec.Key(), logwire.Stream_STDERR, 1, time.Hour)
	require.NoError(t, err)
	require.True(t, piece.Ended)
	require.Nil(t, piece.Chunk)
}

func TestFreedOutputIsSkippedAndKeepsItsOffsets(t *testing.T) {
	tree, spec := newTree(t), task("web", 1)
	write(t, create(t, tree, spec).Stdout, string(bytes.Repeat([]byte{'x'}, 2*logwire.MaxChunkBytes))+"tail")
	output, err := tree.OpenOutput(spec.Key(), logwire.Stream_STDOUT)
	require.NoError(t, err)
	defer output.Close()
	require.NoError(t, output.Free(2*logwire.MaxChunkBytes+2))
	require.Less(t, tree.OutputOnDisk(spec.Key(), logwire.Stream_STDOUT), uint64(logwire.MaxChunkBytes))
	piece, err := tree.ReadOutput(t.Context(), spec.Key(), logwire.Stream_STDOUT, 0, 0)
	require.NoError(t, err)
	require.EqualValues(t, 2*logwire.MaxChunkBytes, piece.Chunk.Offset)
	require.Equal(t, "tail", string(piece.Chunk.Data))
}

func BenchmarkCreateAndRelease(b *testing.B) {
	tree := newTree(b)
	for seq := uint64(1); b.Loop(); seq++ {
		spec := task(link.UnitKey{Seq: seq}.String(), seq)
		create(b, tree, spec)
		tree.Release(spec)
		tree.Saved(spec.Key())
	}
}
