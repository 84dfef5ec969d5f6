//go:build linux

package keeper

import (
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
)

// launch starts a command from the calling side thread. Unless it fails, it
// calls onStart, and onEnd later.
func (s *server) launch(command *keeperpb.Command, stdio stdio, onStart func(process), onEnd func(*keeperpb.Report)) error {
	if !s.tree.HasCgroups() {
		return inNetwork(command.NetNs, func() error { return s.launchUnderReaper(command, stdio, onStart, onEnd) })
	}
	var pid int
	fork := func() (err error) {
		attr := &syscall.SysProcAttr{}
		if entering := s.tree.Fork(leafOf(command), attr, func() { pid, err = forkExec(command, stdio, attr) }); entering != nil {
			return fmt.Errorf("cannot enter the container: %w", entering)
		}
		return err
	}
	return s.children.start(func() (int, error) {
		var err error
		if command.NetNs == "" && s.mover.count() < manyPipes {
			err = fork()
		} else {
			err = onOwnThread(command.NetNs, func() error {
				shedParked(stdio)
				return fork()
			})
		}
		return pid, err
	}, func(pid int) { onStart(justForked(pid)) }, func(status syscall.WaitStatus) { onEnd(exited(status)) })
}

// goOnSideThread runs f on a thread of its own that is not the main one, blocks no signal, and ends with f.
func goOnSideThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			goOnSideThread(f) // which cannot land here meanwhile
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil) // fails only for a bad argument
		f()
	}()
	<-locked
}

// inNetwork calls f on a thread in the network namespace at path, if there is one.
func inNetwork(path string, f func() error) error {
	if path == "" {
		return f()
	}
	return onOwnThread(path, f)
}

// onOwnThread calls f on a thread that ends with it, in the network namespace at path, if there is one.
func onOwnThread(path string, f func() error) error {
	result := make(chan error)
	goOnSideThread(func() {
		var err error
		if path != "" {
			err = joinNetwork(path)
		}
		if err == nil {
			err = f()
		}
		result <- err
	})
	return <-result
}

func joinNetwork(path string) error {
	namespace, err := os.Open(path)
	if err == nil {
		defer namespace.Close()
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		return fmt.Errorf("cannot join the container's network: %w", err)
	}
	return nil
}

// stdio is a command's descriptors 0, 1 and 2.
type stdio [3]int

// spareFD and the next are copies of 1 and 2, above the numbers that shell
// scripts use. They keep the pipes readable, and so keep SIGPIPE away while no
// keeper runs, in a task that has put a write-only /dev/stdout in place of 1.
const spareFD = 10

// files lays out a child's descriptors, with more from 3 on.
func (s stdio) files(more ...uintptr) []uintptr {
	const closed = ^uintptr(0)
	files := append([]uintptr{uintptr(s[0]), uintptr(s[1]), uintptr(s[2])}, more...)
	for len(files) < spareFD {
		files = append(files, closed)
	}
	return append(files, files[1], files[2])
}
