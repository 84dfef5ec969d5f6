package logservice

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/logstore"
)

const (
	// A follower hears of a launch a little after its caller does, so an unknown task gets time to appear.
	lagTime       = 250 * time.Millisecond
	followLagTime = 3 * time.Second
	namedAtMost   = 10
)

// Query says what to read.
type Query struct {
	Task string
	// Framework is needed only if several have a task with this ID.
	Framework string
	// Run pins the read to the run that an earlier Log named. Otherwise the newest is read.
	Run    string
	Stream logwire.Stream
	Offset uint64
	// Tail, if set, starts this many lines before the end instead.
	Tail *uint64
	// Follow reads on until the task has ended.
	Follow bool
}

// Open finds the log that a caller asks for.
func (s *Service) Open(ctx context.Context, caller access.Principal, query Query) (*Log, error) {
	if err := mesos.ValidateID(query.Task); err != nil {
		return nil, fail(ErrInvalid, "task must be a task's ID: %v", err)
	}
	patience := lagTime
	if query.Follow {
		patience = followLagTime
	}
	deadline := time.Now().Add(patience)
	var pause backoff
	for {
		log, err := s.find(ctx, caller, query)
		if !errors.Is(err, ErrNotFound) || time.Now().After(deadline) || pause.wait(ctx) != nil {
			return log, err
		}
	}
}

func (s *Service) find(ctx context.Context, caller access.Principal, query Query) (*Log, error) {
	like := &logwire.Run{Id: query.Task, App: query.Framework}
	if query.Run != "" {
		keyText, agent, _ := strings.Cut(query.Run, "@")
		key, err := link.ParseKey(keyText)
		if err != nil || key.IsZero() {
			return nil, fail(ErrInvalid, "run must be what an earlier answer gave in its %s header", logwire.RunHeader)
		}
		like.Key, like.Agent = key.Proto(), agent
	}
	logs := s.recorded(like)
	// A task that the state knows is its framework's newest, so the store can only add other frameworks.
	var stored logstore.Newest
	var storeErr error
	if len(logs) == 0 || like.App == "" && like.Key == nil {
		stored, storeErr = s.storedRuns(ctx, like)
	}
	for _, run := range stored.Runs() {
		if !slices.ContainsFunc(logs, func(l *Log) bool { return l.run.App == run.App }) {
			logs = append(logs, &Log{run: run, stored: run})
		}
	}
	found := len(logs)
	logs = slices.DeleteFunc(logs, func(l *Log) bool { return !caller.Owns(l.run.Principal) })
	switch {
	case len(logs) == 1:
		logs[0].service, logs[0].query, logs[0].source = s, query, s.store
		return logs[0], nil
	case len(logs) > 1:
		var apps []string
		for _, log := range logs[:min(len(logs), namedAtMost)] {
			apps = append(apps, log.run.App)
		}
		return nil, fail(ErrAmbiguous, "%d frameworks have a task %q; name one with --framework (or framework=): %s", len(logs), query.Task, strings.Join(apps, ", "))
	case storeErr != nil:
		return nil, storeErr
	case found > 0:
		return nil, fail(ErrForbidden, "Principal %q may not read task %q, which is another principal's", caller.Name, query.Task)
	case query.Framework != "":
		return nil, fail(ErrNotFound, "Framework %q has no task %q, or its log is no longer kept; `reeve status` lists tasks", query.Framework, query.Task)
	}
	return nil, fail(ErrNotFound, "There is no task %q, or its log is no longer kept; `reeve status` lists tasks", query.Task)
}

// recorded gives each framework's newest matching task in the replicated state.
func (s *Service) recorded(like *logwire.Run) []*Log {
	state := s.cluster.State()
	apps := state.Apps()
	if like.App != "" {
		apps = slices.Values([]*fsm.App{state.App(like.App)})
	}
	var logs []*Log
	for app := range apps {
		if app == nil {
			continue
		}
		matches := func(task *fsm.Unit) bool {
			return task != nil && task.ID == like.Id && (like.Key == nil || task.Key == like.Key.Value() && task.Node == like.Agent)
		}
		task := state.Task(app.ID, like.Id)
		if !matches(task) {
			task = nil
			for past := range state.History(app.ID) {
				if matches(past) {
					task = past
				}
			}
		}
		if task == nil {
			continue
		}
		run := &logwire.Run{Id: task.ID, Key: task.Key.Proto(), App: app.ID, Agent: task.Node, Principal: app.Info.GetPrincipal()}
		// A custom executor's tasks have no output but the executor's.
		if member := task.Membership; member != nil && member.Group.IsZero() {
			run.Id, run.Key = member.ExecutorID, member.Executor.Proto()
		}
		logs = append(logs, &Log{run: run, task: task})
	}
	return logs
}

// backoff spaces polls: closely at first, since a task starts within milliseconds.
type backoff struct{ last time.Duration }

func (b *backoff) wait(ctx context.Context) error {
	b.last = min(b.last+b.last/2+time.Millisecond, 250*time.Millisecond)
	select {
	case <-time.After(b.last):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
