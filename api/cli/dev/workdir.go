//go:build linux

package dev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

// lockName also marks a directory as one that may be emptied.
const lockName = "reeve-dev.lock"

// workDir holds the nodes' own work dirs and logs.
type workDir struct {
	path, binary string
	removeAll    func(string) error
	lock         *flock.Flock
}

// claimWorkDir takes a directory that is new, empty, or left by a cluster that was killed. It ends that cluster's tasks.
func claimWorkDir(config Config) (*workDir, error) {
	path, err := filepath.Abs(config.WorkDir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	// Anyone can make a name in the temporary directory first.
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is a symlink or belongs to another user; name a directory of your own with --work-dir", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == lockName }) {
		return nil, fmt.Errorf("%s is not empty, and would be removed at the end; name a new directory with --work-dir", path)
	}

	dir := &workDir{path: path, binary: config.Binary, removeAll: config.RemoveAll, lock: flock.New(filepath.Join(path, lockName))}
	if locked, err := dir.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another `reeve dev` is running in %s; stop it, or start this one with another --port", path)
	}
	if err := dir.empty(); err != nil {
		return nil, errors.Join(err, dir.lock.Close())
	}
	return dir, nil
}

// empty keeps the files if an agent's tasks could not be stopped, so that the next run can try again.
func (d *workDir) empty() error {
	entries, err := os.ReadDir(d.path)
	errs := []error{err}
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), "agent-") {
			cleanup := command(d.binary, "agent", "--cleanup", "--work-dir="+filepath.Join(d.path, entry.Name()))
			if output, err := cleanup.CombinedOutput(); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w\n%s", cleanup, err, output))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() != lockName {
			errs = append(errs, d.removeAll(filepath.Join(d.path, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

func (d *workDir) remove() error {
	defer d.lock.Close()
	if err := d.empty(); err != nil {
		return err
	}
	return os.RemoveAll(d.path)
}
