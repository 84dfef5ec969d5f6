//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
)

// Used reports whether an agent has kept sandboxes in a work dir.
func Used(workDir string) bool {
	_, err := os.Stat(filepath.Join(workDir, agentsDir))
	return err == nil
}

// ForgetOutput drops the output that awaits upload, before a new identity uses the same keys. Sandboxes keep their own names for it.
func ForgetOutput(workDir string) error { return os.RemoveAll(filepath.Join(workDir, outputDir)) }
