//go:build linux

// Package keepertest runs commands under a real keeper and real cgroups, for
// tests whose TestMain calls keeper.ServeIfAsked.
package keepertest

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/api/link"
)

// Patience is how long a test waits for anything.
const Patience = time.Minute

// Rig stands in for an agent.
type Rig struct {
	testing.TB
	WorkDir string
	Tree    *cgroups.Tree
	Client  *keeper.Client

	mu      sync.Mutex
	lastSeq uint64
	events  map[link.UnitKey]keeper.Event
}

// Each runs a test with cgroups, where there are any, and without.
func Each(t *testing.T, test func(*Rig)) {
	t.Parallel()
	t.Run("cgroups", func(t *testing.T) { t.Parallel(); test(WithCgroups(t)) })
	t.Run("subreapers", func(t *testing.T) { t.Parallel(); test(New(t, cgroups.NoCgroups)) })
}

// WithCgroups skips the test unless every limit can be enforced.
func WithCgroups(t testing.TB) *Rig {
	r := New(t, "")
	if off := r.Tree.Warnings(); len(off) > 0 {
		t.Skip(off[0])
	}
	return r
}

// New returns a connected rig, of which nothing is left after the test.
func New(t testing.TB, cgroupRoot string) *Rig {
	// The name makes the path too long for a socket's address.
	base, err := os.MkdirTemp("", "reeve-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(base)) })
	r := &Rig{TB: t, WorkDir: filepath.Join(base, strings.Repeat("w", 110)), events: map[link.UnitKey]keeper.Event{}}
	require.NoError(t, os.Chmod(base, 0o755))
	require.NoError(t, os.Mkdir(r.WorkDir, 0o755))
	r.Tree, err = cgroups.Open(cgroups.Config{WorkDir: r.WorkDir, Root: cgroupRoot})
	require.NoError(t, err)
	t.Cleanup(func() {
		if r.Client != nil {
			r.Client.Close()
		}
		require.NoError(t, r.Tree.Remove(r.Deadline()))
	})
	r.Connect()
	return r
}

// Connect forgets every event, as a restarted agent would, and returns those that the keeper knows.
func (r *Rig) Connect() []keeper.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.events)
	client, known, err := keeper.Connect(r.Config())
	require.NoError(r, err)
	r.Client = client
	for _, event := range known {
		r.events[event.Key] = event
	}
	return known
}

// Config is what Connect uses.
func (r *Rig) Config() keeper.Config {
	return keeper.Config{WorkDir: r.WorkDir, Tree: r.Tree, Log: hclog.NewNullLogger(), Notify: func(event keeper.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events[event.Key] = event
	}}
}

// Deadline ends after Patience.
func (r *Rig) Deadline() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	r.Cleanup(cancel)
	return ctx
}

// Eventually waits for a condition.
func (r *Rig) Eventually(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(r, time.Now().Before(deadline), "waiting until %s", what)
	}
}

// Task is a command with a sandbox.
type Task struct {
	keeper.Command
	Key link.UnitKey
	rig *Rig
}

// Task makes a container for a shell script, and starts nothing.
func (r *Rig) Task(script string, limits cgroups.Limits) *Task {
	task := r.Member(link.UnitKey{}, script)
	task.Leaf = cgroups.Leaf{Container: task.Key}
	require.NoError(r, r.Tree.Create(task.Key, limits))
	return task
}

// Member is Task for a script that shares a container.
func (r *Rig) Member(container link.UnitKey, script string) *Task {
	r.mu.Lock()
	r.lastSeq++
	key := link.UnitKey{Epoch: 1, Seq: r.lastSeq}
	r.mu.Unlock()
	dir := filepath.Join(r.WorkDir, key.String())
	require.NoError(r, os.Mkdir(dir, 0o755))
	// As under an agent, the sandbox has second names of the output files.
	for _, stream := range []string{"stdout", "stderr"} {
		require.NoError(r, os.WriteFile(dir+"."+stream, nil, 0o644))
		require.NoError(r, os.Link(dir+"."+stream, dir+"/"+stream))
	}
	return &Task{Key: key, rig: r, Command: keeper.Command{
		Leaf: cgroups.Leaf{Container: container, Task: key},
		Path: "sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"},
		Dir: dir, Stdout: dir + ".stdout", Stderr: dir + ".stderr",
	}}
}

// Run starts a script in a container of its own, with a cap on processes.
func (r *Rig) Run(script string) *Task { return r.Task(script, cgroups.Limits{Pids: 100}).Start() }

// Start asks the keeper to start the task.
func (t *Task) Start() *Task {
	t.rig.Client.Start(t.Key, t.Command)
	return t
}

// Latest returns the task's latest event.
func (t *Task) Latest() keeper.Event {
	t.rig.mu.Lock()
	defer t.rig.mu.Unlock()
	return t.rig.events[t.Key]
}

// Pid waits for the task to start.
func (t *Task) Pid() int {
	t.rig.Helper()
	t.rig.Eventually("the task has started", func() bool { return !t.Latest().Key.IsZero() })
	require.NotZero(t.rig, t.Latest().Pid, "%+v", t.Latest().Exit)
	return t.Latest().Pid
}

// Exit waits for the task's main process to end.
func (t *Task) Exit() keeper.Exit {
	t.rig.Helper()
	t.rig.Eventually("the task has ended", func() bool { return t.Latest().Exit != nil })
	return *t.Latest().Exit
}

// End is Exit, and then a wait until the files have what was written so far. They get no more.
func (t *Task) End() keeper.Exit {
	t.rig.Helper()
	exit := t.Exit()
	if finished := t.rig.Client.FinishOutput(t.Key); finished != nil {
		select {
		case <-finished:
		case <-t.rig.Deadline().Done():
			require.Fail(t.rig, "the task's output never ended")
		}
	}
	return exit
}

// Output waits for the task to succeed, and returns its stdout.
func (t *Task) Output() string {
	t.rig.Helper()
	exit := t.End()
	require.Zero(t.rig, exit, t.File("stderr"))
	return t.File("stdout")
}

// File returns "" for a file that the sandbox lacks.
func (t *Task) File(name string) string {
	content, _ := os.ReadFile(filepath.Join(t.Dir, name))
	return string(content)
}

// Touch makes a file that the script may be waiting for.
func (t *Task) Touch(name string) {
	require.NoError(t.rig, os.WriteFile(filepath.Join(t.Dir, name), nil, 0o644))
}

// Number waits for the script to write a line to a file, such as a pid.
func (t *Task) Number(name string) int {
	t.rig.Helper()
	t.rig.Eventually("the task has written "+name, func() bool { return strings.HasSuffix(t.File(name), "\n") })
	n, err := strconv.Atoi(strings.TrimSpace(t.File(name)))
	require.NoError(t.rig, err)
	return n
}

// AwaitGo is a line of script that waits for Touch("go").
const AwaitGo = "until [ -e go ]; do sleep 0.05; done\n"

// Alive is false for a zombie.
func Alive(pid int) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return err == nil && !strings.Contains(string(status), "State:\tZ")
}
