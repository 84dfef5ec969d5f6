//go:build bench

package node

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

// feature is timed at a size and at ten times that. run returns the part that counts.
type feature struct {
	name, item string
	size       int
	run        func(r *reeve, size int) time.Duration
}

var features = []feature{
	{"Short tasks, JSON", "task", 500, shortTasks(func(*mesos.TaskInfo) {})},
	{"Short tasks, protobuf", "task", 500, func(r *reeve, size int) time.Duration {
		r.codec = codec.Protobuf
		r.subscribe()
		return shortTasks(func(*mesos.TaskInfo) {})(r, size)
	}},
	{"Short tasks, `reeve run --count`", "task", 200, func(r *reeve, size int) time.Duration {
		return timed(func() { r.cli("run", "--count", strconv.Itoa(size), "--", "echo", "hello") })
	}},
	{"Short tasks with 100 KB of environment", "task", 50, shortTasks(func(task *mesos.TaskInfo) {
		task.Command.Environment = &mesos.Environment{}
		for i := range 100 {
			variable := &mesos.Environment_Variable{Name: new(fmt.Sprint("V", i)), Value: new(strings.Repeat("x", 1000))}
			task.Command.Environment.Variables = append(task.Command.Environment.Variables, variable)
		}
	})},
	{"Short tasks on the bridge network", "task", 20, shortTasks(func(task *mesos.TaskInfo) {
		task.Container = &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum(), NetworkInfos: []*mesos.NetworkInfo{{Name: new("bridge")}}}
	})},
	{"Short tasks that fetch and unpack 1 MB", "task", 30, fetching},
	{"Groups of three short tasks", "group", 50, groups},
	{"Tasks with a command health check, until healthy", "task", 100, healthChecks},
	{"Agent killed, until its tasks can be stopped and are gone", "task", 100, recovery},
	{"A log written and stored", "MB", 100, func(r *reeve, size int) time.Duration { return timed(func() { r.storeLog(size) }) }},
	{"A stored log read by `reeve logs`", "MB", 100, func(r *reeve, size int) time.Duration {
		task := r.storeLog(size)
		r.Agents[0].Kill()
		return timed(func() { require.EqualValues(r.t, size*1_000_000, r.cli("logs", task)) })
	}},
}

func TestFeatures(t *testing.T) {
	require.Equal(t, 1, os.Getppid(), "run this with `make bench-features`, in namespaces of its own")
	table := "\n| Feature | Size | Time | Ten times that | Cost of one, then |\n|---|---|---|---|---|\n"
	for _, f := range features {
		t.Run(f.name, func(t *testing.T) {
			var took [2]time.Duration
			for i, size := range []int{f.size, 10 * f.size} {
				t.Run(strconv.Itoa(size), func(t *testing.T) { took[i] = f.run(startReeve(t), size) })
			}
			if t.Failed() || min(took[0], took[1]) == 0 {
				table += fmt.Sprintf("| %s | %d | not measured | | |\n", f.name, f.size)
				return
			}
			table += fmt.Sprintf("| %s | %d | %s s | %s s | %s ms a %s (%.1fx) |\n", f.name, f.size, figure(took[0].Seconds()), figure(took[1].Seconds()),
				figure(took[1].Seconds()*100/float64(f.size)), f.item, took[1].Seconds()/took[0].Seconds()/10)
		})
	}
	fmt.Print(table)
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// cli returns how many bytes the command printed.
func (r *reeve) cli(args ...string) int64 {
	command := exec.Command(harness.Binary(r.t), args...)
	command.Env, command.Stderr = append(os.Environ(), "REEVE_MASTER="+r.leader.Address), os.Stderr
	output, err := command.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, command.Start())
	size, err := io.Copy(io.Discard, output)
	require.NoError(r.t, err)
	require.NoError(r.t, command.Wait())
	return size
}

func (j *reeveJob) finish() {
	j.awaitFinished()
	j.stop()
}

// shortTasks keeps each call within the limit of a body.
func shortTasks(adjust func(*mesos.TaskInfo)) func(*reeve, int) time.Duration {
	return func(r *reeve, size int) time.Duration {
		sample := r.task("/bin/true")
		adjust(sample)
		perCall := 20_000_000 / sample.SizeVT()
		return timed(func() {
			for left := size; left > 0; left -= perCall {
				r.launchAdjusted(min(left, perCall), adjust, "/bin/true").finish()
			}
		})
	}
}

func fetching(r *reeve, size int) time.Duration {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for i := range 10 {
		require.NoError(r.t, files.WriteHeader(&tar.Header{Name: strconv.Itoa(i), Size: 100_000, Mode: 0o644}))
		_, err := files.Write(make([]byte, 100_000))
		require.NoError(r.t, err)
	}
	require.NoError(r.t, files.Close())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	defer server.Close()
	return shortTasks(func(task *mesos.TaskInfo) {
		task.Command.Uris = []*mesos.CommandInfo_URI{{Value: new(server.URL + "/files.tar")}}
	})(r, size)
}

func groups(r *reeve, size int) time.Duration {
	return timed(func() {
		r.accept(func() (operations []*mesos.Offer_Operation, tasks []*mesos.TaskInfo) {
			for i := range size {
				members := []*mesos.TaskInfo{r.task("/bin/true"), r.task("/bin/true"), r.task("/bin/true")}
				operations, tasks = append(operations, client.LaunchGroup(&mesos.ExecutorInfo{
					Type: mesos.ExecutorInfo_DEFAULT.Enum(), ExecutorId: &mesos.ExecutorID{Value: new(fmt.Sprint("group-", i))},
					FrameworkId: r.scheduler.FrameworkID(), Resources: harness.Resources("cpus:0.1;mem:32;disk:32"),
				}, members...)), append(tasks, members...)
			}
			return operations, tasks
		}).finish()
	})
}

func healthChecks(r *reeve, size int) time.Duration {
	check := &mesos.HealthCheck{Type: mesos.HealthCheck_COMMAND.Enum(), Command: &mesos.CommandInfo{Value: new("true")}, DelaySeconds: new(0.0)}
	return timed(func() {
		r.launchAdjusted(size, func(task *mesos.TaskInfo) { task.HealthCheck = check }, "/bin/sleep", "3600").await((*mesos.TaskStatus).GetHealthy)
	})
}

func recovery(r *reeve, size int) time.Duration {
	sleeping := r.launch(size, "/bin/sleep", "3600")
	sleeping.awaitRunning()
	return timed(func() {
		r.Agents[0].Restart()
		sleeping.stop()
		awaitSleepers(r.t, 0)
	})
}

// storeLog prints numbered lines, and returns the task's ID.
func (r *reeve) storeLog(megabytes int) string {
	r.launchAdjusted(1, func(*mesos.TaskInfo) {}, "/bin/sh", "-c", fmt.Sprintf("seq 1000000000 | head -c %dMB", megabytes)).finish()
	return fmt.Sprint("task-", r.launched)
}
