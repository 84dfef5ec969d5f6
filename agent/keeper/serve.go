//go:build linux

package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/heap"
)

// serve is the keeper process. It reaches its files only through its current
// directory, so it cannot touch those of a work dir that was wiped and made anew.
func serve(dir, treeDescription string) error {
	closeInherited()
	terminated := shieldFromSignals()
	nameProcess("reeve-keeper")
	inherited := os.NewFile(inheritedFD, socketName)
	listener, err := net.FileListener(inherited)
	if err != nil {
		return err
	}
	inherited.Close()
	socket, err := listener.Accept()
	if err != nil {
		return err
	}
	s, err := prepare(treeDescription)
	if err != nil {
		refusal := fmt.Sprintf("the keeper in %s cannot start: %v", dir, err)
		return errors.Join(err, newConn(socket).sendNow(&keeperpb.Hello{Version: protocolVersion, Refusal: refusal}))
	}
	s.greet(newConn(socket))
	go s.accept(listener)
	go heap.Tend(context.Background())

	// The agent reads an ended task's OOM counter before it forgets the task.
	// Where that would go with the keeper, the keeper stays as long as its work dir.
	lingers := s.tree.IsTransient()
	var recheck <-chan time.Time
	for {
		select {
		case <-s.idle:
		case <-recheck:
		case <-terminated:
			lingers = false
		}
		s.mu.Lock()
		if s.isIdle() {
			if _, err := os.Stat(socketName); err != nil || !lingers || len(s.records.latest) == 0 {
				return nil // with the lock held, so that no agent is greeted
			}
			recheck = time.After(time.Second)
		}
		s.mu.Unlock()
	}
}

func prepare(treeDescription string) (*server, error) {
	tree, err := cgroups.Attach(treeDescription)
	if err != nil {
		return nil, err
	}
	// This waits for a keeper that has closed its socket but not yet exited.
	lock, err := unix.Open(".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err := errors.Join(err, unix.Flock(lock, unix.LOCK_EX), tree.HoldKeeperLeaf(), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return nil, err
	}
	records, err := openRecords(".", strings.TrimSpace(string(boot)))
	if err != nil {
		return nil, err
	}
	// Tasks would inherit an agent's protection from the OOM killer, and hang at their limits.
	if score, _ := os.ReadFile("/proc/self/oom_score_adj"); strings.HasPrefix(string(score), "-") {
		if err := os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0); err != nil {
			return nil, err
		}
	}
	go growDescriptorTable()
	mover, err := newMover()
	if err != nil {
		return nil, err
	}
	// A thread keeps its processor while it forks.
	forkers := min(max(runtime.NumCPU(), 2), 8)
	runtime.GOMAXPROCS(forkers + 1)
	return newServer(tree, records, mover, forkers), nil
}

func (s *server) accept(listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors or memory
			continue
		}
		s.greet(newConn(socket))
	}
}

// closeInherited closes what the agent's own parent left open, which tasks would get too.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > inheritedFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// shieldFromSignals catches signals instead of ignoring them, because only a
// caught signal returns to its default in a child. It reports SIGTERM.
func shieldFromSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	return terminated
}

// nameProcess replaces "exe" in the output of ps and top.
func nameProcess(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }
