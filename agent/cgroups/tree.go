//go:build linux

// Package cgroups holds an agent's containers in a subtree of the host's
// cgroups, which is the truth about what runs:
//
//	reeve-NAME-HASH/          one for each work dir
//	  keeper/
//	  EPOCH-SEQ/              a container, with its limits
//	    EPOCH-SEQ/            a task that shares the container
//	      helper-N/           a check command
//
// Processes are tracked in cgroup v2 wherever it is mounted, and limited in
// whichever hierarchy has the controller. Where no cgroup can be had, the tree
// is made of plain directories, each locked by the subreaper of its processes.
//
// Every method is idempotent and safe for concurrent use. A container that
// does not exist counts as empty.
package cgroups

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// NoCgroups is the Config.Root that does without cgroups.
const NoCgroups = "none"

const keeperLeaf = "/keeper"

// Config says where an agent's subtree lies.
type Config struct {
	WorkDir string
	// Root is the cgroup to make the subtree in, such as /reeve. By default that is a
	// systemd scope of the agent's own or, failing that, the cgroup that it started in.
	Root string
}

// Leaf names a part of a container. With no Task, or with the container's own
// key, it is the whole container.
type Leaf struct {
	Container, Task link.UnitKey
	// Helper, if not zero, names a short-lived command within the task.
	Helper uint64
}

// path is relative to the subtree.
func (l Leaf) path() string {
	path := containerPath(l.Container)
	if !l.Task.IsZero() && l.Task != l.Container {
		path += "/" + l.Task.String()
	}
	if l.Helper != 0 {
		path += "/helper-" + strconv.FormatUint(l.Helper, 10)
	}
	return path
}

func containerPath(key link.UnitKey) string { return "/" + key.String() }

// Tree is one agent's subtree.
type Tree struct {
	layout
	tracker tracker
	sockets socketIndex
	// scopeHold keeps a systemd scope alive while it has no keeper.
	scopeHold io.Closer

	mu     sync.Mutex
	record record
}

func newTree(l layout) *Tree {
	t := &Tree{layout: l, tracker: kernelTracker{l}}
	if l.Plain != "" {
		t.tracker = reaperTracker{l.Plain}
	}
	return t
}

// Open finds or makes the subtree of a work dir, whose lock the caller holds.
func Open(config Config) (*Tree, error) {
	rec, err := loadRecord(config.WorkDir)
	if err != nil {
		return nil, err
	}
	reuse, err := rec.inUse()
	if err != nil {
		return nil, err
	}
	var hold io.Closer
	switch {
	case reuse && rec.Layout.Scope != "":
		hold, err = holdExistingScope(rec.Layout)
	case !reuse:
		if err := rec.retire(); err != nil {
			return nil, err
		}
		rec.Layout, hold, err = establish(rec.name(), config.Root, rec.plainDir())
		rec.Root = config.Root
	}
	if err != nil {
		return nil, err
	}
	t := newTree(rec.Layout)
	t.record, t.scopeHold = rec, hold
	if err := errors.Join(t.makeEverywhere(keeperLeaf), rec.save()); err != nil {
		t.Close()
		return nil, err
	}
	if rec.Root != config.Root {
		t.Off = append(slices.Clip(t.Off), fmt.Sprintf("--cgroup-root is ignored until the agent restarts with no tasks; they are in %s", t.trackingDir()))
	}
	return t, nil
}

// Find returns the recorded subtree of a work dir, or nil if there is none. It makes nothing.
func Find(workDir string) (*Tree, error) {
	rec, err := loadRecord(workDir)
	if err != nil || rec.Layout.Name == "" {
		return nil, err
	}
	t := newTree(rec.Layout)
	t.record = rec
	return t, nil
}

// Describe returns the text from which Attach makes the same tree in another process.
func (t *Tree) Describe() string {
	text, _ := json.Marshal(t.layout) // strings always encode
	return string(text)
}

// Attach reverses Describe.
func Attach(description string) (*Tree, error) {
	var l layout
	if err := json.Unmarshal([]byte(description), &l); err != nil {
		return nil, fmt.Errorf("reading the description of a cgroup tree: %w", err)
	}
	if l.Name == "" || l.trackingDir() == "" {
		return nil, fmt.Errorf("%q describes no cgroup tree", description)
	}
	return newTree(l), nil
}

// Close leaves every container running.
func (t *Tree) Close() {
	if t.scopeHold != nil {
		t.scopeHold.Close()
	}
}

// Remove kills every container and the keeper, and deletes the subtree and its record.
func (t *Tree) Remove(ctx context.Context) error {
	t.Close()
	if err := t.remove(ctx, ""); err != nil {
		return err
	}
	return ignoreMissing(os.Remove(t.record.path))
}

// Identity returns what SetIdentity last stored for this work dir since the host booted.
func (t *Tree) Identity() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.record.Identity
}

// SetIdentity records the agent's ID outside its work dir, where it survives a wipe.
func (t *Tree) SetIdentity(id string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record.Identity = id
	return t.record.save()
}

// Warnings says which limits are off on this host, and why.
func (t *Tree) Warnings() []string { return slices.Clone(t.Off) }

// HasCgroups is false where subreapers stand in for cgroups.
func (t *Tree) HasCgroups() bool { return t.Plain == "" }

// IsTransient reports whether the subtree, with its counters, vanishes once no process is in it.
func (t *Tree) IsTransient() bool { return t.Scope != "" }

// Create makes a container, or resizes one that exists.
func (t *Tree) Create(key link.UnitKey, limits Limits) error {
	path := containerPath(key)
	fresh := true
	for _, dir := range t.dirs() {
		err := mkdir(dir + path)
		if errors.Is(err, fs.ErrExist) {
			fresh = false
		} else if err != nil {
			return err
		}
	}
	return t.limit(path, limits, fresh)
}

// List returns every container of which anything is left, in key order.
func (t *Tree) List() ([]link.UnitKey, error) {
	var keys []link.UnitKey
	for _, dir := range t.dirs() {
		names, err := subdirs(dir)
		if ignoreMissing(err) != nil {
			return nil, err
		}
		for _, name := range names {
			if key, err := link.ParseKey(name); err == nil {
				keys = append(keys, key)
			}
		}
	}
	slices.SortFunc(keys, link.UnitKey.Compare)
	return slices.Compact(keys), nil
}

func (t *Tree) makeEverywhere(path string) error {
	for _, dir := range t.dirs() {
		if err := os.MkdirAll(dir+path, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func mkdir(dir string) error { return pathError("mkdir", dir, unix.Mkdir(dir, 0o755)) }
