//go:build linux

package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// keeperCPUs weighs the keeper against its tasks, so that busy ones delay no start and no report.
const keeperCPUs = 100

// AdmitKeeper moves a process into the keeper's leaf.
func (t *Tree) AdmitKeeper(pid int) error {
	if !t.HasCgroups() {
		return nil
	}
	if err := t.makeEverywhere(keeperLeaf); err != nil {
		return err
	}
	if t.Scope != "" {
		if err := attachToScope(t.layout, pid); err != nil {
			return fmt.Errorf("moving a process into %s: %w", t.Scope, err)
		}
	}
	for _, dir := range t.dirs() {
		if err := writeControl(dir+keeperLeaf+"/cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return t.limit(keeperLeaf, Limits{CPUs: keeperCPUs}, true)
}

// HoldKeeperLeaf lets Remove wait for the calling process where there are no cgroups.
func (t *Tree) HoldKeeperLeaf() error {
	if t.HasCgroups() {
		return nil
	}
	_, err := holdDir(t.Plain + keeperLeaf)
	return err
}

// HoldLeaf stands in for Fork where there are no cgroups. It makes the calling
// process a subreaper whose descendants are the leaf, until it exits or calls release.
// Release, which may be repeated, leaves the Totals of the descendants that were reaped.
func (t *Tree) HoldLeaf(leaf Leaf) (release func(), err error) {
	if err := t.makeLeaf(leaf); err != nil {
		return nil, err
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	unlock, err := holdDir(t.Plain + leaf.path())
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		saveReapedTotals(t.Plain + leaf.path())
		unlock()
	}), nil
}

// Fork calls fork, which must pass attr to syscall.ForkExec, so that the child
// is born in the leaf. The container must exist.
//
// Cgroup v1 can only be inherited, so the calling thread visits the container
// meanwhile. That thread must be locked, and must not be the keeper's main
// thread, whose cgroup is charged for the keeper's memory and offers it to the OOM killer.
func (t *Tree) Fork(leaf Leaf, attr *syscall.SysProcAttr, fork func()) error {
	if err := t.makeLeaf(leaf); err != nil {
		return err
	}
	for _, dir := range t.dirs() {
		path := containerPath(leaf.Container)
		if dir == t.trackingDir() {
			path = leaf.path()
		}
		if dir == t.Unified {
			// A child that is born frozen would hold up its parent.
			if leaf.path() != containerPath(leaf.Container) && readCounters(dir+path+"/cgroup.events").get("frozen") == 1 {
				return errors.New("the container is frozen")
			}
			fd, err := unix.Open(dir+path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return pathError("open", dir+path, err)
			}
			defer unix.Close(fd)
			attr.UseCgroupFD, attr.CgroupFD = true, fd
			continue
		}
		if err := writeControl(dir+path+"/tasks", "0"); err != nil {
			return err
		}
		defer leave(dir)
	}
	fork()
	return nil
}

// leave brings the calling thread home. That fails only if the keeper's leaf
// was deleted under it, and then the top of the subtree will do.
func leave(dir string) {
	if writeControl(dir+keeperLeaf+"/tasks", "0") != nil {
		_ = writeControl(dir+"/tasks", "0")
	}
}

func (t *Tree) makeLeaf(leaf Leaf) error {
	if leaf.path() == containerPath(leaf.Container) {
		return nil
	}
	if err := mkdir(t.trackingDir() + leaf.path()); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
