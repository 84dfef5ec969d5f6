//go:build linux

package fetcher

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
)

type uri = mesos.CommandInfo_URI

func newFetcher(t *testing.T, config Config) *Fetcher {
	config.CacheDir = filepath.Join(t.TempDir(), "cache")
	f, err := New(config)
	require.NoError(t, err)
	return f
}

func fetch(t *testing.T, f *Fetcher, uris ...*uri) (sandbox string, err error) {
	sandbox = t.TempDir()
	return sandbox, f.Fetch(t.Context(), Request{URIs: uris, Sandbox: sandbox})
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func read(t *testing.T, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func TestNamesModesAndExtraction(t *testing.T) {
	archive := gzipped(t, tarOf(t, file("bin/run", "tool")))
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(archive)
	})
	local := filepath.Join(t.TempDir(), "a b.txt")
	require.NoError(t, os.WriteFile(local, []byte("local"), 0o600))
	f := newFetcher(t, Config{CacheBytes: 1 << 20})

	for name, c := range map[string]struct {
		uri  *uri
		want []string
	}{
		"an archive stays":         {&uri{Value: new(base + "/app.tgz")}, []string{"app.tgz 644", "bin/run 755"}},
		"unless it is cached":      {&uri{Value: new(base + "/app.tgz"), Cache: new(true)}, []string{"bin/run 755"}},
		"extract is off":           {&uri{Value: new(base + "/app.tgz"), Extract: new(false), Cache: new(true)}, []string{"app.tgz 644"}},
		"executable":               {&uri{Value: new(base + "/app.tgz"), Executable: new(true)}, []string{"app.tgz 755"}},
		"the query is in the name": {&uri{Value: new(base + "/app.tgz?v=1")}, []string{"app.tgz?v=1 644"}},
		"output_file":              {&uri{Value: new(base + "/get?v=1"), OutputFile: new("in/x.tar.gz")}, []string{"bin/run 755", "in/x.tar.gz 644"}},
		"plain gzip":               {&uri{Value: new(base + "/data.gz")}, []string{"data 644", "data.gz 644"}},
		"a path":                   {&uri{Value: new(local)}, []string{"a b.txt 644"}},
		"a file URL":               {&uri{Value: new(" file://" + local + "\r\n")}, []string{"a b.txt 644"}},
	} {
		sandbox, err := fetch(t, f, c.uri, c.uri)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, listing(t, sandbox), name)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/short" {
			w.Header().Set("Content-Length", "100")
			return
		}
		http.NotFound(w, r)
	})
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	f := newFetcher(t, Config{})
	for want, u := range map[string]*uri{
		"404 Not Found":          {Value: new(strings.Replace(base, "//", "//me:secret@", 1) + "/a?token=secret")},
		"unexpected EOF":         {Value: new(base + "/short")},
		"use http, https":        {Value: new("hdfs://localhost/a")},
		"nor an absolute path":   {Value: new("relative/a")},
		"set output_file":        {Value: new(base + "/dir/")},
		"is outside the sandbox": {Value: new(base + "/a"), OutputFile: new("x/../../a")},
		"not a regular file":     {Value: new(fifo)},
		"no such file":           {Value: new(fifo + "-missing")},
	} {
		sandbox, err := fetch(t, f, u)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
		assert.Empty(t, listing(t, sandbox))
	}
}

func TestItActsWithTheUsersRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(dir, 0o777))
	source := filepath.Join(dir, "source")
	require.NoError(t, os.WriteFile(source, []byte("root's"), 0o640))
	request := Request{URIs: []*uri{{Value: &source, OutputFile: new("copy")}}, Sandbox: dir, Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	f := newFetcher(t, Config{})
	require.ErrorContains(t, f.Fetch(t.Context(), request), "permission denied")

	require.NoError(t, os.Chmod(source, 0o644))
	require.NoError(t, f.Fetch(t.Context(), request))
	info, err := os.Stat(filepath.Join(dir, "copy"))
	require.NoError(t, err)
	assert.EqualValues(t, 65534, info.Sys().(*syscall.Stat_t).Uid)
}

func TestAStalledDownloadFails(t *testing.T) {
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	for _, path := range []string{"/headers", "/body"} {
		_, err := fetch(t, newFetcher(t, Config{StallTimeout: 100 * time.Millisecond}), &uri{Value: new(base + path)})
		assert.ErrorContains(t, err, "sent nothing for 100ms")
	}
}

func TestCancellingDropsTheDownloadAndSparesItsOtherWaiters(t *testing.T) {
	var calls atomic.Int32
	started, dropped := make(chan struct{}), make(chan struct{})
	u := &uri{Cache: new(true), Value: new(serve(t, func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 1 {
			close(started)
			<-r.Context().Done()
			close(dropped)
		}
		_, _ = io.WriteString(w, "content")
	}) + "/a")}
	f := newFetcher(t, Config{CacheBytes: 1 << 20})
	ctx, cancel := context.WithCancel(t.Context())
	var all sync.WaitGroup
	all.Go(func() {
		assert.ErrorIs(t, f.Fetch(ctx, Request{URIs: []*uri{u}, Sandbox: t.TempDir()}), context.Canceled)
	})
	<-started
	for range 5 {
		all.Go(func() {
			sandbox, err := fetch(t, f, u)
			assert.NoError(t, err)
			assert.Equal(t, "content", read(t, sandbox, "a"))
		})
	}
	cancel()
	<-dropped
	all.Wait()
	assert.EqualValues(t, 2, calls.Load())
	assert.Empty(t, f.cache.filling.byKey)
}

func TestTheCacheIsBounded(t *testing.T) {
	var downloads atomic.Int32
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(make([]byte, 100_000*len(r.URL.Path[1:])))
	})
	const limit = 250_000
	f := newFetcher(t, Config{CacheBytes: limit})
	for i, step := range []struct {
		name      string
		downloads int32
	}{{"a", 1}, {"b", 1}, {"a", 0}, {"c", 1}, {"a", 0}, {"b", 1}, {"too-large", 2}} {
		sandbox, err := fetch(t, f, &uri{Value: new(base + "/" + step.name), Cache: new(true)})
		require.NoError(t, err)
		assert.Len(t, read(t, sandbox, step.name), 100_000*len(step.name))
		assert.Equal(t, step.downloads, downloads.Swap(0), "step %d", i)
		size := 0
		for _, line := range listing(t, f.cache.dir) {
			size += len(read(t, f.cache.dir, strings.Fields(line)[0]))
		}
		assert.LessOrEqual(t, size, limit)
	}
	assert.Zero(t, f.cache.used)
}

// listing gives "path mode" for all but the directories under dir.
func listing(t testing.TB, dir string) (lines []string) {
	require.NoError(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			lines = append(lines, fmt.Sprintf("%s %o", path[len(dir)+1:], info.Sys().(*syscall.Stat_t).Mode&0o7777))
		}
		return err
	}))
	return lines
}
