//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// MaxListed bounds the entries of a listing.
const MaxListed = 100_000

var (
	// ErrDirectory is the answer to opening a directory as a file.
	ErrDirectory = errors.New("it is a directory")
	// ErrSpecial is the answer to opening a FIFO, a socket or a device.
	ErrSpecial = errors.New("it is not a regular file")
	// ErrTooManyEntries is the answer to listing a directory past MaxListed.
	ErrTooManyEntries = fmt.Errorf("the directory has over %d entries", MaxListed)
)

// Place is a path inside one sandbox. No symlink leads a read out of that sandbox.
type Place struct {
	// App is the framework that the sandbox belongs to.
	App           string
	sandbox, name string
}

// Resolve takes /frameworks/F/executors/E/runs/C/..., where C may be "latest",
// or the same under the agent's directory. Any other path gives fs.ErrNotExist.
func (t *Tree) Resolve(name string) (Place, error) {
	clean := path.Clean("/" + name)
	if inside, ok := strings.CutPrefix(clean, t.agentDir()+"/"); ok {
		clean = "/" + inside
	}
	parts := strings.Split(clean[1:], "/")
	if len(parts) < 6 || parts[0] != "frameworks" || parts[2] != "executors" || parts[4] != "runs" {
		return Place{}, fmt.Errorf("%q is not in a sandbox, such as /frameworks/F/executors/E/runs/latest: %w", name, fs.ErrNotExist)
	}
	return Place{
		App:     parts[1],
		sandbox: filepath.Join(t.agentDir(), filepath.Join(parts[:6]...)),
		name:    filepath.Join(".", filepath.Join(parts[6:]...)),
	}, nil
}

// Open opens a regular file for reading.
func (p Place) Open() (*os.File, error) {
	root, err := os.OpenRoot(p.sandbox)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Opening a device can have effects, so look first; the task can swap the file, so look again.
	if err := regular(root.Stat(p.name)); err != nil {
		return nil, err
	}
	file, err := root.OpenFile(p.name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if err := regular(file.Stat()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func regular(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return ErrDirectory
	case !info.Mode().IsRegular():
		return ErrSpecial
	}
	return nil
}

// List describes a directory's entries by name, without following symlinks. A file lists as empty.
func (p Place) List() ([]fs.FileInfo, error) {
	root, err := os.OpenRoot(p.sandbox)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Stat(p.name); err != nil || !info.IsDir() {
		return nil, err
	}
	dir, err := root.OpenFile(p.name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.Readdir(MaxListed + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(entries) > MaxListed {
		return nil, ErrTooManyEntries
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, nil
}
