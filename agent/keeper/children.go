//go:build linux

package keeper

import (
	"maps"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/reeve/reeve/agent/cgroups"
)

// children reaps the keeper's children, and the orphans that fall to it.
type children struct {
	// forks is held for reading from before a fork until the child is claimed.
	forks sync.RWMutex

	mu      sync.Mutex
	claimed map[int]func(syscall.WaitStatus)
	// open has, for each fork under way, the exits that nobody had claimed.
	// A child may be reaped before its fork has returned.
	open map[*unclaimed]bool
}

type unclaimed struct{ statuses map[int]syscall.WaitStatus }

func watchChildren() *children {
	c := &children{claimed: map[int]func(syscall.WaitStatus){}, open: map[*unclaimed]bool{}}
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGCHLD)
	go func() {
		for range changed {
			for c.reapOne() {
			}
		}
	}()
	return c
}

func (c *children) reapOne() bool {
	var status syscall.WaitStatus
	c.mu.Lock()
	pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
	if pid > 0 && status.Stopped() {
		// Only a child that asked to be traced reports a stop, and it has not ended.
		c.mu.Unlock()
		return true
	}
	onExit := c.claimed[pid]
	delete(c.claimed, pid)
	if pid > 0 && onExit == nil {
		for fork := range c.open {
			fork.statuses[pid] = status
		}
	}
	c.mu.Unlock()
	if onExit != nil {
		onExit(status)
	}
	return pid > 0
}

// start calls fork and, if that succeeds, onStart and later onExit.
func (c *children) start(fork func() (int, error), onStart func(pid int), onExit func(syscall.WaitStatus)) error {
	c.forks.RLock()
	defer c.forks.RUnlock()
	early := &unclaimed{map[int]syscall.WaitStatus{}}
	c.mu.Lock()
	c.open[early] = true
	c.mu.Unlock()

	pid, err := fork()
	if err == nil {
		onStart(pid)
	}

	c.mu.Lock()
	delete(c.open, early)
	status, reaped := early.statuses[pid]
	if err == nil && !reaped {
		c.claimed[pid] = onExit
	}
	c.mu.Unlock()
	if err == nil && reaped {
		onExit(status)
	}
	return err
}

// killStrays kills every descendant that is not under a claimed child.
func (c *children) killStrays() {
	for pause := time.Millisecond; pause < 5*time.Second; pause += pause / 2 {
		c.forks.Lock()
		c.mu.Lock()
		claimed := maps.Clone(c.claimed)
		c.mu.Unlock()
		found, _ := cgroups.KillStrays(func(child int) bool { return claimed[child] != nil })
		c.forks.Unlock()
		if !found {
			return
		}
		time.Sleep(pause)
	}
}
