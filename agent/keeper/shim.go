//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
)

// A shim is this binary, run between the keeper and a command. It gets the
// command on a socket, and answers there with reports.

// forkShim returns the shim's pid and the line to it.
func forkShim(args []string, stdio stdio, attr *syscall.SysProcAttr) (int, *conn, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	defer unix.Close(ends[1])
	_ = unix.SetNonblock(ends[0], true) // or reading it holds a thread
	line := newConn(os.NewFile(uintptr(ends[0]), "shim"))
	files := stdio.files(uintptr(ends[1]))
	pid, err := syscall.ForkExec(executable, args, &syscall.ProcAttr{Dir: "/", Env: []string{"GOMAXPROCS=1"}, Files: files, Sys: attr})
	if err != nil {
		line.close()
		return 0, nil, fmt.Errorf("cannot fork: %w", err)
	}
	return pid, line, nil
}

// receiveCommand is a shim's first step.
func receiveCommand() (*conn, *keeperpb.Command, error) {
	unix.CloseOnExec(inheritedFD)
	parent, command := newConn(os.NewFile(inheritedFD, "keeper")), &keeperpb.Command{}
	return parent, command, parent.receive(command)
}

// launchUnderReaper gives a command a subreaper of its own, in place of a cgroup.
func (s *server) launchUnderReaper(command *keeperpb.Command, stdio stdio, onStart func(process), onEnd func(*keeperpb.Report)) error {
	var line *conn
	gone := make(chan syscall.WaitStatus, 1)
	err := s.children.start(func() (pid int, err error) {
		pid, line, err = forkShim(selfArgs(roleReap, s.tree.Describe()), stdio, &syscall.SysProcAttr{Setsid: true})
		return pid, err
	}, func(int) {}, func(status syscall.WaitStatus) { gone <- status })
	if err != nil {
		return err
	}
	// Waiting for the first report bounds how many shims are starting at once.
	report := &keeperpb.Report{}
	err = errors.Join(line.sendNow(command), line.receive(report))
	if err == nil && !hasEnded(report) {
		onStart(process{int(report.Pid), time.Duration(report.BornBy)})
	}
	go func() {
		if err == nil && !hasEnded(report) {
			report = &keeperpb.Report{}
			err = line.receive(report)
		}
		line.close()
		if err == nil {
			onEnd(report)
		}
		// What a killed subreaper held has fallen to the keeper, and nothing else can find it.
		if status := <-gone; status != 0 {
			s.children.killStrays()
		}
		if err != nil {
			onEnd(lost())
		}
	}()
	return nil
}

// reapLeaf is the subreaper of one command. It lives as long as any descendant,
// whatever becomes of the keeper, so failures to report are no reason to stop.
func reapLeaf(treeDescription string) error {
	shieldFromSignals()
	nameProcess("reeve-reaper")
	keeper, command, err := receiveCommand()
	if err != nil {
		return err
	}
	tree, err := cgroups.Attach(treeDescription)
	if err != nil {
		return keeper.sendNow(notStarted(err))
	}
	release, err := tree.HoldLeaf(leafOf(command))
	if err != nil {
		return keeper.sendNow(notStarted(fmt.Errorf("cannot enter the container: %w", err)))
	}
	defer release()
	main, err := forkExec(command, stdio{0, 1, 2}, &syscall.SysProcAttr{})
	if err != nil {
		release()
		return keeper.sendNow(notStarted(err))
	}
	_ = keeper.sendNow(&keeperpb.Report{State: keeperpb.Report_RUNNING, Pid: int32(main), BornBy: int64(justForked(main).bornBy)})
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if errors.Is(err, syscall.ECHILD) {
			return nil
		}
		if pid != main || status.Stopped() {
			continue
		}
		// Letting go first spares the agent a search of /proc.
		if errors.Is(unix.Waitid(unix.P_ALL, 0, &unix.Siginfo{}, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
			release()
		}
		main = 0
		_ = keeper.sendNow(exited(status))
	}
}

// forkLimited starts a command through a shim, because Go cannot set rlimits between fork and exec.
func forkLimited(command *keeperpb.Command, stdio stdio, attr *syscall.SysProcAttr) (int, error) {
	pid, line, err := forkShim(selfArgs(roleLimit), stdio, attr)
	if err != nil {
		return 0, err
	}
	defer line.close()
	// The line closes when the shim executes the command, or is killed, which its status then tells.
	if report := (&keeperpb.Report{}); line.sendNow(command) == nil && line.receive(report) == nil {
		return 0, errors.New(report.StartError)
	}
	return pid, nil
}

// limitAndExec becomes the command.
func limitAndExec() error {
	runtime.LockOSThread()
	keeper, command, err := receiveCommand()
	if err != nil {
		return err
	}
	err = setRLimits(command.Rlimits)
	if err == nil {
		err = execvp(command, func(path string, args []string) error {
			if user := command.User; user != nil && os.Getuid() != int(user.Uid) {
				if err := becomeUser(user); err != nil {
					return err
				}
			}
			if err := os.Chdir(workingDir(command)); err != nil {
				return err
			}
			return syscall.Exec(path, args, command.Env)
		})
	}
	return keeper.sendNow(notStarted(err))
}

func becomeUser(user *keeperpb.Command_User) error {
	groups := make([]int, len(user.Groups))
	for i, group := range user.Groups {
		groups[i] = int(group)
	}
	return cmp.Or(syscall.Setgroups(groups), syscall.Setgid(int(user.Gid)), syscall.Setuid(int(user.Uid)))
}
