//go:build linux

package limits

import (
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
)

const (
	// maxDepth bounds the descriptors that a measurement holds.
	maxDepth = 1024
	// A file this large is remembered, so that it counts once even if it is moved during a measurement.
	largeFile = 64 << 10
	// entryBatch is how many entries are read between two questions whether to go on.
	entryBatch = 256
)

type fileID struct{ device, inode uint64 }

// exclusions has what each excluded path first named. So a file stays excluded
// under another name, and nothing that takes its place is.
type exclusions struct {
	mu  sync.Mutex
	ids map[string]fileID
}

// note looks up the paths that did not exist before.
func (e *exclusions) note(paths ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, path := range paths {
		if _, known := e.ids[path]; known {
			continue
		}
		if stat, ok := statAt(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW); ok {
			e.ids[path] = idOf(&stat)
		}
	}
}

// noteTaskOutputs covers the tasks of a group, whose sandboxes lie within their executor's.
func (e *exclusions) noteTaskOutputs(dir string) {
	tasks, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer tasks.Close()
	names, _ := tasks.Readdirnames(0)
	for _, name := range names {
		e.note(dir+"/"+name+"/stdout", dir+"/"+name+"/stderr")
	}
}

func (e *exclusions) addTo(set map[fileID]bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range e.ids {
		set[id] = true
	}
}

// measurement adds up allocated blocks, as du does.
type measurement struct {
	bytes uint64
	// cost counts the entries and descriptors that were looked at.
	cost int
	// cut is set if proceed ended the measurement, whose bytes are then too few.
	cut bool

	proceed func(*measurement) bool
	seen    map[fileID]bool
	// XFS gives a growing file up to twice its size, and takes the excess back later.
	preallocates bool
}

// measure counts the sandbox's files that the processes have open, deleted
// or not, and then all others for as long as proceed agrees.
func (c *container) measure(pids []int, proceed func(*measurement) bool) *measurement {
	m := &measurement{proceed: proceed, seen: map[fileID]bool{}}
	root, err := unix.Open(c.Sandbox, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return m
	}
	var filesystem unix.Statfs_t
	m.preallocates = unix.Fstatfs(root, &filesystem) == nil && filesystem.Type == unix.XFS_SUPER_MAGIC
	c.excluded.note(c.Exclude...)
	if c.HasTaskSandboxes {
		c.excluded.noteTaskOutputs(c.Sandbox + "/tasks")
	}
	c.excluded.addTo(m.seen)
	if len(pids) > 0 {
		m.addOpenFiles(root, pids)
	}
	m.addTree(root, 0)
	return m
}

func (m *measurement) addOpenFiles(root int, pids []int) {
	rootStat, _ := statAt(root, "", unix.AT_EMPTY_PATH)
	rootPath, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(root))
	if err != nil {
		return
	}
	var open []unix.Statx_t
	for _, pid := range pids {
		cgroups.EachOpenFile(pid, func(link string, file *unix.Stat_t) {
			m.cost++
			if file.Mode&unix.S_IFMT != unix.S_IFREG || file.Blocks == 0 || m.seen[fileID{file.Dev, file.Ino}] {
				return
			}
			path, _ := os.Readlink(link)
			if !strings.HasPrefix(path, rootPath+"/") {
				return
			}
			if stat, ok := statAt(unix.AT_FDCWD, link, 0); ok && stat.Mnt_id == rootStat.Mnt_id && stat.Ino == file.Ino && !m.inExcludedDir(path, len(rootPath)) {
				open = append(open, stat)
			}
		})
	}
	for i := range open {
		m.add(&open[i], true)
	}
}

// inExcludedDir holds only before anything is added, while seen has just the exclusions.
func (m *measurement) inExcludedDir(path string, rootLength int) bool {
	for end := strings.LastIndexByte(path, '/'); end > rootLength; end = strings.LastIndexByte(path[:end], '/') {
		if stat, ok := statAt(unix.AT_FDCWD, path[:end], unix.AT_SYMLINK_NOFOLLOW); ok && m.seen[idOf(&stat)] {
			return true
		}
	}
	return false
}

// addTree closes fd. It follows no symlink and enters no mount.
func (m *measurement) addTree(fd, depth int) {
	defer unix.Close(fd)
	buffer := make([]byte, 4096)
	var names []string
	for !m.cut {
		size, _ := unix.ReadDirent(fd, buffer)
		if size <= 0 {
			return
		}
		_, _, names = unix.ParseDirent(buffer[:size], -1, names[:0])
		for _, name := range names {
			if m.cost++; m.cut || m.cost%entryBatch == 0 && !m.proceed(m) {
				m.cut = true
				return
			}
			m.addEntry(fd, name, depth)
		}
	}
}

func (m *measurement) addEntry(parent int, name string, depth int) {
	stat, ok := statAt(parent, name, unix.AT_SYMLINK_NOFOLLOW)
	if !ok || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return
	}
	isDir := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if !m.add(&stat, isDir || stat.Nlink > 1 || stat.Size >= largeFile) || !isDir || depth == maxDepth {
		return
	}
	if fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		m.addTree(fd, depth+1)
	}
}

// add reports whether the file counted.
func (m *measurement) add(stat *unix.Statx_t, remember bool) bool {
	id := idOf(stat)
	if m.seen[id] {
		return false
	}
	if remember {
		m.seen[id] = true
	}
	allocated := stat.Blocks * 512
	if m.preallocates {
		allocated = min(allocated, stat.Size+uint64(stat.Blksize))
	}
	m.bytes += allocated
	return true
}

func statAt(dir int, name string, flags int) (stat unix.Statx_t, ok bool) {
	err := unix.Statx(dir, name, flags|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return stat, err == nil
}

func idOf(stat *unix.Statx_t) fileID {
	return fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
}
