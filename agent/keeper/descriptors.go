//go:build linux

package keeper

import (
	"fmt"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// A task takes two pipes, and either the line to its subreaper or, in the next keeper, a pidfd.
	filesPerTask = 3
	// The descriptors below ownFiles are for the keeper's sockets, lanes and forks.
	ownFiles = 128
	// From manyPipes on, it costs a fork more to copy and close them all than to have a thread made that lacks them.
	manyPipes = 256
)

func ownFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// fileLimit has a soft limit that Go has raised to the hard one, and puts back for children.
func fileLimit() (limit unix.Rlimit) {
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for an unknown resource
	return limit
}

// checkRoom refuses a task while there are still descriptors to serve the others.
func checkRoom(tasks int) error {
	if limit := fileLimit(); uint64(ownFiles+filesPerTask*(tasks+1)) > limit.Cur {
		return fmt.Errorf("the agent runs %d tasks, and its limit of %d open files allows no more: raise the hard limit (LimitNOFILE in its unit)", tasks, limit.Max)
	}
	return nil
}

// park gives a descriptor that stays for a task's life a number that is not one of ownFiles, if it can.
func park(fd int) int {
	parked, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, ownFiles)
	if err != nil {
		return fd
	}
	unix.Close(fd)
	return parked
}

// shedParked gives the calling thread, which must end with its goroutine, a table of descriptors of its own
// without the parked ones. From then on it must neither use a file of another goroutine nor leave one open.
func shedParked(keep stdio) {
	first := max(ownFiles, keep[0]+1, keep[1]+1, keep[2]+1)
	_ = unix.CloseRange(uint(first), math.MaxUint32, unix.CLOSE_RANGE_UNSHARE) // before Linux 5.9, forks are only slower
}

// growDescriptorTable spares a burst of starts the 10 ms or so that the kernel waits at each doubling.
func growDescriptorTable() {
	if fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, int(min(fileLimit().Cur, 1<<14))-1); err == nil {
		unix.Close(fd)
	}
}
