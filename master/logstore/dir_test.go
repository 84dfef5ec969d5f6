package logstore

import (
	"crypto/rand"
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

var update = flag.Bool("update", false, "write the golden store of this format version")

func configIn(dir string) Config {
	return Config{Location: dir, MaxAge: time.Hour, MaxBytes: 1 << 30, ReserveBytes: 1}
}

func open(t testing.TB, config Config) *dirStore {
	store, err := Open(config)
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return store.(*dirStore)
}

func endedPart(app, id string, seq uint64, output string) *logwire.Part {
	chunk := logwire.NewChunk(logwire.Stream_STDOUT, 0, []byte(output))
	chunk.Compress()
	return &logwire.Part{Chunks: []*logwire.Chunk{chunk}, Run: &logwire.Run{
		App: app, Id: id, Agent: "A", Key: &link.Key{Epoch: 1, Seq: seq}, UnixNanos: int64(seq), Ended: true, StdoutSize: chunk.End(),
	}}
}

func put(t testing.TB, store Store, parts ...*logwire.Part) {
	require.NoError(t, store.Put(t.Context(), parts))
}

// outputs gives the first chunk of each run that is like the given one.
func outputs(t *testing.T, store Store, like *logwire.Run) []string {
	runs, err := store.Runs(t.Context(), like)
	require.NoError(t, err)
	var texts []string
	for _, run := range runs {
		chunk, err := store.Chunk(t.Context(), &logwire.ChunkQuery{Run: run})
		require.NoError(t, err)
		data, err := chunk.Bytes()
		require.NoError(t, err)
		texts = append(texts, string(data))
	}
	return texts
}

func TestEachFrameworksNewestRunIsFoundAfterARestart(t *testing.T) {
	config := configIn(t.TempDir())
	store := open(t, config)
	put(t, store, endedPart("F", "web", 20, "new"), endedPart("G", "web", 3, "other"), endedPart("F", "web2", 30, "longer ID"))
	put(t, store, endedPart("F", "web", 2, "old"))
	late := endedPart("F", "web", 20, "new")
	late.Run.Ended, late.Run.UnixNanos = false, 99
	put(t, store, late)
	require.NoError(t, store.Close())

	reopened := open(t, config)
	require.Equal(t, store.ID(), reopened.ID())
	require.Equal(t, []string{"new", "other"}, outputs(t, reopened, &logwire.Run{Id: "web"}))
	require.Equal(t, []string{"other"}, outputs(t, reopened, &logwire.Run{Id: "web", App: "G"}))
	require.Equal(t, []string{"old"}, outputs(t, reopened, &logwire.Run{Id: "web", Agent: "A", Key: &link.Key{Epoch: 1, Seq: 2}}))
	require.Empty(t, outputs(t, reopened, &logwire.Run{Id: "we"}))
	runs, err := reopened.Runs(t.Context(), &logwire.Run{Id: "web", App: "F"})
	require.NoError(t, err)
	require.True(t, runs[0].Ended, "a late upload reopened the run")
}

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func segmentBytes(t *testing.T, dir string) (total uint64) {
	files, err := filepath.Glob(filepath.Join(dir, "*"+segmentSuffix))
	require.NoError(t, err)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		total += uint64(info.Size())
	}
	return total
}

func TestTheOldestLogsMakeRoom(t *testing.T) {
	const limit = 1 << 20
	for _, bound := range []string{"size", "reserve"} {
		t.Run(bound, func(t *testing.T) {
			config := configIn(t.TempDir())
			config.MaxBytes, config.ReserveBytes = limit, 1<<30
			disk := uint64(1 << 40)
			if bound == "reserve" {
				config.MaxBytes, disk = 2*limit, config.ReserveBytes+limit
			}
			store := open(t, config)
			store.freeBytes = func() (uint64, error) { return disk - segmentBytes(t, config.Location), nil }
			for seq := uint64(1); seq <= 60; seq++ {
				put(t, store, endedPart("F", fmt.Sprint(seq), seq, noise(50_000)))
				require.LessOrEqual(t, segmentBytes(t, config.Location), uint64(limit))
			}
			require.Empty(t, outputs(t, store, &logwire.Run{Id: "1"}))
			require.Len(t, outputs(t, store, &logwire.Run{Id: "50"}), 1)
		})
	}
}

func TestADiskThatOthersFilledRefusesUploadsAndKeepsItsLogs(t *testing.T) {
	config := configIn(t.TempDir())
	config.ReserveBytes = 1 << 30
	store := open(t, config)
	free := uint64(2 << 30)
	store.freeBytes = func() (uint64, error) { return free, nil }
	put(t, store, endedPart("F", "kept", 1, "output"))
	free = 1 << 29
	require.ErrorIs(t, store.Put(t.Context(), []*logwire.Part{endedPart("F", "refused", 2, "output")}), ErrFull)
	require.NoError(t, store.Prune(t.Context(), time.Now()))
	require.Equal(t, []string{"output"}, outputs(t, store, &logwire.Run{Id: "kept"}))
}

func TestARepeatedUploadTakesNoMoreRoom(t *testing.T) {
	config := configIn(t.TempDir())
	store := open(t, config)
	part := endedPart("F", "web", 1, noise(1000))
	put(t, store, part)
	counted := store.bytes
	put(t, store, part)
	require.Equal(t, counted, store.bytes)
	require.EqualValues(t, 1000, segmentBytes(t, config.Location))
}

func TestAgeLeavesNothingBehindButWhatWasWrittenAnew(t *testing.T) {
	config := configIn(t.TempDir())
	store := open(t, config)
	running := endedPart("F", "twice", 2, "a")
	running.Run.Ended = false
	put(t, store, endedPart("F", "once", 1, "a"), running)
	between := time.Now()
	store.active.started = time.Time{}
	put(t, store, endedPart("F", "twice", 2, "b"))

	require.NoError(t, store.Prune(t.Context(), between.Add(config.MaxAge)))
	require.Empty(t, outputs(t, store, &logwire.Run{Id: "once"}))
	require.Equal(t, []string{"b"}, outputs(t, store, &logwire.Run{Id: "twice"}))

	require.NoError(t, store.Prune(t.Context(), time.Now().Add(2*config.MaxAge)))
	require.Zero(t, store.bytes+segmentBytes(t, config.Location))
	require.NoError(t, store.db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			require.Zero(t, bucket.Stats().KeyN, "%s", name)
			return nil
		})
	}))
	put(t, store, endedPart("F", "after", 3, "c"))
	require.Equal(t, []string{"c"}, outputs(t, store, &logwire.Run{Id: "after"}))
}

const golden = "testdata/v1"

var goldenOutput = strings.Repeat("a line that compresses\n", 20)

func copyGolden(t *testing.T) string {
	if *update {
		require.NoError(t, os.RemoveAll(golden))
		store := open(t, configIn(golden))
		put(t, store, endedPart("F", "web", 1, goldenOutput), endedPart("G", "web", 2, "short\n"))
		require.NoError(t, store.Close())
		*update = false
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(golden)))
	return dir
}

func TestTheGoldenStoreOpens(t *testing.T) {
	store := open(t, configIn(copyGolden(t)))
	require.Equal(t, []string{"short\n", goldenOutput}, outputs(t, store, &logwire.Run{Id: "web"}))
}

func snapshot(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestANewerOrDamagedStoreIsRefusedAndLeftAlone(t *testing.T) {
	index := snapshot(t, copyGolden(t))[indexFile]
	for name, c := range map[string]struct{ file, content, message string }{
		"newer":                {formatFile, formatName + " 2 ID\n", "run the newer reeve"},
		"damaged format":       {formatFile, "junk", remedy},
		"format cut short":     {formatFile, formatName + " 1 VK5D", remedy},
		"empty index":          {indexFile, "", remedy},
		"junk index":           {indexFile, strings.Repeat("junk", 8192), remedy},
		"truncated index":      {indexFile, index[:8192], remedy},
		"first commit record":  {indexFile, index[:40] + "junk" + index[44:], remedy},
		"second commit record": {indexFile, index[:4136] + "junk" + index[4140:], remedy},
		"lost bucket":          {indexFile, strings.ReplaceAll(index, "entries", "entriez"), remedy},
		"junk pages":           {indexFile, index[:8192] + strings.Repeat("\xff", len(index)-8192), remedy},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyGolden(t)
			require.NoError(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600))
			before := snapshot(t, dir)
			_, err := Open(configIn(dir))
			require.ErrorContains(t, err, c.message)
			require.Equal(t, 1, strings.Count(err.Error(), c.message), err)
			require.Equal(t, before, snapshot(t, dir))
		})
	}
}

func TestADamagedFreeListFailsUploadsAndNotTheProcess(t *testing.T) {
	config := configIn(t.TempDir())
	store := open(t, config)
	put(t, store, endedPart("F", "web", 1, "hello"))
	var freeList int
	require.NoError(t, store.db.View(func(tx *bolt.Tx) error {
		for id := range int(tx.Size()) / os.Getpagesize() {
			if page, err := tx.Page(id); err == nil && page.Type == "freelist" {
				freeList = id * os.Getpagesize()
			}
		}
		return nil
	}))
	require.NoError(t, store.Close())

	// It now names one page, which lies far past the end of the file.
	index, err := os.ReadFile(store.path(indexFile))
	require.NoError(t, err)
	binary.NativeEndian.PutUint16(index[freeList+10:], 1)
	binary.NativeEndian.PutUint64(index[freeList+16:], 1<<30)
	require.NoError(t, os.WriteFile(store.path(indexFile), index, 0o600))

	store = open(t, config)
	for range 2 {
		require.ErrorContains(t, store.Put(t.Context(), []*logwire.Part{endedPart("F", "db", 2, "more")}), remedy)
	}
	require.Equal(t, []string{"hello"}, outputs(t, store, &logwire.Run{Id: "web"}))
}

func TestADamagedChunkIsNeverServed(t *testing.T) {
	store := open(t, configIn(t.TempDir()))
	part := endedPart("F", "web", 1, "output")
	put(t, store, part)
	require.NoError(t, os.WriteFile(store.segmentPath(1), []byte("outpux"), 0o600))
	_, err := store.Chunk(t.Context(), &logwire.ChunkQuery{Run: part.Run})
	require.ErrorContains(t, err, "is damaged")
}

func TestBadLocationsAreExplained(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	occupied, taken := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(occupied, "notes"), nil, 0o600))
	open(t, configIn(taken))
	for location, message := range map[string]string{
		occupied:                          "name an empty directory",
		taken:                             "give each master its own directory",
		"hdfs://logs":                     "must be a directory or s3://",
		"s3://":                           "bucket",
		"s3://key:secret@logs":            "put its keys in AWS_ACCESS_KEY_ID",
		"s3://logs?endpiont=x":            `no option "endpiont"`,
		"s3://logs?endpoint=127.0.0.1:90": "write the log store's endpoint as",
		"s3://logs":                       "needs AWS_ACCESS_KEY_ID",
	} {
		_, err := Open(configIn(location))
		require.ErrorContains(t, err, message, location)
	}
}

// BenchmarkPutTinyTasks stores the 25 tasks that an agent which ends 500 a second puts in a batch.
func BenchmarkPutTinyTasks(b *testing.B) {
	store := open(b, configIn(b.TempDir()))
	for seq := uint64(1); b.Loop(); {
		var parts []*logwire.Part
		for ; len(parts) < 25; seq++ {
			parts = append(parts, endedPart("F", fmt.Sprint("task-", seq), seq, "hello\n"))
		}
		put(b, store, parts...)
	}
}
