//go:build linux

package cgroups

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// tracker knows which processes are at or beneath a path of the subtree.
type tracker interface {
	populated(path string) (bool, error)
	// pids may answer from a listing that began after the given time.
	pids(path string, since time.Time) ([]int, error)
	signal(path string, signal syscall.Signal) error
	// kill sends one round of SIGKILL. With insist, earlier rounds have not been enough.
	kill(path string, insist bool) error
	containerOf(pid int) (link.UnitKey, bool)
}

const insistAfter = 500 * time.Millisecond

// Signal signals every process of a leaf.
func (t *Tree) Signal(leaf Leaf, signal syscall.Signal) error {
	return t.tracker.signal(leaf.path(), signal)
}

// Populated reports whether a leaf has a process.
func (t *Tree) Populated(leaf Leaf) (bool, error) { return t.tracker.populated(leaf.path()) }

// ListPids lists the processes of a container as they were at some moment since the given
// time. Calls that give the same time share their work. The pids may be others' by now.
func (t *Tree) ListPids(key link.UnitKey, since time.Time) ([]int, error) {
	return t.tracker.pids(containerPath(key), since)
}

// ContainerOf returns the container that a process is in.
func (t *Tree) ContainerOf(pid int) (link.UnitKey, bool) { return t.tracker.containerOf(pid) }

// WaitEmpty returns once a leaf has no process.
func (t *Tree) WaitEmpty(ctx context.Context, leaf Leaf) error {
	return until(ctx, func(time.Duration) (bool, error) {
		populated, err := t.Populated(leaf)
		return !populated, err
	})
}

// Kill kills every process of a leaf and waits until they are gone. The counters stay readable.
func (t *Tree) Kill(ctx context.Context, leaf Leaf) error {
	return until(ctx, func(waited time.Duration) (bool, error) { return t.killRound(leaf.path(), waited) })
}

// Destroy kills a container and removes it, with any cgroups that it made.
func (t *Tree) Destroy(ctx context.Context, key link.UnitKey) error {
	return t.remove(ctx, containerPath(key))
}

// DestroyLeaf is Destroy for a part of a container.
func (t *Tree) DestroyLeaf(ctx context.Context, leaf Leaf) error { return t.remove(ctx, leaf.path()) }

func (t *Tree) killRound(path string, waited time.Duration) (empty bool, err error) {
	populated, err := t.tracker.populated(path)
	if err != nil || !populated {
		return !populated, err
	}
	return false, t.tracker.kill(path, waited > insistAfter)
}

func (t *Tree) remove(ctx context.Context, path string) error {
	// The kernel removes only an empty cgroup, so the usual case needs no other look.
	if t.HasCgroups() && path != "" && t.removeDirs(path) == nil {
		return nil
	}
	err := until(ctx, func(waited time.Duration) (bool, error) {
		if empty, err := t.killRound(path, waited); !empty || err != nil {
			return false, err
		}
		err := t.removeDirs(path)
		if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTEMPTY) {
			return false, t.tracker.kill(path, waited > insistAfter)
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("removing %s: %w", t.trackingDir()+path, err)
	}
	if path == "" && t.Freezer != "" && exists(t.Freezer) {
		return rmdir(t.Freezer)
	}
	return nil
}

func (t *Tree) removeDirs(path string) error {
	if !t.HasCgroups() {
		return os.RemoveAll(t.Plain + path)
	}
	for _, dir := range t.dirs() {
		if ignoreMissing(rmdir(dir+path)) == nil {
			continue
		}
		if err := walk(dir+path, rmdir); err != nil {
			return err
		}
	}
	return nil
}

func rmdir(dir string) error { return pathError("rmdir", dir, unix.Rmdir(dir)) }

// until polls, ever more slowly. That holds no descriptor, works in every
// kind of hierarchy, and beats cgroup.events, whose wake-ups the kernel spaces 10 ms apart.
func until(ctx context.Context, done func(waited time.Duration) (bool, error)) error {
	start := time.Now()
	for {
		waited := time.Since(start)
		if finished, err := done(waited); finished || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(waited/2, 500*time.Microsecond), 250*time.Millisecond)):
		}
	}
}

// signalIf signals a process that passes a check made after its pid was
// pinned, so that a reused pid never gets the signal.
func signalIf(pid int, signal syscall.Signal, check func() bool) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		defer unix.Close(fd)
		if check() {
			err = unix.PidfdSendSignal(fd, signal, nil, 0)
		}
	}
	// The pid is gone, or is now a thread's.
	if err == nil || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return fmt.Errorf("signalling process %d: %w", pid, err)
}
