//go:build linux

package cgroups

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// layout has the subtree's directory in each hierarchy, and "" where it has none.
type layout struct {
	Name    string `json:"name"`
	Unified string `json:"unified,omitempty"`
	// A controller that lives in cgroup v2 has the same directory as Unified.
	Memory string `json:"memory,omitempty"`
	CPU    string `json:"cpu,omitempty"`
	Pids   string `json:"pids,omitempty"`
	// Freezer is made only to thaw processes that are frozen in cgroup v1.
	Freezer string `json:"freezer,omitempty"`
	// Plain is set instead of all the above when there are no cgroups.
	Plain string `json:"plain,omitempty"`
	// Scope is the systemd unit that the subtree lies in.
	Scope string `json:"scope,omitempty"`
	// Off says which limits cannot be enforced.
	Off []string `json:"off,omitempty"`
}

// trackingDir is the hierarchy that has the leaves.
func (l layout) trackingDir() string { return cmp.Or(l.Plain, l.Unified, l.Pids) }

// dirs lists the hierarchies that have containers, the tracking one first.
func (l layout) dirs() []string {
	dirs := make([]string, 0, 4)
	for _, dir := range []string{l.trackingDir(), l.Memory, l.CPU, l.Pids} {
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// isNamed guards against killing in a cgroup that is not the agent's.
func (l layout) isNamed(name string) bool {
	foreign := func(dir string) bool { return dir != "" && filepath.Base(dir) != name }
	return l.Name == name && l.trackingDir() != "" && !slices.ContainsFunc(append(l.dirs(), l.Freezer), foreign)
}

// establish makes a subtree in the best place that this host and user allow.
func establish(name, root, plainDir string) (layout, io.Closer, error) {
	plain := func(why string) layout {
		return layout{Name: name, Plain: plainDir, Off: []string{"memory, cpu and pids limits are off: " + why}}
	}
	if root == NoCgroups {
		return plain("--cgroup-root is " + NoCgroups), nil, nil
	}
	mounts, err := readMounts()
	if err != nil {
		return layout{}, nil, err
	}
	if root != "" {
		l, err := build(name, mounts.makeRoot(root), os.Getpid())
		if err != nil {
			return layout{}, nil, fmt.Errorf("cannot use --cgroup-root %s (%w): name a cgroup that is delegated to this user, or leave the flag out", root, err)
		}
		return l, nil, nil
	}
	var scopeErr error
	if hasSystemd() {
		l, hold, err := buildInScope(name, mounts)
		if err == nil {
			return l, hold, nil
		}
		scopeErr = fmt.Errorf("systemd gave no scope: %w; ", err)
	}
	l, err := build(name, mounts.cgroupsOf(os.Getpid()), os.Getpid())
	if err != nil {
		why := err.Error()
		if scopeErr != nil {
			why = scopeErr.Error() + why
		}
		return plain(fmt.Sprintf("the agent can make no cgroup (%s); run it as root, in a systemd login session, or with a delegated --cgroup-root", why)), nil, nil
	}
	if scopeErr != nil {
		l.Off = append(l.Off, scopeErr.Error()+"stopping the agent's unit may kill its tasks")
	}
	return l, nil, nil
}

// build makes the subtree beneath the given parents. The resident is a process
// of ours that may sit in the parent, where cgroup v2 allows none.
func build(name string, parents parentDirs, resident int) (layout, error) {
	l := layout{Name: name}
	var unifiedErr error
	l.Unified, unifiedErr = makeSubtree(parents[unified], name)
	if l.Unified == "" {
		if dir, _ := makeSubtree(parents["pids"], name); dir == "" {
			return layout{}, unifiedErr
		}
	}
	if parent := parents["freezer"]; parent != "" {
		l.Freezer = filepath.Join(parent, name)
	}
	for _, controller := range []struct {
		name string
		dir  *string
	}{{"memory", &l.Memory}, {"cpu", &l.CPU}, {"pids", &l.Pids}} {
		var err error
		if parent, onV1 := parents[controller.name]; onV1 || l.Unified == "" {
			*controller.dir, err = makeSubtree(parent, name)
		} else if err = enableController(l.Unified, controller.name, resident); err == nil {
			*controller.dir = l.Unified
		}
		if err != nil {
			l.Off = append(l.Off, fmt.Sprintf("%s limits are off: %v", controller.name, err))
		}
	}
	if l.Memory != "" && l.Memory != l.Unified {
		// With the OOM killer off, which is inherited, a task would hang at its limit.
		return l, writeControl(l.Memory+"/memory.oom_control", "0")
	}
	return l, nil
}

func makeSubtree(parent, name string) (string, error) {
	if parent == "" {
		return "", errors.New("the hierarchy is not mounted")
	}
	if err := unix.Access(parent+"/cgroup.procs", unix.W_OK); err != nil {
		return "", pathError("write to", parent, err)
	}
	dir := filepath.Join(parent, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return dir, nil
}

// enableController hands a cgroup v2 controller down to the containers of a subtree.
func enableController(subtree, controller string, resident int) error {
	parent := filepath.Dir(subtree)
	if !listsController(subtree, controller) {
		if !listsController(parent, controller) {
			return fmt.Errorf("the %s controller is not delegated to %s", controller, parent)
		}
		if err := vacate(parent, resident); err != nil {
			return err
		}
		if err := writeControl(parent+"/cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	return writeControl(subtree+"/cgroup.subtree_control", "+"+controller)
}

func listsController(dir, controller string) bool {
	text, _ := readControl(dir + "/cgroup.controllers")
	return slices.Contains(strings.Fields(string(text)), controller)
}

// vacate moves the resident out of dir and into a leaf. It moves nobody else's process.
func vacate(dir string, resident int) error {
	pids, err := readPids(dir)
	isHostRoot := !exists(dir + "/cgroup.type")
	if err != nil || len(pids) == 0 || isHostRoot {
		return err
	}
	if !slices.Equal(pids, []int{resident}) {
		return fmt.Errorf("other processes share the cgroup %s; start the agent in a cgroup of its own, or name an empty one with --cgroup-root", dir)
	}
	leaf := dir + "/reeve-agent"
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	return writeControl(leaf+"/cgroup.procs", strconv.Itoa(resident))
}
