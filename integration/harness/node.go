package harness

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
)

// Node is a master or an agent, whether running or not.
type Node struct {
	// Name is "master0", "agent1" and so on. An agent has it as its hostname.
	Name        string
	IP, Address string
	WorkDir     string
	// Peers is a master's --peers, or an agent's --master.
	Peers []string
	// Flags come after the harness's own, and so override them. Like Peers, Env
	// and Prepare, they take effect at the next start.
	Flags, Env []string
	// Prepare may change the command before it starts: its user or its binary, say.
	Prepare func(*exec.Cmd)
	// Client talks to this node alone, and repeats nothing.
	Client *client.Client

	cluster *Cluster
	command string
	process *child
	paused  bool
}

func (n *Node) logPath() string { return n.WorkDir + ".log" }

// Spawn starts the process and does not wait for it.
func (n *Node) Spawn() {
	t := n.cluster.t
	t.Helper()
	require.False(t, n.Running(), "%s is already running", n.Name)
	_, port, _ := net.SplitHostPort(n.Address)
	args := []string{n.command, "--ip", n.IP, "--port", port, "--work-dir", n.WorkDir}
	if len(n.Peers) > 0 {
		args = append(args, map[string]string{"master": "--peers", "agent": "--master"}[n.command], strings.Join(n.Peers, ","))
	}
	log, err := os.OpenFile(n.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(Binary(t), slices.Concat(args, n.Flags)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = n.cluster.Dir, environment(n.Env...), log, log
	if n.Prepare != nil {
		n.Prepare(cmd)
	}
	n.process, n.paused = startChild(t, cmd), false
}

// Start starts the process and waits until it serves.
func (n *Node) Start() {
	n.cluster.t.Helper()
	n.Spawn()
	n.waitHealthy()
}

func (n *Node) waitHealthy() {
	t := n.cluster.t
	t.Helper()
	Eventually(t, n.Name+" to serve", func() error {
		require.True(t, n.Running(), "%s exited", n.Name)
		_, err := n.Client.Read(t.Context(), client.Request{Path: "/health"})
		return err
	})
}

// Running reports whether the process exists, even if it is paused.
func (n *Node) Running() bool { return n.process != nil && n.process.running() }

// PID is that of the latest start.
func (n *Node) PID() int { return n.process.cmd.Process.Pid }

// Wait waits for the process to exit, and returns its code, or -1 after a signal.
func (n *Node) Wait() int {
	n.cluster.t.Helper()
	return n.process.wait(n.cluster.t)
}

// Kill is kill -9. An agent's tasks live on.
func (n *Node) Kill() {
	if n.process != nil {
		n.process.kill()
		n.cluster.access.HTTP.CloseIdleConnections()
	}
}

// Stop sends SIGTERM and expects a clean exit.
func (n *Node) Stop() {
	n.cluster.t.Helper()
	n.process.signal(syscall.SIGTERM)
	require.Zero(n.cluster.t, n.Wait(), "the exit code of %s", n.Name)
}

// Restart is Kill, then Start.
func (n *Node) Restart() {
	n.cluster.t.Helper()
	n.Kill()
	n.Start()
}

// Pause sends SIGSTOP, so the node's sockets stay open and silent.
func (n *Node) Pause() {
	n.process.signal(syscall.SIGSTOP)
	n.paused = true
}

// Resume undoes Pause.
func (n *Node) Resume() {
	n.process.signal(syscall.SIGCONT)
	n.paused = false
}

// Wipe kills the node and deletes its work dir.
func (n *Node) Wipe() {
	n.cluster.t.Helper()
	n.Kill()
	require.NoError(n.cluster.t, os.RemoveAll(n.WorkDir))
}

// Log returns all that the node has printed, over all its starts.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.logPath()) // A node that never started has no log.
	return string(text)
}

// WaitLog waits until the node has printed text.
func (n *Node) WaitLog(text string) {
	n.cluster.t.Helper()
	Eventually(n.cluster.t, "the log of "+n.Name, func() error {
		if !strings.Contains(n.Log(), text) {
			return fmt.Errorf("it lacks %q", text)
		}
		return nil
	})
}

// Get returns the body of a 200. The path may have a query.
func (n *Node) Get(path string) []byte {
	n.cluster.t.Helper()
	answer := n.HTTP(http.MethodGet, path, nil, "")
	require.Equal(n.cluster.t, http.StatusOK, answer.Code, "GET %s at %s: %s", path, n.Name, answer.Body)
	return []byte(answer.Body)
}

// names reports whether this master takes another, or itself, for the leader.
func (n *Node) names(leader *Node) bool {
	if !n.Running() || n.paused {
		return false
	}
	_, err := n.Client.Read(n.cluster.t.Context(), client.Request{Path: "/redirect", Timeout: time.Second})
	status, ok := errors.AsType[*client.StatusError](err)
	return ok && status.Header.Get("Location") == "//"+leader.Address
}

// Answer is a whole HTTP response.
type Answer struct {
	Code   int
	Header http.Header
	Body   string
}

// HTTP sends one request, and returns its answer whatever the status. The path may have a query.
func (n *Node) HTTP(method, path string, header http.Header, body string) Answer {
	t, access := n.cluster.t, n.cluster.access
	t.Helper()
	request, err := http.NewRequestWithContext(Context(t), method, access.URL(n.Address, path), strings.NewReader(body))
	require.NoError(t, err)
	maps.Copy(request.Header, header)
	response, err := access.HTTP.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return Answer{response.StatusCode, response.Header, string(text)}
}

// PostForm is HTTP for what `curl -d form` sends.
func (n *Node) PostForm(path, form string) Answer {
	n.cluster.t.Helper()
	return n.HTTP(http.MethodPost, path, http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}, form)
}
