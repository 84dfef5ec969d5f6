package run

import (
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/mesos"
)

// advice names the fix for an end that the same command would not have met locally. It may be empty.
func (o *Options) advice(end *mesos.TaskStatus) string {
	if len(o.Args) == 0 {
		return ""
	}
	program, notFound := o.Args[0], exitCode(end) == codeNotFound
	switch {
	case end.GetReason() == mesos.TaskStatus_REASON_CONTAINER_LIMITATION_MEMORY:
		return "Ask for more memory with --mem"
	case notFound && len(o.Args) == 1 && strings.Contains(program, " "):
		return "No shell reads the arguments: give each by itself, or a shell line with --command"
	case notFound && strings.Contains(program, "/") && !path.IsAbs(program) && len(o.URIs) == 0:
		return fmt.Sprintf("The task starts in an empty sandbox on an agent: give the full path of %q there, or fetch it with --uri", path.Base(program))
	default:
		return ""
	}
}

// hasInput reports whether stdin is a pipe with data in it, or a file of which nothing was read.
// It takes nothing, since the data may be meant for the script that runs reeve.
func hasInput(stdin *os.File) bool {
	info, err := stdin.Stat()
	switch {
	case err != nil:
		return false
	case info.Mode().IsRegular():
		offset, err := stdin.Seek(0, io.SeekCurrent)
		return err == nil && offset == 0 && info.Size() > 0
	case info.Mode()&os.ModeNamedPipe == 0:
		return false
	case runtime.GOOS != "linux":
		// A BSD gives a pipe's content as its size, and polls an ended pipe as readable.
		return info.Size() > 0
	}
	polled := []unix.PollFd{{Fd: int32(stdin.Fd()), Events: unix.POLLIN}}
	_, err = unix.Poll(polled, 0)
	return err == nil && polled[0].Revents&unix.POLLIN != 0
}
