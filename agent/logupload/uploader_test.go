//go:build linux

package logupload

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

const mib = 1 << 20

// fakeMaster stores stdout, and answers with status unless that is 0, when it hangs.
type fakeMaster struct {
	status, hanging, requests atomic.Int64

	mu       sync.Mutex
	output   map[string][]byte
	ended    map[string]bool
	received int
}

func (m *fakeMaster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.requests.Add(1)
	switch status := int(m.status.Load()); {
	case status == 0:
		m.hanging.Add(1)
		<-r.Context().Done()
		m.hanging.Add(-1)
		return
	case status != http.StatusOK || r.Header.Get(logwire.TokenHeader) != "good" || len(body) > logwire.MaxUploadBytes:
		w.WriteHeader(http.StatusForbidden)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	reader := bufio.NewReader(bytes.NewReader(body))
	for part := (&logwire.Part{}); frame.Read(reader, part, len(body)) == nil; part = (&logwire.Part{}) {
		id := part.Run.Id
		for _, chunk := range part.Chunks {
			data, _ := chunk.Bytes()
			m.output[id] = append(m.output[id], make([]byte, max(int(chunk.End())-len(m.output[id]), 0))...)
			m.received += copy(m.output[id][chunk.Offset:], data)
		}
		m.ended[id] = part.Run.Ended
	}
	logwire.WriteAnswer(w, &logwire.Receipt{StoreId: r.Host, CopiesWanted: 2})
}

type fixture struct {
	*Uploader
	t       *testing.T
	masters []*fakeMaster
	urls    []string
	needs   atomic.Bool

	mu   sync.Mutex
	jobs map[string][]*logwire.Job
	lost bool
	seq  uint64
}

func (f *fixture) Masters() []string               { return f.urls }
func (f *fixture) NeedsToken(_ string, needs bool) { f.needs.Store(needs) }

func (f *fixture) Jobs(app string, limit int) ([]*logwire.Job, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.jobs[app][:min(limit, len(f.jobs[app]))]), nil
}

func (f *fixture) Done(app string, keys []link.UnitKey, lost bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.jobs[app] = slices.DeleteFunc(f.jobs[app], func(job *logwire.Job) bool { return slices.Contains(keys, job.Key.Value()) })
	f.lost = f.lost || lost
	return nil
}

func newFixture(t *testing.T, config Config, statuses ...int64) *fixture {
	t.Parallel()
	f := &fixture{t: t, jobs: map[string][]*logwire.Job{}}
	for _, status := range statuses {
		master := &fakeMaster{output: map[string][]byte{}, ended: map[string]bool{}}
		master.status.Store(status)
		server := httptest.NewServer(master)
		t.Cleanup(server.Close)
		f.masters, f.urls = append(f.masters, master), append(f.urls, server.URL)
	}
	tree, err := sandbox.Open(t.TempDir(), "A")
	require.NoError(t, err)
	f.Uploader = New(config, tree, f, &http.Client{Transport: &http.Transport{}}, hclog.NewNullLogger())
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return f
}

func (f *fixture) start(app, id string, output []byte) sandbox.Spec {
	f.seq++
	spec := sandbox.Spec{App: app, Executor: id, Container: link.UnitKey{Epoch: 1, Seq: f.seq}}
	paths, err := f.tree.Create(spec, os.Getuid(), os.Getgid())
	require.NoError(f.t, err)
	require.NoError(f.t, os.WriteFile(paths.Stdout, output, 0o644))
	return spec
}

func (f *fixture) end(spec sandbox.Spec) {
	f.tree.Release(spec)
	f.mu.Lock()
	f.jobs[spec.App] = append(f.jobs[spec.App], &logwire.Job{App: spec.App, Id: spec.ID(), Key: spec.Key().Proto()})
	f.mu.Unlock()
	f.Wake(spec.App)
}

func (f *fixture) eventually(what string, holds func() bool) {
	require.Eventually(f.t, holds, time.Minute, 5*time.Millisecond, what)
}

func (f *fixture) waitDone(app string) {
	f.eventually("the journal empties", func() bool {
		jobs, _ := f.Jobs(app, 1)
		return len(jobs) == 0
	})
}

func (f *fixture) copies(id string, output []byte) (count int) {
	for _, master := range f.masters {
		master.mu.Lock()
		if master.ended[id] && bytes.Equal(master.output[id], output) {
			count++
		}
		master.mu.Unlock()
	}
	return count
}

func numbered(size int) []byte {
	var text []byte
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "line %d\n", i)
	}
	return text
}

func TestTwoMastersGetALogThoughAThirdIsDownOrSilent(t *testing.T) {
	for name, third := range map[string]int64{"down": http.StatusServiceUnavailable, "silent": 0} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, DefaultConfig(), third, http.StatusOK, http.StatusOK)
			f.sender.shun(f.urls[1:]...)
			// However slow this machine is, the other two do not count as silent.
			f.sender.patience = func(master string) time.Duration {
				if master == f.urls[0] {
					return hedgeAfter
				}
				return time.Hour
			}
			output := numbered(9 * mib)
			f.end(f.start("F", "web", output))
			f.SetToken("F", "good")
			f.waitDone("F")
			require.Equal(t, 2, f.copies("web", output))
			require.EqualValues(t, 1, f.masters[0].requests.Load(), "a master that failed is tried last")
			require.Equal(t, len(output), f.masters[1].received)
		})
	}
}

func TestOneCopyIsNotEnoughAndANewTokenIsUsed(t *testing.T) {
	f := newFixture(t, DefaultConfig(), http.StatusOK, http.StatusServiceUnavailable)
	f.end(f.start("F", "web", []byte("hello")))
	f.SetToken("F", "stale")
	f.eventually("a refusal", func() bool { return f.masters[0].requests.Load() > 0 })
	f.SetToken("F", "good")
	f.eventually("one copy", func() bool { return f.copies("web", []byte("hello")) == 1 })
	tried := f.masters[1].requests.Load()
	f.eventually("more tries", func() bool { return f.masters[1].requests.Load() > tried+1 })
	jobs, _ := f.Jobs("F", 1)
	require.Len(t, jobs, 1)
	f.masters[1].status.Store(http.StatusOK)
	f.waitDone("F")
	require.Equal(t, 2, f.copies("web", []byte("hello")))
}

func TestTinyTasksShareRequestsAndAMissingLogIsReported(t *testing.T) {
	f := newFixture(t, DefaultConfig(), http.StatusOK, http.StatusOK)
	gone := f.start("F", "gone", nil)
	f.tree.Saved(gone.Key())
	f.end(gone)
	for i := range logwire.MaxUploadParts + 1 {
		f.end(f.start("F", fmt.Sprint(i), nil))
	}
	f.SetToken("F", "good")
	f.waitDone("F")
	require.True(t, f.lost)
	require.Len(t, f.masters[0].ended, logwire.MaxUploadParts+1)
	require.EqualValues(t, 2, f.masters[0].requests.Load())
}

func TestUploadsAreBoundedAndForgetCancelsThem(t *testing.T) {
	config := DefaultConfig()
	f := newFixture(t, config, 0)
	for i := range 20 {
		f.end(f.start(fmt.Sprint(i), "web", []byte("hello")))
		f.SetToken(fmt.Sprint(i), "good")
	}
	f.eventually("hung uploads", func() bool { return f.masters[0].hanging.Load() >= int64(config.Concurrency) })
	require.Never(t, func() bool { return f.masters[0].hanging.Load() > int64(config.Concurrency) }, 200*time.Millisecond, 5*time.Millisecond)
	for i := range 20 {
		f.Forget(fmt.Sprint(i))
	}
	f.workers.Wait()
	f.eventually("closed connections", func() bool { return f.masters[0].hanging.Load() == 0 })
	require.Empty(t, f.apps)
}

func TestRunningOutputIsStoredThenFreed(t *testing.T) {
	config := DefaultConfig()
	config.Cap = mib
	f := newFixture(t, config, http.StatusOK, http.StatusOK)
	output := numbered(8 * mib)
	spec := f.start("F", "service", output)
	f.eventually("a request for a token", f.needs.Load)
	assert.GreaterOrEqual(t, f.tree.OutputOnDisk(spec.Key(), logwire.Stream_STDOUT), uint64(8*mib), "freed before it was stored")
	f.SetToken("F", "good")
	f.eventually("freed output", func() bool { return f.tree.OutputOnDisk(spec.Key(), logwire.Stream_STDOUT) < 2*mib })
	f.eventually("no more need of a token", func() bool { return !f.needs.Load() })
	f.end(spec)
	f.waitDone("F")
	require.Equal(t, 2, f.copies("service", output))
	require.Equal(t, len(output), f.masters[0].received)
}
