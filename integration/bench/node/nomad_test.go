//go:build bench

package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

const (
	// catchUpTime lets a restarted master rejoin before the next is killed.
	catchUpTime = 3 * time.Second
	// memoryCeiling ends a run that would otherwise endanger the machine.
	memoryCeiling = 1 << 30

	nomadCommon = `
name = "n%[1]d"
data_dir = "%[2]s/data%[1]d"
bind_addr = "127.0.0.1"
disable_update_check = true
log_level = "WARN"
# Writes that wait for a leader would otherwise use up the 100 connections that one address may have.
limits { http_max_conns_per_client = 2000 }
ports { http = 50%[1]d0 rpc = 50%[1]d1 serf = 50%[1]d2 }
advertise { http = "127.0.0.1:50%[1]d0" rpc = "127.0.0.1:50%[1]d1" serf = "127.0.0.1:50%[1]d2" }
consul { auto_advertise = false server_auto_join = false client_auto_join = false }`
	nomadServer = `
server {
  enabled = true
  bootstrap_expect = 3
  server_join { retry_join = ["127.0.0.1:5012", "127.0.0.1:5022", "127.0.0.1:5032"] retry_interval = "1s" }
}`
	nomadClient = `
client {
  enabled = true
  servers = ["127.0.0.1:5011", "127.0.0.1:5021", "127.0.0.1:5031"]
  network_interface = "lo"
  cpu_total_compute = 1000000
  memory_total_mb = 1000000
  gc_max_allocs = %d
  options = { "driver.allowlist" = "raw_exec" "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
plugin "raw_exec" { config { enabled = true } }`
	nomadJob = `{"Job": {"ID": %q, "Type": "batch", "TaskGroups": [{"Name": "g", "Count": %d,
		"RestartPolicy": {"Attempts": 0}, "ReschedulePolicy": {"Attempts": 0}, "EphemeralDisk": {"SizeMB": 110},
		"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": %q, "args": %s},
			"LogConfig": {"Disabled": %t, "MaxFiles": 10, "MaxFileSizeMB": 10}, "Resources": {"CPU": 100, "MemoryMB": 32}}]}]}}`

	// Nomad writes to the top of each hierarchy, so it sees only cgroups that were made for it.
	// Memory is a plain directory, which turns its memory limits off.
	confine = `set -e; view=$1; shift
mount -t tmpfs tmpfs "$view"; mkdir "$view/memory"
for c in freezer cpu cpuset; do mkdir "$view/$c"; mount --bind "$1" "$view/$c"; shift; done
umount --lazy /sys/fs/cgroup; mount --rbind "$view" /sys/fs/cgroup
exec "$@"`
)

// nomad is Nomad's binary, as three servers (1 to 3) and a client (4).
type nomad struct {
	t            *testing.T
	dir          string
	tuned        bool
	agents       map[int]*exec.Cmd
	leader, jobs int
}

func startNomad(t *testing.T, tuned bool) *nomad {
	harness.NeedProgram(t, "nomad")
	n := &nomad{t: t, dir: t.TempDir(), tuned: tuned, agents: map[int]*exec.Cmd{}}
	confined := []string{"unshare", "--mount", "sh", "-c", confine, "sh", t.TempDir()}
	for _, controller := range []string{"freezer", "cpu", "cpuset"} {
		confined = append(confined, makeCgroup(t, controller))
	}
	t.Cleanup(n.destroy)
	for i := 1; i <= 3; i++ {
		n.start(i, nomadServer)
	}
	n.findLeader()
	keptAllocations := map[bool]int{false: 50, true: 5000}[tuned]
	n.start(4, fmt.Sprintf(nomadClient, keptAllocations), confined...)
	harness.Eventually(t, "Nomad's client", func() error {
		nodes, _, err := n.request(n.leader, http.MethodGet, "/v1/nodes", "")
		if err == nil && !bytes.Contains(nodes, []byte(`"Status":"ready"`)) {
			return errors.New("it is not ready")
		}
		return err
	})
	return n
}

// makeCgroup makes one beneath this process's own, and removes it with all that it comes to hold.
func makeCgroup(t *testing.T, controller string) string {
	self, err := procfs.Self()
	require.NoError(t, err)
	groups, err := self.Cgroups()
	require.NoError(t, err)
	i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, controller) })
	if i < 0 {
		t.Skip("Nomad is confined only on hosts with cgroup v1 controllers")
	}
	parent := filepath.Join("/sys/fs/cgroup", controller, groups[i].Path)
	dir, err := os.MkdirTemp(parent, "nomad-bench-")
	require.NoError(t, err)
	t.Cleanup(func() {
		var dirs []string
		assert.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
		for _, path := range slices.Backward(dirs) {
			assert.NoError(t, syscall.Rmdir(path), path)
		}
	})
	if controller == "cpuset" {
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, file))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, file), value, 0))
		}
	}
	return dir
}

func (n *nomad) start(index int, role string, prefix ...string) {
	config := filepath.Join(n.dir, fmt.Sprint(index, ".hcl"))
	require.NoError(n.t, os.WriteFile(config, fmt.Appendf(nil, nomadCommon+role, index, n.dir), 0o600))
	log, err := os.Create(config + ".log")
	require.NoError(n.t, err)
	defer log.Close()
	argv := append(prefix, "nomad", "agent", "-config", config)
	if role == nomadServer {
		argv = append(argv, "-server")
	}
	agent := exec.Command(argv[0], argv[1:]...)
	agent.Stdout, agent.Stderr, agent.Env = log, log, append(os.Environ(), "TMPDIR="+n.dir)
	require.NoError(n.t, agent.Start())
	n.agents[index] = agent
}

func (n *nomad) kill(index int) {
	_ = n.agents[index].Process.Kill()
	_ = n.agents[index].Wait()
}

// destroy also ends the executors, which outlive their client. The namespace holds nothing else.
func (n *nomad) destroy() {
	for index := range n.agents {
		n.kill(index)
	}
	harness.Eventually(n.t, "Nomad's processes to end", func() error {
		left := slices.Concat(processes(n.t))
		for _, p := range left {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		if len(left) > 0 {
			return fmt.Errorf("%d are left", len(left))
		}
		return nil
	})
	if log, _ := os.ReadFile(filepath.Join(n.dir, "4.hcl.log")); n.t.Failed() {
		n.t.Logf("the client's log ends:\n%s", log[max(len(log)-3000, 0):])
	}
}

// request also returns the index for a blocking query.
func (n *nomad) request(server int, method, path, body string) ([]byte, string, error) {
	request, err := http.NewRequestWithContext(n.t.Context(), method, fmt.Sprintf("http://127.0.0.1:50%d0%s", server, path), strings.NewReader(body))
	if err != nil {
		return nil, "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, response.Header.Get("X-Nomad-Index"), err
}

func (n *nomad) findLeader() {
	harness.Eventually(n.t, "Nomad's leader", func() error {
		address, _, err := n.request(1, http.MethodGet, "/v1/status/leader", "")
		if err == nil {
			_, err = fmt.Sscanf(string(address), `"127.0.0.1:50%1d1"`, &n.leader)
		}
		return err
	})
}

func (n *nomad) launch(count int, argv ...string) job {
	n.jobs++
	id := fmt.Sprint("job", n.jobs)
	args, err := json.Marshal(argv[1:])
	require.NoError(n.t, err)
	_, _, err = n.request(n.leader, http.MethodPut, "/v1/jobs", fmt.Sprintf(nomadJob, id, count, argv[0], args, n.tuned))
	require.NoError(n.t, err)
	return batchJob{n, id, count}
}

type batchJob struct {
	*nomad
	id    string
	count int
}

type summary struct{ Running, Complete, Failed int }

func (j batchJob) await(reached func(summary) bool) {
	host, err := procfs.NewDefaultFS()
	require.NoError(j.t, err)
	began := time.Now()
	for index := "0"; ; {
		var answer []byte
		answer, index, err = j.request(j.leader, http.MethodGet, "/v1/job/"+j.id+"/summary?wait=1s&index="+index, "")
		require.NoError(j.t, err)
		var job struct{ Summary map[string]summary }
		require.NoError(j.t, json.Unmarshal(answer, &job))
		if reached(job.Summary["g"]) {
			return
		}
		memory, err := host.Meminfo()
		require.NoError(j.t, err)
		require.Greater(j.t, *memory.MemAvailableBytes, uint64(memoryCeiling), "the machine is nearly out of memory")
		require.Zero(j.t, job.Summary["g"].Failed)
		require.Less(j.t, time.Since(began), 5*time.Minute, "%s", answer)
	}
}

func (j batchJob) awaitRunning()  { j.await(func(s summary) bool { return s.Running == j.count }) }
func (j batchJob) awaitFinished() { j.await(func(s summary) bool { return s.Complete == j.count }) }

func (j batchJob) stop() {
	_, _, err := j.request(j.leader, http.MethodDelete, "/v1/job/"+j.id, "")
	require.NoError(j.t, err)
	j.await(func(s summary) bool { return s.Running == 0 })
}

func (n *nomad) agentPIDs() []int { return []int{n.agents[4].Process.Pid} }

func (n *nomad) aimAtLeader() (int, func() bool, func()) {
	n.findLeader()
	lost := n.leader
	var attempts atomic.Int64
	write := func() bool {
		survivor := (lost+int(attempts.Add(1)%2))%3 + 1
		_, _, err := n.request(survivor, http.MethodPut, "/v1/namespace/bench", `{"Name": "bench"}`)
		return err == nil
	}
	return n.agents[lost].Process.Pid, write, func() {
		n.kill(lost)
		n.start(lost, nomadServer)
		harness.Eventually(n.t, "the server to catch up", func() error { return n.caughtUp(lost) })
		time.Sleep(catchUpTime)
	}
}

// caughtUp fails until a server votes and has the last write. A read that is not stale is answered by the leader.
func (n *nomad) caughtUp(server int) error {
	peers, _, peersErr := n.request(server, http.MethodGet, "/v1/operator/raft/configuration", "")
	_, leaders, leaderErr := n.request(server, http.MethodGet, "/v1/namespace/bench", "")
	_, own, ownErr := n.request(server, http.MethodGet, "/v1/namespace/bench?stale", "")
	if err := errors.Join(peersErr, leaderErr, ownErr); err != nil {
		return err
	}
	if own != leaders || bytes.Count(peers, []byte(`"Voter":true`)) != 3 {
		return fmt.Errorf("it is at index %s of %s, among %s", own, leaders, peers)
	}
	return nil
}
