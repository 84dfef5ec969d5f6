package integration

import (
	"archive/tar"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func fetchingTask(id, command, uri string) *mesos.TaskInfo {
	task := harness.Task(id, command)
	task.Command.Uris = []*mesos.CommandInfo_URI{{Value: &uri, Cache: new(true)}}
	return task
}

func TestFetchedFilesReachTheSandbox(t *testing.T) {
	t.Parallel()
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/app.tar" {
			http.NotFound(w, r)
			return
		}
		downloads.Add(1)
		const script = "#!/bin/sh\ntest -O bin/run\n"
		archive := tar.NewWriter(w)
		assert.NoError(t, archive.WriteHeader(&tar.Header{Name: "bin/run", Mode: 0o755, Size: int64(len(script))}))
		_, _ = io.WriteString(archive, script)
		assert.NoError(t, archive.Close())
	}))
	defer server.Close()
	c := harness.Start(t, harness.Options{Agents: 1})
	f := c.Framework()

	f.Launch(fetchingTask("a", "bin/run", server.URL+"/app.tar"), fetchingTask("missing", "true", server.URL+"/missing"))
	f.LaunchGroup("pod", []*mesos.TaskInfo{fetchingTask("b", "bin/run", server.URL+"/app.tar")})
	f.WaitState("a", mesos.TaskState_TASK_FINISHED)
	f.WaitState("b", mesos.TaskState_TASK_FINISHED)
	assert.EqualValues(t, 1, downloads.Load())
	end := f.WaitState("missing", mesos.TaskState_TASK_FAILED)
	assert.Equal(t, mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED, end.GetReason())
	assert.Contains(t, end.GetMessage(), "/missing: the server answered 404")

	t.Run("as another user", func(t *testing.T) {
		harness.NeedRoot(t, "it runs tasks as nobody")
		private := filepath.Join(c.Dir, "private")
		require.NoError(t, os.WriteFile(private, nil, 0o600))
		owned, refused := fetchingTask("owned", "bin/run", server.URL+"/app.tar"), fetchingTask("refused", "true", private)
		owned.Command.User, refused.Command.User = new("nobody"), new("nobody")
		f.Launch(owned, refused)
		assert.Equal(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd("owned").GetState())
		assert.Contains(t, f.WaitEnd("refused").GetMessage(), "permission denied")
	})
}

func TestAHangingDownloadEndsWithItsTask(t *testing.T) {
	t.Parallel()
	started, dropped := make(chan struct{}, 9), make(chan struct{}, 9)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		started <- struct{}{}
		<-r.Context().Done()
		dropped <- struct{}{}
	}))
	t.Cleanup(server.Close)
	await := func(event chan struct{}) {
		t.Helper()
		select {
		case <-event:
		case <-harness.Context(t).Done():
			require.FailNow(t, "the download did not start, or was not dropped")
		}
	}
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--fetcher-stall-timeout", "1h"}})
	f, ran := c.Framework(), filepath.Join(c.Dir, "ran")

	f.Launch(fetchingTask("killed", "touch "+ran, server.URL+"/a"))
	await(started)
	f.Kill("killed")
	await(dropped)
	f.WaitState("killed", mesos.TaskState_TASK_KILLED)

	f.Launch(fetchingTask("restarted", "touch "+ran, server.URL+"/a"))
	await(started)
	c.Agents[0].Kill()
	await(dropped)
	c.Agents[0].Start()
	await(started)
	f.Teardown("wait=true")
	await(dropped)
	assert.NoFileExists(t, ran)
}
