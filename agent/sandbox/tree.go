//go:build linux

// Package sandbox makes, reads and collects the directories that tasks run in.
//
// A task's user owns its sandbox and may put anything there, so nothing in one
// is reached by a path that the kernel would resolve through a symlink. A
// sandbox's stdout and stderr are second names of files in a directory that only
// the agent can enter; logs are read from those, whatever the task does to its own names.
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

const (
	agentsDir   = "slaves"
	outputDir   = "output"
	membersDir  = "tasks"
	latestLink  = "latest"
	sandboxMode = 0o750
)

// Spec names a sandbox.
type Spec struct {
	App string
	// Executor is the executor's ID, or a command task's own.
	Executor string
	// Container is the key of the command task or the executor.
	Container link.UnitKey
	// Member is the ID of a task of a group, whose sandbox lies in its executor's.
	Member    string
	MemberKey link.UnitKey
}

// Key gives the unit whose output the sandbox holds.
func (s Spec) Key() link.UnitKey {
	if s.Member != "" {
		return s.MemberKey
	}
	return s.Container
}

// ID gives the name under which the sandbox's output is stored.
func (s Spec) ID() string {
	if s.Member != "" {
		return s.Member
	}
	return s.Executor
}

// Paths says where a unit runs and writes.
type Paths struct {
	Dir string
	// Stdout and Stderr lie outside the user's reach. Open them with O_APPEND.
	Stdout, Stderr string
}

// Tree is the sandboxes under one work dir. It is safe for concurrent use.
type Tree struct {
	workDir, agentID string
	// layout keeps the collector from removing a parent directory while a sandbox is made in it.
	layout sync.RWMutex

	mu   sync.Mutex
	live map[link.UnitKey]*liveUnit
}

type liveUnit struct {
	spec  Spec
	ended chan struct{}
	end   func()
}

func (u *liveUnit) hasEnded() bool {
	select {
	case <-u.ended:
		return true
	default:
		return false
	}
}

// Open prepares the sandboxes of an agent's work dir.
func Open(workDir, agentID string) (*Tree, error) {
	workDir, err := filepath.Abs(workDir)
	if err != nil {
		return nil, err
	}
	t := &Tree{workDir: workDir, agentID: agentID, live: map[link.UnitKey]*liveUnit{}}
	if err := makeShared(t.agentDir()); err != nil {
		return nil, err
	}
	return t, os.MkdirAll(t.outputDir(), 0o700)
}

// AgentID names the agent whose sandboxes these are.
func (t *Tree) AgentID() string { return t.agentID }

func (t *Tree) agentDir() string  { return filepath.Join(t.workDir, agentsDir, t.agentID) }
func (t *Tree) outputDir() string { return filepath.Join(t.workDir, outputDir) }

func (t *Tree) outputPath(key link.UnitKey, stream logwire.Stream) string {
	return filepath.Join(t.outputDir(), key.String()+"."+stream.Name())
}

func (t *Tree) containerDir(s Spec) string {
	return filepath.Join(t.agentDir(), "frameworks", s.App, "executors", s.Executor, "runs", s.Container.String())
}

// Paths says where a sandbox is, or would be.
func (t *Tree) Paths(s Spec) Paths {
	dir := t.containerDir(s)
	if s.Member != "" {
		dir = filepath.Join(dir, membersDir, s.Member)
	}
	return Paths{dir, t.outputPath(s.Key(), logwire.Stream_STDOUT), t.outputPath(s.Key(), logwire.Stream_STDERR)}
}

// Create makes a sandbox and its output files for a user, and keeps them from
// the collector until Release, even if it fails. Repeating it, after a crash too, loses nothing.
func (t *Tree) Create(s Spec, uid, gid int) (Paths, error) {
	for _, id := range []string{s.App, s.Executor, s.ID()} {
		if id == "" || id == "." || id == ".." || strings.ContainsRune(id, '/') {
			return Paths{}, fmt.Errorf("the ID %q cannot name a directory", id)
		}
	}
	t.layout.RLock()
	defer t.layout.RUnlock()
	t.Adopt(s)
	paths := t.Paths(s)
	if err := t.create(s, owner{uid, gid}); err != nil {
		return Paths{}, fmt.Errorf("cannot make the sandbox %s: %w", paths.Dir, err)
	}
	return paths, nil
}

func (t *Tree) create(s Spec, user owner) error {
	runsPath, name := filepath.Split(t.containerDir(s))
	if err := makeShared(filepath.Clean(runsPath)); err != nil {
		return err
	}
	runs, err := unix.Open(runsPath, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(runs)
	dir, err := user.makeDir(runs, name)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if s.Member != "" {
		return t.createMember(dir, s, user)
	}
	if err := replace(runs, latestLink, func() error { return unix.Symlinkat(name, runs, latestLink) }); err != nil {
		return err
	}
	return t.createOutput(dir, s.Key(), user)
}

func (t *Tree) createMember(container int, s Spec, user owner) error {
	// The members' directory belongs to whoever owns the executor's sandbox, and
	// the way through both is open, since a member may run as another user.
	var stat unix.Stat_t
	if err := unix.Fstat(container, &stat); err != nil {
		return err
	}
	members, err := owner{int(stat.Uid), int(stat.Gid)}.makeDir(container, membersDir)
	if err != nil {
		return err
	}
	defer unix.Close(members)
	if int(stat.Uid) != user.uid {
		if err := errors.Join(unix.Fchmod(container, sandboxMode|0o001), unix.Fchmod(members, sandboxMode|0o001)); err != nil {
			return err
		}
	}
	// A task that reuses an ID under one executor must not inherit the earlier task's files.
	if _, err := os.Lstat(t.outputPath(s.MemberKey, logwire.Stream_STDOUT)); errors.Is(err, fs.ErrNotExist) {
		err := unix.Renameat(members, s.Member, members, ".before-"+s.MemberKey.String())
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	dir, err := user.makeDir(members, s.Member)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return t.createOutput(dir, s.MemberKey, user)
}

func (t *Tree) createOutput(dir int, key link.UnitKey, user owner) error {
	for _, stream := range logwire.Streams {
		path := t.outputPath(key, stream)
		file, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		// The user must own the file to write to it by its name in the sandbox.
		err = user.take(file)
		unix.Close(file)
		if err != nil {
			return err
		}
		if err := replace(dir, stream.Name(), func() error { return unix.Linkat(unix.AT_FDCWD, path, dir, stream.Name(), 0) }); err != nil {
			return err
		}
	}
	return nil
}

// replace calls create, first removing name if it is in the way.
func replace(dir int, name string, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := unix.Unlinkat(dir, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	// Whoever got in between has made a name at least as new.
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// makeShared makes directories that every user can pass through, whatever the umask.
func makeShared(path string) error {
	err := unix.Mkdir(path, 0o755)
	if errors.Is(err, unix.ENOENT) {
		if err := makeShared(filepath.Dir(path)); err != nil {
			return err
		}
		err = unix.Mkdir(path, 0o755)
	}
	switch {
	case err == nil:
		return os.Chmod(path, 0o755)
	case errors.Is(err, unix.EEXIST):
		return nil
	}
	return &fs.PathError{Op: "mkdir", Path: path, Err: err}
}

type owner struct{ uid, gid int }

var self = owner{os.Geteuid(), os.Getegid()}

func (o owner) take(fd int) error {
	if o == self {
		return nil
	}
	return unix.Fchown(fd, o.uid, o.gid)
}

// makeDir opens a directory, which it makes for o if it is not there.
func (o owner) makeDir(parent int, name string) (int, error) {
	if err := unix.Mkdirat(parent, name, sandboxMode); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	dir, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("%q is not a plain directory: %w", name, err)
	}
	var stat unix.Stat_t
	if err = unix.Fstat(dir, &stat); err == nil && int(stat.Uid) == self.uid {
		err = o.take(dir)
	}
	if err != nil {
		unix.Close(dir)
		return -1, err
	}
	return dir, nil
}

// Adopt holds a sandbox that an earlier agent process created, as Create does.
func (t *Tree) Adopt(s Spec) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.live[s.Key()] == nil {
		ended := make(chan struct{})
		t.live[s.Key()] = &liveUnit{s, ended, sync.OnceFunc(func() { close(ended) })}
	}
}

// Release says that a unit has ended: its output is whole, and its sandbox starts to age.
func (t *Tree) Release(s Spec) {
	unit := t.unit(s.Key())
	if unit == nil {
		return
	}
	// Readers hear first, or they would take the new times for new output.
	unit.end()
	// A failure here only makes the collector count from an earlier time.
	now := time.Now()
	paths := t.Paths(s)
	for _, path := range []string{t.containerDir(s), paths.Stdout, paths.Stderr} {
		_ = os.Chtimes(path, now, now)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.live, s.Key())
}

// Live lists the sandboxes that are held.
func (t *Tree) Live() []Spec {
	t.mu.Lock()
	defer t.mu.Unlock()
	specs := make([]Spec, 0, len(t.live))
	for _, unit := range t.live {
		specs = append(specs, unit.spec)
	}
	return specs
}

func (t *Tree) unit(key link.UnitKey) *liveUnit {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.live[key]
}
