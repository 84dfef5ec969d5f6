// Package backup is `reeve backup`.
package backup

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/renameio/v2"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
)

// snapshotTimeout leaves the leader time to write a large state.
const snapshotTimeout = 10 * time.Minute

// Run saves a backup at path, which is replaced only by a whole one. The path "-" means out.
func Run(ctx context.Context, c *client.Client, out io.Writer, path string) error {
	if path == "-" {
		_, err := download(ctx, c, out)
		return err
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: name a file, or - for standard output", path)
	}
	// Tasks' environments are in it, so only its owner may read it.
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _ = file.Cleanup() }()
	size, err := download(ctx, c, file)
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("%s was not written: %w", path, err)
	}
	output.Line(out, fmt.Sprintf("Saved %s to %s.", humanize.IBytes(uint64(size)), path))
	return nil
}

func download(ctx context.Context, c *client.Client, to io.Writer) (int64, error) {
	response, err := c.Do(ctx, client.Request{Path: report.BackupPath, Timeout: snapshotTimeout})
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	return io.Copy(to, response.Body)
}
