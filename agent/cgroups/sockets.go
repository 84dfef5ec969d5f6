//go:build linux

package cgroups

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
)

// Socket is what sock_diag says of a socket's owner.
type Socket struct{ CgroupID, Inode uint64 }

const maxSocketIndex = 1 << 15

// socketIndex remembers owners by cgroup ID or, without cgroups, by inode.
// It also remembers which are not ours, so that only a new one costs a search.
type socketIndex struct {
	sync.Mutex
	owners map[uint64]link.UnitKey
}

// SocketOwners returns the container of each socket, and the zero key for one that is in none.
func (t *Tree) SocketOwners(sockets []Socket) []link.UnitKey {
	id, search := func(s Socket) uint64 { return s.CgroupID }, t.cgroupIDs
	if t.Unified == "" {
		id, search = func(s Socket) uint64 { return s.Inode }, t.socketInodes
	}
	index := &t.sockets
	index.Lock()
	defer index.Unlock()
	if index.owners == nil || len(index.owners) > maxSocketIndex {
		index.owners = map[uint64]link.UnitKey{}
	}
	owners := make([]link.UnitKey, len(sockets))
	if slices.ContainsFunc(sockets, func(s Socket) bool { _, known := index.owners[id(s)]; return !known }) {
		keys, err := t.List()
		if err != nil {
			return owners
		}
		search(keys, index.owners)
	}
	for i, socket := range sockets {
		owners[i] = index.owners[id(socket)]
		index.owners[id(socket)] = owners[i]
	}
	return owners
}

// cgroupIDs relies on a cgroup's ID being the inode of its directory.
func (t *Tree) cgroupIDs(keys []link.UnitKey, owners map[uint64]link.UnitKey) {
	for _, key := range keys {
		_ = walk(t.Unified+containerPath(key), func(dir string) error {
			var stat unix.Stat_t
			if unix.Stat(dir, &stat) == nil {
				owners[stat.Ino] = key
			}
			return nil
		})
	}
}

func (t *Tree) socketInodes(keys []link.UnitKey, owners map[uint64]link.UnitKey) {
	now := time.Now()
	for _, key := range keys {
		pids, _ := t.ListPids(key, now)
		for _, pid := range pids {
			EachOpenFile(pid, func(_ string, stat *unix.Stat_t) {
				if stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
					owners[stat.Ino] = key
				}
			})
		}
	}
}

// EachOpenFile visits a process's descriptors, as paths of links in /proc.
// It visits none if the process is gone or hidden from this user.
func EachOpenFile(pid int, visit func(link string, stat *unix.Stat_t)) {
	path := "/proc/" + strconv.Itoa(pid) + "/fd/"
	dir, err := os.Open(path)
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	var stat unix.Stat_t
	for _, name := range names {
		if unix.Fstatat(int(dir.Fd()), name, &stat, 0) == nil {
			visit(path+name, &stat)
		}
	}
}
