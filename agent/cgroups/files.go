//go:build linux

package cgroups

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Control files are opened with bare system calls: os.File would offer each
// one to the network poller, which doubles the cost of a container.

func writeControl(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return pathError("open", path, err)
	}
	defer unix.Close(fd)
	for {
		// Setting a memory limit fails whenever a signal is pending.
		if _, err := unix.Write(fd, []byte(value)); !errors.Is(err, unix.EINTR) {
			return pathError("write "+value+" to", path, err)
		}
	}
}

func readControl(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	defer unix.Close(fd)
	var text []byte
	for {
		text = slices.Grow(text, 256)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if n <= 0 {
			return text, pathError("read", path, err)
		}
		text = text[:len(text)+n]
	}
}

// readNumber gives 0 for a missing file and for "max".
func readNumber(path string) uint64 {
	text, _ := readControl(path)
	return number(text)
}

func number(text []byte) uint64 {
	n, _ := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 64)
	return n
}

// counters is a file of "name value" lines.
type counters []byte

func readCounters(path string) counters {
	text, _ := readControl(path)
	return text
}

func (c counters) get(name string) uint64 {
	for line := range bytes.Lines(c) {
		if key, value, _ := bytes.Cut(line, []byte(" ")); string(key) == name {
			return number(value)
		}
	}
	return 0
}

func subdirs(dir string) ([]string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil || stat.Nlink == 2 {
		return nil, pathError("stat", dir, err)
	}
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// walk visits dir and the directories beneath it, deepest first. It skips
// those that vanish, and carries on past a failure.
func walk(dir string, visit func(dir string) error) error {
	names, err := subdirs(dir)
	if err != nil {
		return ignoreMissing(err)
	}
	for _, name := range names {
		err = errors.Join(err, walk(dir+"/"+name, visit))
	}
	return errors.Join(err, ignoreMissing(visit(dir)))
}

// ignoreMissing drops the errors of a cgroup that is gone, or went while its file was open.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }
