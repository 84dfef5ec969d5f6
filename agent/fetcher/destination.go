//go:build linux

package fetcher

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
)

// budget is what one request may still write.
type budget struct {
	Total, Bytes int64
	Entries      int
}

func (b *budget) exceeded() error {
	return fmt.Errorf("the task's URIs come to more than %s; ask for more disk", humanize.IBytes(uint64(b.Total)))
}

// destination writes into a sandbox. Its root follows no name or symlink out of it.
type destination struct {
	root   *os.Root
	budget budget
	// lastDir is known to exist. An archive's files mostly come a directory at a time.
	lastDir string
}

func (d *destination) install(it item, source io.Reader) error {
	file, seekable := source.(*os.File)
	if it.Keep || !seekable {
		mode := fs.FileMode(0o644)
		if it.Executable {
			mode = 0o755
		} else if seekable && it.Path != "" {
			info, err := file.Stat()
			if err != nil {
				return err
			}
			mode |= info.Mode() & 0o111
		}
		if err := d.writeFile(it.Name, mode, source); err != nil || it.Format == "" {
			return err
		}
		var err error
		if file, err = d.root.Open(it.Name); err != nil {
			return err
		}
		defer file.Close()
		if !it.Keep {
			if err := d.root.Remove(it.Name); err != nil {
				return err
			}
		}
	}
	if err := d.extract(it, file); err != nil {
		return fmt.Errorf("extract it as a %s file: %w", it.Format, err)
	}
	return nil
}

// local turns an entry's name into a path in the sandbox. Like tar, it drops leading slashes.
func local(entry string) (string, error) {
	name := filepath.Clean(strings.TrimLeft(entry, "/"))
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("the entry %q is outside the sandbox", entry)
	}
	return name, nil
}

// mkdir counts every level of name that it makes, so that deep names are no way around the budget.
func (d *destination) mkdir(name string) error {
	if name == "." || name == d.lastDir {
		return nil
	}
	if info, err := d.root.Stat(name); err != nil || !info.IsDir() {
		if err := d.mkdir(filepath.Dir(name)); err != nil {
			return err
		}
		if err := d.count(); err != nil {
			return err
		}
		if err := d.root.Mkdir(name, 0o755); err != nil {
			return err
		}
	}
	d.lastDir = name
	return nil
}

func (d *destination) count() error {
	if d.budget.Entries--; d.budget.Entries < 0 {
		return fmt.Errorf("the task's URIs hold more than %d files", maxEntries)
	}
	return nil
}

// place calls create, which must fail if name exists. It replaces what is there, and never writes through it.
func (d *destination) place(name string, create func() error) error {
	if err := errors.Join(d.count(), d.mkdir(filepath.Dir(name))); err != nil {
		return err
	}
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := d.root.Remove(name); err != nil {
		return err
	}
	return create()
}

// writeFile drops the setuid, setgid and sticky bits.
func (d *destination) writeFile(name string, mode fs.FileMode, content io.Reader) error {
	var file *os.File
	err := d.place(name, func() (err error) {
		file, err = d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
		return err
	})
	if err != nil {
		return err
	}
	written, err := io.Copy(file, io.LimitReader(content, d.budget.Bytes+1))
	if d.budget.Bytes -= written; d.budget.Bytes < 0 {
		err = d.budget.exceeded()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = d.root.Remove(name)
	}
	return err
}

// symlink allows any target, as virtual environments need. Only the task itself can follow one out of the sandbox.
func (d *destination) symlink(name, target string) error {
	return d.place(name, func() error { return d.root.Symlink(target, name) })
}
