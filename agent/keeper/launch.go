//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
)

// launch starts a command from the calling side thread. Unless it fails, it
// calls onStart, and onEnd later.
func (s *server) launch(command *keeperpb.Command, onStart func(process), onEnd func(*keeperpb.Report)) error {
	stdio, err := openStdio(command)
	defer closeAll(stdio)
	if err != nil {
		return err
	}
	return inNetwork(command.NetNs, func() error {
		if !s.tree.HasCgroups() {
			return s.launchUnderReaper(command, stdio, onStart, onEnd)
		}
		fork := func() (pid int, err error) {
			attr := &syscall.SysProcAttr{}
			if entering := s.tree.Fork(leafOf(command), attr, func() { pid, err = forkExec(command, stdio, attr) }); entering != nil {
				return 0, fmt.Errorf("cannot enter the container: %w", entering)
			}
			return pid, err
		}
		return s.children.start(fork, func(pid int) { onStart(justForked(pid)) }, func(status syscall.WaitStatus) { onEnd(exited(status)) })
	})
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
	result := make(chan error)
	goOnSideThread(func() {
		err := joinNetwork(path)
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

func openStdio(command *keeperpb.Command) (fds []uintptr, err error) {
	for _, path := range []string{"", command.Stdout, command.Stderr} {
		fd, err := openOutput(path, command.User)
		if err != nil {
			return fds, fmt.Errorf("cannot open %q for the command's output: %w", path, err)
		}
		fds = append(fds, uintptr(fd))
	}
	return fds, nil
}

// openOutput refuses a symlink or a pipe, which a fetched archive may have put in the sandbox.
func openOutput(path string, user *keeperpb.Command_User) (int, error) {
	if path == "" {
		return unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errors.New("it is not a plain file")
	}
	if err == nil && user != nil && stat.Uid != user.Uid {
		err = unix.Fchown(fd, int(user.Uid), int(user.Gid))
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND)
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, err
}

func closeAll(fds []uintptr) {
	for _, fd := range fds {
		unix.Close(int(fd))
	}
}
