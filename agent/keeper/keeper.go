//go:build linux

// Package keeper runs the one process that is the parent of an agent's tasks,
// and is the agent's client of it.
//
// The keeper outlives the agent and writes each start and exit status to a
// file, so the agent can crash or be upgraded under running tasks. It exits
// when it has no task and no agent. If it dies, the client starts another,
// which watches the tasks that are left but cannot learn their exit statuses.
//
// A task's stdout and stderr are pipes, which the keeper moves into files. If
// they were the files themselves, `echo >/dev/stderr` would empty one.
//
// The file of statuses is not synced and counts for one boot only: the agent
// must never send again a start from an earlier boot.
package keeper

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// Subcommand is the argument that makes this binary call Main.
const Subcommand = "keeper"

// The roles in which the binary runs itself.
const (
	roleServe  = "serve"
	roleReap   = "reap"
	roleLimit  = "limit"
	executable = "/proc/self/exe"
)

const (
	// protocolVersion rises only when an older keeper would do the wrong thing.
	protocolVersion = 1
	maxErrorText    = 4096
	maxFrame        = 256 << 20
	// inheritedFD is the listening socket in a keeper, and the line to its parent in a shim.
	inheritedFD = 3
)

// Command is a process to start.
type Command struct {
	// Leaf is in a container that exists.
	Leaf cgroups.Leaf
	// Path is looked up in the PATH of Env if it has no slash. Args includes the program's own name.
	Path      string
	Args, Env []string
	Dir       string
	// User is nil for the agent's own.
	User *User
	// Stdout and Stderr are files in the work dir that exist, and are appended to.
	// Only Start uses them: what Run's command prints is dropped.
	Stdout, Stderr string
	RLimits        []*mesos.RLimitInfo_RLimit
	// NetNS is the path of a network namespace to join.
	NetNS string
}

// User is who a command runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// Event is the state of a command's main process. An event may be repeated,
// and the one that says "running" may be skipped.
type Event struct {
	Key link.UnitKey
	Pid int
	// Exit is nil while the process runs.
	Exit *Exit
}

// Exit says how a main process ended. Its descendants may live on, and its last output may still be on its way.
type Exit struct {
	// Status holds only if neither of the other fields is set.
	Status syscall.WaitStatus
	// StartError says why the command never ran.
	StartError string
	// Lost means that the command may have run, and its status is unknown.
	Lost bool
}

// Main runs the hidden subcommand.
func Main(args []string) error {
	switch {
	case len(args) == 3 && args[0] == roleServe:
		return serve(args[1], args[2])
	case len(args) == 2 && args[0] == roleReap:
		return reapLeaf(args[1])
	case len(args) == 1 && args[0] == roleLimit:
		return limitAndExec()
	}
	return errors.New("only an agent starts a keeper")
}

// ServeIfAsked stands in for the subcommand in a test binary, whose TestMain calls it first.
func ServeIfAsked() {
	if len(os.Args) < 2 || os.Args[1] != Subcommand {
		return
	}
	if err := Main(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func selfArgs(role string, args ...string) []string {
	return append([]string{"reeve", Subcommand, role}, args...)
}

func (c Command) proto() *keeperpb.Command {
	command := &keeperpb.Command{
		Container: c.Leaf.Container.Proto(), Task: c.Leaf.Task.Proto(),
		Path: c.Path, Args: c.Args, Env: c.Env, Dir: c.Dir, Rlimits: c.RLimits, NetNs: c.NetNS,
	}
	if c.User != nil {
		command.User = &keeperpb.Command_User{Uid: c.User.UID, Gid: c.User.GID, Groups: c.User.Groups}
	}
	return command
}

func leafOf(command *keeperpb.Command) cgroups.Leaf {
	return cgroups.Leaf{Container: command.Container.Value(), Task: command.Task.Value(), Helper: command.HelperLeaf}
}

func eventOf(report *keeperpb.Report) Event {
	event := Event{Key: report.Key.Value(), Pid: int(report.Pid)}
	if hasEnded(report) {
		event.Exit = &Exit{
			Status:     syscall.WaitStatus(report.WaitStatus),
			StartError: report.StartError,
			Lost:       report.State == keeperpb.Report_LOST,
		}
	}
	return event
}

func hasEnded(report *keeperpb.Report) bool { return report.GetState() > keeperpb.Report_RUNNING }

func errorText(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "?")
}

func notStarted(err error) *keeperpb.Report {
	return &keeperpb.Report{State: keeperpb.Report_NOT_STARTED, StartError: errorText(err)}
}

func exited(status syscall.WaitStatus) *keeperpb.Report {
	return &keeperpb.Report{State: keeperpb.Report_EXITED, WaitStatus: uint32(status)}
}

func lost() *keeperpb.Report { return &keeperpb.Report{State: keeperpb.Report_LOST} }
