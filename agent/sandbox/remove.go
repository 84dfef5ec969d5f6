//go:build linux

package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	namesAtOnce = 512
	// maxDepth bounds the descriptors and memory that a deep tree can make a removal hold.
	maxDepth = 32
)

var errMount = errors.New("something is mounted there; unmount it so that it can be removed")

// openDir opens a directory that is neither a symlink nor a mount point. Unlike
// a comparison of device numbers, RESOLVE_NO_XDEV also sees bind mounts.
func openDir(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
	if errors.Is(err, unix.EXDEV) {
		err = errMount
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// eachName visits a directory's entries, holding few in memory, until visit returns false.
func eachName(dir *os.File, visit func(name string) bool) error {
	for {
		names, err := dir.Readdirnames(namesAtOnce)
		for _, name := range names {
			if !visit(name) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// RemoveAll is os.RemoveAll that enters read-only directories but no mount. It
// leaves each mount and the way to it, and says so.
func RemoveAll(path string) error { return removeTree(context.Background(), filepath.Clean(path)) }

func removeTree(ctx context.Context, path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	for {
		r := removal{ctx: ctx}
		err := r.remove(int(parent.Fd()), filepath.Base(path), 0)
		if !r.lifted {
			return err
		}
	}
}

// removal is one pass over a tree. It lifts what lies too deep to the top, for the next pass.
type removal struct {
	ctx    context.Context
	top    int
	lifted bool
}

func (r *removal) remove(parent int, name string, depth int) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	switch err := unix.Unlinkat(parent, name, 0); {
	case err == nil, errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%q: %w", name, errMount)
	case !errors.Is(err, unix.EISDIR):
		return fmt.Errorf("%q: %w", name, err)
	}
	dir, err := openWritableDir(parent, name)
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	defer dir.Close()
	fd := int(dir.Fd())
	switch depth {
	case 0:
		r.top = fd
	case maxDepth:
		err := unix.Renameat(parent, name, r.top, rand.Text())
		r.lifted = r.lifted || err == nil
		return err
	}
	var first error
	err = eachName(dir, func(child string) bool {
		if err := r.remove(fd, child, depth+1); first == nil {
			first = err
		}
		return r.ctx.Err() == nil
	})
	if err = errors.Join(first, err); err != nil {
		return err
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// openWritableDir lets a rootless agent into a directory that a task made read-only, as Go's module cache is.
func openWritableDir(parent int, name string) (*os.File, error) {
	dir, err := openDir(parent, name)
	if self.uid == 0 {
		return dir, err
	}
	// Permissions are checked last, so this is a plain directory on the same mount.
	if errors.Is(err, unix.EACCES) && unix.Fchmodat(parent, name, 0o700, 0) == nil {
		return openDir(parent, name)
	}
	if err == nil {
		// If this fails, so will removing the entries, which says more.
		_ = dir.Chmod(0o700)
	}
	return dir, err
}
