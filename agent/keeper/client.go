//go:build linux

package keeper

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/link"
)

// Config is what a Client needs.
type Config struct {
	// WorkDir is an absolute path.
	WorkDir string
	Tree    *cgroups.Tree
	Log     hclog.Logger
	// Notify is called from one goroutine, which may happen before Connect returns.
	Notify func(Event)
}

// Client is the agent's line to its keeper. It replaces a keeper that dies,
// and repeats what that one had not yet answered. Only Run blocks.
type Client struct {
	config Config
	closed chan struct{}
	done   sync.WaitGroup

	mu sync.Mutex
	// conn is nil between keepers.
	conn       *conn
	tasks      map[link.UnitKey]wanted
	helpers    map[uint64]chan<- *Exit
	lastHelper uint64
	// queued counts the tasks that have a start.
	queued int
}

// wanted is what the agent has asked for a task that it has not forgotten.
type wanted struct {
	// start is kept until the keeper has reported on it.
	start         *keeperpb.Command
	killed, ended bool
	// whole means that it has ended, and that its files have all its output.
	whole bool
	// finished is made by FinishOutput, and closed once the output is whole.
	finished chan struct{}
}

func isWhole(report *keeperpb.Report) bool { return hasEnded(report) && report.Output == nil }

func (w *wanted) release() {
	if w.finished != nil {
		close(w.finished)
		w.finished = nil
	}
}

// ErrLost is returned by Run when the keeper went away.
var ErrLost = errors.New("the command's result was lost with the keeper")

// Connect reaches the keeper of a work dir, whose lock the caller holds, or
// starts one. It returns the state of every command that the keeper knows.
func Connect(config Config) (*Client, []Event, error) {
	conn, hello, err := dial(config.WorkDir, config.Tree)
	if err != nil {
		return nil, nil, err
	}
	c := &Client{
		config: config, closed: make(chan struct{}), conn: conn,
		tasks: map[link.UnitKey]wanted{}, helpers: map[uint64]chan<- *Exit{},
	}
	events := make([]Event, len(hello.Known))
	for i, report := range hello.Known {
		events[i] = eventOf(report)
		c.tasks[events[i].Key] = wanted{ended: hasEnded(report), whole: isWhole(report)}
		c.warnOfLoss(report)
	}
	c.done.Go(func() { c.listen(conn) })
	return c, events, nil
}

// Start starts a command at most once for each key, until the key is
// forgotten. A repeat only has the key's latest Event sent again.
func (c *Client) Start(key link.UnitKey, command Command) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := command.proto()
	start.Stdout, start.Stderr = c.fromKeeperDir(command.Stdout), c.fromKeeperDir(command.Stderr)
	if _, known := c.tasks[key]; !known {
		c.tasks[key] = wanted{start: start}
		c.queued++
	}
	c.conn.send(startRequest(key, start))
}

// fromKeeperDir gives a path that leads the keeper of a wiped work dir nowhere, and not into the next one.
func (c *Client) fromKeeperDir(path string) string {
	relative, _ := filepath.Rel(filepath.Join(c.config.WorkDir, Dir), path) // both are absolute
	return relative
}

// Queued counts the starts that the keeper has yet to answer.
func (c *Client) Queued() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queued
}

func (c *Client) dequeue(task wanted) {
	if task.start != nil {
		c.queued--
	}
}

// Kill sends SIGKILL to a command's main process, even one that has left its
// cgroup, or keeps it from starting. Either way an Exit follows.
func (c *Client) Kill(key link.UnitKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if task, known := c.tasks[key]; known && !task.ended {
		task.killed = true
		c.tasks[key] = task
		c.conn.send(killRequest(key))
	}
}

// FinishOutput is for a command whose processes have been killed. It returns nil if the files
// have all that they wrote, and otherwise a channel that is closed once they do.
func (c *Client) FinishOutput(key link.UnitKey) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	task, known := c.tasks[key]
	if known && !task.whole && task.finished == nil {
		task.finished = make(chan struct{})
		c.tasks[key] = task
		c.conn.send(finishRequest(key))
	}
	return task.finished
}

// Forget drops all record of commands, and kills any main process that still runs.
func (c *Client) Forget(keys ...link.UnitKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		task := c.tasks[key]
		c.dequeue(task)
		task.release()
		delete(c.tasks, key)
		c.conn.send(forgetRequest(key))
	}
}

// Run runs a short-lived command within a task's leaf and limits. Its
// descendants are killed when it exits, and it is killed when ctx ends.
func (c *Client) Run(ctx context.Context, command Command) (syscall.WaitStatus, error) {
	result := make(chan *Exit, 1)
	c.mu.Lock()
	conn := c.conn
	if conn == nil {
		c.mu.Unlock()
		return 0, ErrLost
	}
	c.lastHelper++
	id := c.lastHelper
	c.helpers[id] = result
	c.mu.Unlock()

	conn.send(&keeperpb.Request{Helper: id, Action: &keeperpb.Request_Start{Start: command.proto()}})
	select {
	case <-ctx.Done():
		conn.send(&keeperpb.Request{Helper: id, Action: &keeperpb.Request_Kill{Kill: true}})
		return 0, ctx.Err()
	case exit := <-result:
		if exit.Lost {
			return 0, ErrLost
		}
		if exit.StartError != "" {
			return 0, errors.New(exit.StartError)
		}
		return exit.Status, nil
	}
}

// Close leaves the tasks running. It waits for a Notify that is under way.
func (c *Client) Close() {
	c.mu.Lock()
	if !c.isClosed() {
		close(c.closed)
	}
	c.conn.close()
	c.mu.Unlock()
	c.done.Wait()
}

func (c *Client) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *Client) listen(conn *conn) {
	for conn != nil {
		report := &keeperpb.Report{}
		if err := conn.receive(report); err != nil {
			c.disconnect()
			conn = c.reconnect()
		} else {
			c.deliver(report)
		}
	}
}

func (c *Client) deliver(report *keeperpb.Report) {
	event := eventOf(report)
	c.mu.Lock()
	if result := c.helpers[report.Helper]; result != nil && event.Exit != nil {
		delete(c.helpers, report.Helper)
		result <- event.Exit
	}
	task, known := c.tasks[event.Key]
	onlyOutput := task.ended && !task.whole && isWhole(report)
	if known {
		c.dequeue(task)
		task.start, task.ended, task.whole = nil, event.Exit != nil, isWhole(report)
		if task.whole {
			task.release()
		}
		c.tasks[event.Key] = task
	}
	c.mu.Unlock()
	c.warnOfLoss(report)
	if known && !onlyOutput {
		c.config.Notify(event)
	}
}

func (c *Client) warnOfLoss(report *keeperpb.Report) {
	if report.OutputError != "" {
		c.config.Log.Warn("a task's log may lack some of its output", "key", report.Key.Value().String(), "error", report.OutputError)
	}
}

func (c *Client) disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn.close()
	c.conn = nil
	for id, result := range c.helpers {
		delete(c.helpers, id)
		result <- &Exit{Lost: true}
	}
}

// reconnect returns nil once the client is closed.
func (c *Client) reconnect() *conn {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		select {
		case <-c.closed:
			return nil
		case <-time.After(pause):
		}
		conn, hello, err := dial(c.config.WorkDir, c.config.Tree)
		if err != nil {
			c.config.Log.Error("cannot reach a keeper; no task can start until then", "error", err)
			continue
		}
		c.config.Log.Warn("the keeper died and was replaced; running tasks carry on, but their exit statuses will be lost", "pid", hello.Pid)
		for _, report := range c.resume(conn, hello.Known) {
			c.deliver(report)
		}
		return conn
	}
}

// resume repeats what the new keeper has missed, and returns what the agent has.
func (c *Client) resume(conn *conn, known []*keeperpb.Report) (news []*keeperpb.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn = conn; c.isClosed() {
		conn.close()
		return nil
	}
	reported := map[link.UnitKey]bool{}
	for _, report := range known {
		key := report.Key.Value()
		reported[key] = true
		if task, kept := c.tasks[key]; !kept {
			conn.send(forgetRequest(key))
		} else if !task.whole {
			news = append(news, report)
		}
	}
	for key, task := range c.tasks {
		switch {
		case task.whole || reported[key]:
		case task.start != nil:
			conn.send(startRequest(key, task.start))
		default:
			news = append(news, &keeperpb.Report{Key: key.Proto(), State: keeperpb.Report_LOST})
		}
		if task.killed && !task.ended {
			conn.send(killRequest(key))
		}
		if task.finished != nil {
			conn.send(finishRequest(key))
		}
	}
	return news
}

func startRequest(key link.UnitKey, command *keeperpb.Command) *keeperpb.Request {
	return &keeperpb.Request{Key: key.Proto(), Action: &keeperpb.Request_Start{Start: command}}
}

func killRequest(key link.UnitKey) *keeperpb.Request {
	return &keeperpb.Request{Key: key.Proto(), Action: &keeperpb.Request_Kill{Kill: true}}
}

func finishRequest(key link.UnitKey) *keeperpb.Request {
	return &keeperpb.Request{Key: key.Proto(), Action: &keeperpb.Request_FinishOutput{FinishOutput: true}}
}

func forgetRequest(key link.UnitKey) *keeperpb.Request {
	return &keeperpb.Request{Key: key.Proto(), Action: &keeperpb.Request_Forget{Forget: true}}
}
