//go:build linux

package dev

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// node is one master or agent.
type node struct {
	name, address, log string
	args               []string
	process            *exec.Cmd
	ended              chan struct{}
}

// start sends the node to exits when its process ends.
func (n *node) start(exits chan<- *node, out io.Writer) error {
	log, err := os.OpenFile(n.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	process := command(n.args...)
	process.Stdout, process.Stderr = log, log
	process.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := process.Start(); err != nil {
		return fmt.Errorf("start %s: %w", n.name, err)
	}
	ended := make(chan struct{})
	n.process, n.ended = process, ended
	go func() {
		_ = process.Wait() // ProcessState has the outcome
		close(ended)
		exits <- n
	}()
	fmt.Fprintf(out, "%-9s %s  pid %d\n", n.name, n.address, process.Process.Pid)
	return nil
}

// command runs in a session of its own, where the terminal's Ctrl-C does not reach it.
func command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (n *node) lastWords() string {
	log, err := os.ReadFile(n.log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-5):], "\n")
}

// stopAll uses SIGKILL: the nodes' state is about to be removed, and it also ends a node that was paused.
func stopAll(nodes []*node) {
	for _, n := range nodes {
		if n.process != nil {
			_ = n.process.Process.Kill() // it may have ended already
			<-n.ended
		}
	}
}
