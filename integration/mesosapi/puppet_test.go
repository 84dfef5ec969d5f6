package mesosapi

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/recordio"
	"github.com/reeve/reeve/integration/harness"
)

// The test binary doubles as the program that tasks and executors run.
const (
	puppetVariable = "PUPPET_SOCKET"
	serverVariable = "SERVER_PORT"
)

func TestMain(m *testing.M) {
	if socket := os.Getenv(puppetVariable); socket != "" {
		log.Fatal(runPuppet(socket))
	}
	if port := os.Getenv(serverVariable); port != "" {
		// It answers 200 for the files in its sandbox, and 404 for others.
		log.Fatal(http.ListenAndServe("127.0.0.1:"+port, http.FileServer(http.Dir("."))))
	}
	os.Exit(m.Run())
}

func selfWith(t *testing.T, variable, value string) string {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return fmt.Sprintf("%s=%s exec %s", variable, value, self)
}

// runPuppet passes a test's calls to the agent, which takes them only from inside the container.
func runPuppet(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/api/", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: os.Getenv("MESOS_AGENT_ENDPOINT")})
	}})
	routes.HandleFunc("/exit", func(http.ResponseWriter, *http.Request) { os.Exit(7) })
	routes.HandleFunc("/sh", func(w http.ResponseWriter, r *http.Request) {
		output, _ := exec.Command("sh", "-c", r.FormValue("command")).CombinedOutput()
		_, _ = w.Write(output)
	})
	return http.Serve(listener, routes)
}

// puppet is a custom executor that does what its test says.
type puppet struct {
	*journal[*executorpb.Event]
	t      *testing.T
	info   *mesos.ExecutorInfo
	socket string
	client *client.Client
}

func newPuppet(t *testing.T, c *harness.Cluster, f *harness.Framework) *puppet {
	t.Helper()
	dir, err := os.MkdirTemp(c.Dir, "puppet")
	require.NoError(t, err)
	p := &puppet{t: t, socket: filepath.Join(dir, "socket")}
	p.info = &mesos.ExecutorInfo{
		Type: mesos.ExecutorInfo_CUSTOM.Enum(), ExecutorId: &mesos.ExecutorID{Value: new(filepath.Base(dir))}, FrameworkId: f.Scheduler.FrameworkID(),
		Command: &mesos.CommandInfo{Value: new(selfWith(t, puppetVariable, p.socket))}, Resources: harness.Resources("cpus:0.1;mem:96;disk:8"),
	}
	p.client, err = client.New(client.Config{Masters: []string{"localhost:1"}, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", p.socket) },
	}})
	require.NoError(t, err)
	return p
}

func (p *puppet) task(id string) *mesos.TaskInfo {
	task := harness.Task(id, "")
	task.Command, task.Executor, task.Data = nil, p.info, []byte("for "+id)
	return task
}

// run launches a first task, and reports it running.
func (p *puppet) run(f *harness.Framework, id string) {
	p.t.Helper()
	f.Launch(p.task(id))
	p.subscribe(&executorpb.Call_Subscribe{})
	p.waitLaunch(id)
	p.report(id, running)
	f.WaitState(id, running)
}

func (p *puppet) request(call *executorpb.Call) client.Request {
	call.FrameworkId, call.ExecutorId = p.info.FrameworkId, p.info.ExecutorId
	request, err := p.client.Message("/api/v1/executor", call)
	require.NoError(p.t, err)
	return request
}

func (p *puppet) call(call *executorpb.Call) error {
	_, err := p.client.Read(harness.Context(p.t), p.request(call))
	return err
}

// subscribe keeps trying, as an executor does while its agent is away.
func (p *puppet) subscribe(subscribe *executorpb.Call_Subscribe) {
	p.t.Helper()
	request := p.request(&executorpb.Call{Type: executorpb.Call_SUBSCRIBE.Enum(), Subscribe: subscribe})
	harness.Eventually(p.t, "the executor to subscribe", func() error {
		response, err := p.client.Do(p.t.Context(), request) //nolint:bodyclose // It ends with the test.
		if err != nil {
			return err
		}
		records := recordio.NewReader(response.Body, 8<<20)
		in, _ := codec.ForContentType(response.Header.Get("Content-Type"))
		p.journal = follow(func() (*executorpb.Event, error) {
			record, err := records.Next()
			event := &executorpb.Event{}
			return event, cmp.Or(err, in.Unmarshal(record, event))
		})
		return nil
	})
}

func (p *puppet) waitEvent(kind executorpb.Event_Type) *executorpb.Event {
	p.t.Helper()
	return p.wait(p.t, kind.String(), func(e *executorpb.Event) bool { return e.GetType() == kind })
}

func (p *puppet) waitLaunch(id string) *mesos.TaskInfo {
	p.t.Helper()
	return p.wait(p.t, "the launch of "+id, func(e *executorpb.Event) bool { return e.GetLaunch().GetTask().GetName() == id }).Launch.Task
}

func executorUpdate(task string, state mesos.TaskState) *executorpb.Call_Update {
	id := uuid.New()
	return &executorpb.Call_Update{Status: &mesos.TaskStatus{
		TaskId: &mesos.TaskID{Value: &task}, State: &state, Source: mesos.TaskStatus_SOURCE_EXECUTOR.Enum(), Uuid: id[:], Data: []byte("from " + task),
	}}
}

// report sends an update, and waits for the agent's acknowledgement.
func (p *puppet) report(task string, state mesos.TaskState) {
	p.t.Helper()
	update := executorUpdate(task, state)
	require.NoError(p.t, p.call(&executorpb.Call{Type: executorpb.Call_UPDATE.Enum(), Update: update}))
	p.waitAcknowledged(update)
}

func (p *puppet) waitAcknowledged(update *executorpb.Call_Update) {
	p.t.Helper()
	p.wait(p.t, "an acknowledgement", func(e *executorpb.Event) bool { return bytes.Equal(e.GetAcknowledged().GetUuid(), update.Status.Uuid) })
}

// sh runs a command in the container. Its output is empty if the executor does not survive it.
func (p *puppet) sh(command string) string {
	output, _ := p.client.Read(harness.Context(p.t), client.Request{Path: "/sh", Query: url.Values{"command": {command}}})
	return string(output)
}

// exit ends the executor with status 7, before it can answer.
func (p *puppet) exit() {
	_, _ = p.client.Read(harness.Context(p.t), client.Request{Path: "/exit"})
}

// daemon leaves a marked process in the container that is in a session of its own.
func (p *puppet) daemon() harness.Marker {
	marker := harness.NewMarker(p.t)
	p.sh("setsid sleep " + marker.String() + " >/dev/null 2>&1 &")
	marker.WaitSleepers(1)
	return marker
}
