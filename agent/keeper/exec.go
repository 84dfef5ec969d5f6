//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// forkExec starts a command in a session of its own, and returns once it has executed.
func forkExec(command *keeperpb.Command, stdio stdio, attr *syscall.SysProcAttr) (pid int, err error) {
	attr.Setsid = true
	if len(command.Rlimits) > 0 {
		return forkLimited(command, stdio, attr)
	}
	if user := command.User; user != nil {
		attr.Credential = &syscall.Credential{Uid: user.Uid, Gid: user.Gid, Groups: user.Groups}
	}
	process := &syscall.ProcAttr{Dir: workingDir(command), Env: command.Env, Files: stdio.files(), Sys: attr}
	err = execvp(command, func(path string, args []string) (err error) {
		pid, err = syscall.ForkExec(path, args, process)
		return err
	})
	return pid, err
}

func workingDir(command *keeperpb.Command) string { return cmp.Or(command.Dir, "/") }

// execvp finds a command's program as the C function of that name does, and explains a failure.
func execvp(command *keeperpb.Command, exec func(path string, args []string) error) error {
	path, err := lookPath(command)
	if err != nil {
		return err
	}
	args := command.Args
	if len(args) == 0 {
		args = []string{command.Path}
	}
	err = exec(path, args)
	if errors.Is(err, syscall.ENOEXEC) && !isBinary(inDir(command, path)) {
		err = exec("/bin/sh", append([]string{"sh", path}, args[1:]...))
	}
	if err != nil {
		return explain(command, path, err)
	}
	return nil
}

func lookPath(command *keeperpb.Command) (string, error) {
	if strings.Contains(command.Path, "/") {
		return command.Path, nil
	}
	search := defaultPath
	for _, variable := range command.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
			break
		}
	}
	for dir := range strings.SplitSeq(search, ":") {
		path := cmp.Or(dir, ".") + "/" + command.Path
		if info, err := os.Stat(inDir(command, path)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", fmt.Errorf("cannot execute %q: no such program in PATH (%s)", command.Path, search)
}

func inDir(command *keeperpb.Command, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return workingDir(command) + "/" + path
}

// isBinary tells a program for another machine from a script with no #! line.
func isBinary(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 80)
	n, _ := file.Read(head)
	return strings.Contains(string(head[:n]), "\x00")
}

// explain names the step that failed, since a child hands back only an errno.
func explain(command *keeperpb.Command, path string, err error) error {
	if _, dirErr := os.Stat(workingDir(command)); dirErr != nil {
		return fmt.Errorf("cannot enter the working directory: %w", dirErr)
	}
	info, statErr := os.Stat(inDir(command, path))
	hint := ""
	switch {
	case errors.Is(err, fs.ErrNotExist) && statErr == nil:
		hint = "; the file exists, so its interpreter is missing (check its #! line, also for a CR at the end)"
	case errors.Is(err, syscall.EACCES) && statErr == nil && info.Mode()&0o111 == 0:
		hint = "; the file is not executable"
	case errors.Is(err, syscall.EACCES) && command.User != nil:
		hint = fmt.Sprintf("; user %d must be able to reach both it and the working directory %s", command.User.Uid, workingDir(command))
	case errors.Is(err, syscall.EPERM) && command.User != nil:
		hint = fmt.Sprintf("; the agent may not switch to user %d", command.User.Uid)
	case errors.Is(err, syscall.EAGAIN):
		hint = "; the container or the host is at its limit of processes"
	case errors.Is(err, syscall.EINVAL) && strings.Contains(path+strings.Join(command.Args, "")+strings.Join(command.Env, ""), "\x00"):
		hint = "; an argument or a variable holds a NUL byte"
	}
	return fmt.Errorf("cannot execute %q: %w%s", path, err, hint)
}
