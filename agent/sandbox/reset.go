//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveAll removes a tree that tasks could write to, with the collector's care. One that is not there counts as removed.
func RemoveAll(ctx context.Context, path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err == nil {
		defer parent.Close()
		err = removeTree(ctx, int(parent.Fd()), filepath.Base(path))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Used reports whether an agent has kept sandboxes in a work dir.
func Used(workDir string) bool {
	_, err := os.Stat(filepath.Join(workDir, agentsDir))
	return err == nil
}

// ForgetOutput drops the output that awaits upload, before a new identity uses the same keys. Sandboxes keep their own names for it.
func ForgetOutput(workDir string) error { return os.RemoveAll(filepath.Join(workDir, outputDir)) }
