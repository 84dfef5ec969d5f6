//go:build linux

package cgroups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const systemdTimeout = 25 * time.Second

func hasSystemd() bool { return exists("/run/systemd/system") }

// callSystemd talks to the manager of this user's units.
func callSystemd(call func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	connect := systemd.NewWithContext
	if os.Geteuid() != 0 {
		connect = connectToUserManager
	}
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return call(ctx, conn)
}

// connectToUserManager, unlike the library's own way, never launches a bus.
func connectToUserManager(ctx context.Context) (*systemd.Conn, error) {
	session := sessionDir()
	if session == "" {
		return nil, errors.New("this user has no login session")
	}
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+session+"/systemd/private", dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	})
}

// holder is a process that lives as long as the agent. systemd deletes a
// scope that has no process, and the keeper comes later and may die.
type holder struct {
	io.Closer
	pid int
}

func startHolder() (holder, error) {
	cmd := exec.Command("/bin/sh", "-c", "read _", "reeve-scope")
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return holder{}, err
	}
	go func() { _ = cmd.Wait() }()
	return holder{stdin, cmd.Process.Pid}, nil
}

// buildInScope makes the subtree in a delegated scope, which outlives the agent's own unit.
func buildInScope(name string, mounts mountTable) (layout, io.Closer, error) {
	hold, err := startHolder()
	if err != nil {
		return layout{}, nil, err
	}
	// An emptied scope lingers for a moment, so its name cannot be used again at once.
	scope := fmt.Sprintf("%s-%d.scope", name, hold.pid)
	var l layout
	if err = startScope(scope, hold.pid); err == nil {
		l, err = build(name, mounts.cgroupsOf(hold.pid), hold.pid)
	}
	if err != nil {
		hold.Close()
		return layout{}, nil, err
	}
	l.Scope = scope
	return l, hold, nil
}

func startScope(scope string, pid int) error {
	return callSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		done := make(chan string, 1)
		_, err := conn.StartTransientUnitContext(ctx, scope, "fail", []systemd.Property{
			systemd.PropDescription("reeve tasks"),
			systemd.PropPids(uint32(pid)),
			{Name: "Delegate", Value: dbus.MakeVariant(true)},
			{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
			{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		}, done)
		if err != nil {
			return err
		}
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("starting %s: %s", scope, result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func holdExistingScope(l layout) (io.Closer, error) {
	hold, err := startHolder()
	if err != nil {
		return nil, err
	}
	if err := newTree(l).AdmitKeeper(hold.pid); err != nil {
		hold.Close()
		return nil, err
	}
	return hold, nil
}

// attachToScope asks systemd, because an ordinary user cannot move a process out of a login session.
func attachToScope(l layout, pid int) error {
	return callSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		return conn.AttachProcessesToUnit(ctx, l.Scope, "/"+l.Name+keeperLeaf, []uint32{uint32(pid)})
	})
}
