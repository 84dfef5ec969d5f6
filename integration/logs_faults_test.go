//go:build linux

package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

// uploadTap stands between an agent and a master. It sees uploads' tokens, and can fail or stall uploads alone.
type uploadTap struct {
	refuse, stall atomic.Bool
	held          atomic.Int64
	// received counts the bytes from the agent's link to the master.
	received atomic.Int64

	mu     sync.Mutex
	tokens []string
}

func tapUploads(t *testing.T, agent, master *harness.Node) *uploadTap {
	tap := &uploadTap{}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: master.Address})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(response *http.Response) error {
		if link, upgraded := response.Body.(io.ReadWriteCloser); upgraded {
			response.Body = countingLink{link, &tap.received}
		}
		return nil
	}
	server := serveUntilCleanup(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == logwire.UploadPath {
			tap.mu.Lock()
			tap.tokens = append(tap.tokens, r.Header.Get(logwire.TokenHeader))
			tap.mu.Unlock()
			if tap.stall.Load() {
				holdRequest(r, &tap.held)
			}
			if tap.refuse.Load() || tap.stall.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	})
	agent.Peers, agent.Flags = []string{server.Listener.Addr().String()}, append(agent.Flags, "--follow-masters=false")
	return tap
}

type countingLink struct {
	io.ReadWriteCloser
	written *atomic.Int64
}

func (l countingLink) Write(data []byte) (int, error) {
	l.written.Add(int64(len(data)))
	return l.ReadWriteCloser.Write(data)
}

func (tap *uploadTap) lastToken() string {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	if len(tap.tokens) == 0 {
		return ""
	}
	return tap.tokens[len(tap.tokens)-1]
}

// waitNewToken waits for an upload whose token is not old.
func (tap *uploadTap) waitNewToken(t *testing.T, old string) (token string) {
	harness.Eventually(t, "an upload with a new token", func() error {
		if token = tap.lastToken(); token == old {
			return fmt.Errorf("the last is still %q", old)
		}
		return nil
	})
	return token
}

// serveUntilCleanup ends its requests with the test, so that a held one cannot keep the server open.
func serveUntilCleanup(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// holdRequest returns when the caller gives up.
func holdRequest(r *http.Request, held *atomic.Int64) {
	_, _ = io.Copy(io.Discard, r.Body)
	held.Add(1)
	<-r.Context().Done()
	held.Add(-1)
}

func waitHeld(t *testing.T, held *atomic.Int64, some bool) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("requests are held: ", some), func() error {
		if count := held.Load(); count > 0 != some {
			return fmt.Errorf("%d are", count)
		}
		return nil
	})
}

// useHungS3 gives the masters an empty bucket that never answers a write. It returns how many writes hang.
func useHungS3(t *testing.T, c *harness.Cluster) *atomic.Int64 {
	var held atomic.Int64
	useS3(c, serveUntilCleanup(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			holdRequest(r, &held)
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
	}).URL)
	return &held
}

func TestTheHardStopEndsAHungUploadAndItsToken(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1, MasterFlags: []string{"--hard-stop-grace=1h"}})
	master := c.Masters[0]
	hung, tap := useHungS3(t, c), tapUploads(t, c.Agents[0], master)
	c.Start()
	f := c.Framework()
	tap.refuse.Store(true)
	f.Launch(harness.Task("web", "echo unsaved"))
	require.Equal(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd("web").GetState())
	f.WaitAllOffered()
	tap.waitNewToken(t, "")
	f.Teardown()
	// A token may have been on its way at the teardown, so only a second change shows a renewal in the grace.
	tap.waitNewToken(t, tap.waitNewToken(t, tap.lastToken()))
	tap.refuse.Store(false)
	waitHeld(t, hung, true)

	lingering := master.PostForm("/master/teardown", "wait=true&timeout=200ms&frameworkId="+f.ID)
	require.Equal(t, http.StatusGatewayTimeout, lingering.Code, lingering.Body)
	upload := func() harness.Answer {
		return master.HTTP(http.MethodPost, logwire.UploadPath, http.Header{logwire.TokenHeader: {tap.lastToken()}}, "")
	}
	require.Equal(t, http.StatusOK, upload().Code)

	require.Contains(t, f.Teardown("force=true", "wait=true"), "abandoned")
	waitHeld(t, hung, false)
	require.Equal(t, http.StatusForbidden, upload().Code)
	require.Equal(t, "unsaved\n", printedLog(t, c, "web"))
}

// footprint is what an agent holds.
type footprint struct{ goroutines, descriptors, heapKiB int }

func footprintOf(t *testing.T, agent *harness.Node) footprint {
	number := func(path, pattern string) int {
		value, err := strconv.Atoi(string(regexp.MustCompile(pattern).FindSubmatch(agent.Get(path))[1]))
		require.NoError(t, err)
		return value
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", agent.PID()))
	require.NoError(t, err)
	return footprint{
		goroutines:  number("/debug/pprof/goroutine?debug=1", `total (\d+)`),
		heapKiB:     number("/debug/pprof/heap?gc=1&debug=1", `# HeapAlloc = (\d+)`) >> 10,
		descriptors: len(descriptors),
	}
}

// waitFootprint allows for an upload or two in flight, and for the heap's noise.
func waitFootprint(t *testing.T, agent *harness.Node, baseline footprint) {
	t.Helper()
	var now footprint
	harness.Eventually(t, "the agent is back at its baseline", func() error {
		if now = footprintOf(t, agent); now.goroutines > baseline.goroutines+5 || now.descriptors > baseline.descriptors+3 || now.heapKiB > baseline.heapKiB+512 {
			return fmt.Errorf("it holds %+v, and held %+v", now, baseline)
		}
		return nil
	})
	t.Logf("the agent held %+v, and holds %+v", baseline, now)
}

func checkHungAppsLeaveNothing(t *testing.T, rounds, appsPerRound int) {
	c := harness.New(t, harness.Options{Agents: 1, MasterFlags: []string{"--hard-stop-grace=1500ms"}})
	hung := useHungS3(t, c)
	c.Start()
	round := func() {
		var apps []*harness.Framework
		for range appsPerRound {
			f := c.Framework()
			f.Launch(harness.Task("web", "echo unsaved"))
			f.WaitEnd("web")
			apps = append(apps, f)
		}
		waitHeld(t, hung, true)
		for _, f := range apps {
			f.Teardown()
		}
		for _, f := range apps {
			require.Contains(t, f.Teardown("wait=true"), "abandoned")
		}
		waitHeld(t, hung, false)
	}
	round()
	baseline := footprintOf(t, c.Agents[0])
	for range rounds {
		round()
	}
	waitFootprint(t, c.Agents[0], baseline)
}

func TestAppsWhoseUploadsHungLeaveNothingInTheAgent(t *testing.T) {
	t.Parallel()
	checkHungAppsLeaveNothing(t, 1, 15)
}

func checkWaitingUploadsCostNothing(t *testing.T, rounds, tasksPerRound int) {
	c := harness.New(t, harness.Options{Agents: 1, Resources: "cpus:100;mem:32000;disk:10000"})
	hung := useHungS3(t, c)
	c.Start()
	f := c.Framework()
	round := func(number int) {
		finishTasks(f, number, tasksPerRound)
		waitHeld(t, hung, true)
	}
	round(0)
	baseline := footprintOf(t, c.Agents[0])
	for number := range rounds {
		round(1 + number)
	}
	waitFootprint(t, c.Agents[0], baseline)
}

func TestUploadsThatWaitCostTheAgentNothing(t *testing.T) {
	t.Parallel()
	checkWaitingUploadsCostNothing(t, 3, 30)
}

func TestALogThatWaitedThroughAnOutageAndARestartArrivesWhole(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1})
	agent := c.Agents[0]
	tap := tapUploads(t, agent, c.Masters[0])
	tap.refuse.Store(true)
	c.Start()
	f := c.Framework()
	f.Launch(harness.Task("web", "seq 1000000"))
	f.WaitEnd("web")
	tap.waitNewToken(t, "")
	agent.Restart()
	c.Masters[0].Restart()
	require.FileExists(t, filepath.Join(sandboxOf(t, agent, f, "web"), "stdout"))

	tap.refuse.Store(false)
	require.Contains(t, f.Teardown("wait=true"), "stored")
	agent.Wipe()
	requireSameLog(t, numberedLines(1, 1000000), printedLog(t, c, "web"))
}

func waitOutputFreed(t *testing.T, sandbox string, most int64) {
	t.Helper()
	harness.Eventually(t, "old output is freed", func() error {
		var stat syscall.Stat_t
		if err := syscall.Stat(filepath.Join(sandbox, "stdout"), &stat); err != nil || stat.Blocks*512 > most+64<<10 {
			return fmt.Errorf("it takes %d bytes (%w)", stat.Blocks*512, err)
		}
		return nil
	})
}

func TestAChattyTaskIsNeitherBlockedNorKilledAndItsGapIsMarked(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1, AgentFlags: []string{"--log-cap=1MiB", "--log-backlog=8MiB"}})
	agent := c.Agents[0]
	tap := tapUploads(t, agent, c.Masters[0])
	c.Start()
	gate, open := logGate(t, c, "gate")
	marker := harness.NewMarker(t)
	task := harness.Task("web", fmt.Sprintf("seq 1 800000; echo >%[1]s/first; %s; seq 800001 3000000; echo >%[1]s/second; %[3]s", c.Dir, gate, marker.Sleep()))
	task.Resources = append(task.Resources, harness.Resources("disk:1")...)
	f := c.Framework()
	f.Run(task)
	sandbox := sandboxOf(t, agent, f, "web")
	harness.WaitFile(t, c.Dir+"/first")
	waitOutputFreed(t, sandbox, 2<<20)
	requireSameLog(t, numberedLines(1, 800000), printedLog(t, c, "web"))

	// Whatever collects the output first stalls, and then dies.
	tap.stall.Store(true)
	agent.Pause()
	open()
	harness.WaitFile(t, c.Dir+"/second")
	agent.Restart()
	waitOutputFreed(t, sandbox, 9<<20)
	waitHeld(t, &tap.held, true)
	live := printedLog(t, c, "web")
	tap.stall.Store(false)
	agent.Restart()

	f.Kill("web")
	require.Equal(t, mesos.TaskState_TASK_KILLED, f.WaitEnd("web").GetState())
	marker.WaitGone()
	f.Teardown("wait=true")
	agent.Wipe()
	stored := printedLog(t, c, "web")
	requireSameLog(t, live, stored)
	before, rest, marked := strings.Cut(stored, "\n[reeve: output is missing here, up to byte ")
	require.True(t, marked)
	offsetText, after, _ := strings.Cut(rest, "]\n")
	offset, err := strconv.Atoi(offsetText)
	require.NoError(t, err)
	whole := numberedLines(1, 3000000)
	requireSameLog(t, whole[:4<<20], before)
	requireSameLog(t, whole[offset:], after)
	require.GreaterOrEqual(t, len(after), 8<<20)
}

func TestAFullLogStoreHarmsNothingElse(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: []string{"--log-reserve=1PiB"}})
	f := c.Framework()
	f.Launch(harness.Task("first", "echo unsaved"))
	c.Agents[0].WaitLog("--log-reserve")
	f.Launch(harness.Task("second", "true"))
	require.Equal(t, mesos.TaskState_TASK_FINISHED, f.WaitEnd("second").GetState())
	require.Equal(t, "unsaved\n", printedLog(t, c, "first"))
}
