//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
)

// Dir is the keeper's directory within the work dir.
const Dir = "keeper"

const (
	socketName   = "socket"
	logName      = "log"
	helloTimeout = time.Minute
	// A keeper that is on its way out may accept a connection and drop it.
	dialAttempts = 3
)

// dial reaches the keeper of a work dir, and starts one if there is none.
func dial(workDir string, tree *cgroups.Tree) (*conn, *keeperpb.Hello, error) {
	dir, err := filepath.Abs(filepath.Join(workDir, Dir))
	if err != nil {
		return nil, nil, err
	}
	// The work dir is not made again if it has been deleted.
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, nil, err
	}
	for attempt := 1; ; attempt++ {
		socket, err := connectOrSpawn(dir, tree)
		if err != nil {
			return nil, nil, fmt.Errorf("starting the keeper in %s: %w", dir, err)
		}
		c, hello := newConn(socket), &keeperpb.Hello{}
		err = errors.Join(socket.SetReadDeadline(time.Now().Add(helloTimeout)), c.receive(hello), socket.SetReadDeadline(time.Time{}))
		if err != nil {
			c.close()
			if attempt < dialAttempts && !errors.Is(err, os.ErrDeadlineExceeded) {
				continue
			}
			return nil, nil, fmt.Errorf("the keeper does not answer (%w): see %s", err, filepath.Join(dir, logName))
		}
		if err = checkHello(hello); err == nil {
			err = tree.AdmitKeeper(int(hello.Pid))
		}
		if err != nil {
			c.close()
			return nil, nil, err
		}
		return c, hello, nil
	}
}

func checkHello(hello *keeperpb.Hello) error {
	if hello.Version != protocolVersion {
		return fmt.Errorf("the keeper (process %d) speaks protocol %d and this agent %d: run the reeve that started it until its tasks have ended", hello.Pid, hello.Version, protocolVersion)
	}
	if hello.Refusal != "" {
		return errors.New(hello.Refusal)
	}
	return nil
}

func connectOrSpawn(dir string, tree *cgroups.Tree) (*net.UnixConn, error) {
	handle, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	// A socket's path may have only 107 bytes, and a work dir's may be longer.
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketName)}
	socket, err := net.DialUnix("unix", nil, address)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
		return socket, err
	}

	// The socket is made and connected here, so that there is no waiting for the keeper to listen.
	if err := os.Remove(address.Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	if socket, err = net.DialUnix("unix", nil, address); err != nil {
		return nil, err
	}
	if err := spawnKeeper(dir, tree, listener); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

func spawnKeeper(dir string, tree *cgroups.Tree, listener *net.UnixListener) error {
	listening, err := listener.File()
	if err != nil {
		return err
	}
	defer listening.Close()
	log, err := os.OpenFile(filepath.Join(dir, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: executable, Args: selfArgs(roleServe, dir, tree.Describe()), Env: []string{}, Dir: dir,
		Stderr: log, ExtraFiles: []*os.File{listening}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // its death shows on the connection
	return nil
}
