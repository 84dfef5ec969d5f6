//go:build linux

// Package dev runs a whole cluster on loopback, and leaves nothing of it behind.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/client"
)

// DefaultPort is where clients look for a master unless they are told otherwise.
const DefaultPort = 5050

const (
	maxAgents = 20
	startTime = time.Minute
	// restartDelay is long enough to watch the cluster do without a node.
	restartDelay = 5 * time.Second
	// The agents share Mesos's default range of ports for tasks.
	firstTaskPort, taskPorts = 31000, 1001
)

// Config describes the cluster.
type Config struct {
	// Binary is reeve's.
	Binary string
	// WorkDir defaults to a directory, under the temporary one, that is named after the user and Port.
	WorkDir string
	// Port is the first master's. Masters take every second port from it, and agents those between.
	Port            int
	Masters, Agents int
	HardStopGrace   time.Duration
	Out             io.Writer
	// RemoveAll removes a tree in which tasks may have left mounts and read-only directories.
	RemoveAll func(path string) error
}

// Run starts the cluster and keeps it running. When ctx ends it stops the nodes and their tasks, and removes their files.
func Run(ctx context.Context, config Config) (err error) {
	if err := config.validate(); err != nil {
		return err
	}
	if config.WorkDir == "" {
		config.WorkDir = filepath.Join(os.TempDir(), fmt.Sprintf("reeve-dev-%d-%d", os.Geteuid(), config.Port))
	}
	dir, err := claimWorkDir(config)
	if err != nil {
		return err
	}
	nodes := config.nodes(dir.path)
	defer func() {
		stopAll(nodes)
		err = errors.Join(err, dir.remove())
	}()

	for _, n := range nodes {
		listener, err := net.Listen("tcp", n.address)
		if err != nil {
			return fmt.Errorf("%s cannot listen: %w; move the cluster with --port", n.name, err)
		}
		listener.Close()
	}
	exits := make(chan *node, len(nodes))
	for _, n := range nodes {
		if err := n.start(exits, config.Out); err != nil {
			return err
		}
	}
	if err := config.awaitReady(ctx, exits); err != nil || ctx.Err() != nil {
		return err
	}
	config.printUsage(dir.path)
	return config.supervise(ctx, exits)
}

func (c Config) validate() error {
	switch {
	case c.Masters != 1 && c.Masters != 3 && c.Masters != 5:
		return fmt.Errorf("--masters is %d; use 1, 3 or 5", c.Masters)
	case c.Agents < 1 || c.Agents > maxAgents:
		return fmt.Errorf("--agents is %d; use 1 to %d", c.Agents, maxAgents)
	case c.Port < 1 || c.Port > 65535-2*max(c.Masters, c.Agents):
		return fmt.Errorf("--port is %d; use 1 to %d", c.Port, 65535-2*max(c.Masters, c.Agents))
	}
	return nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func (c Config) masters() []string {
	var addresses []string
	for i := range c.Masters {
		addresses = append(addresses, loopback(c.Port+2*i))
	}
	return addresses
}

func (c Config) nodes(dir string) []*node {
	var nodes []*node
	add := func(role string, index, port int, flags ...string) {
		name := fmt.Sprintf("%s-%d", role, index+1)
		workDir := filepath.Join(dir, name)
		args := []string{c.Binary, role, "--ip=127.0.0.1", "--port=" + strconv.Itoa(port), "--work-dir=" + workDir}
		nodes = append(nodes, &node{name: name, address: loopback(port), log: workDir + ".log", args: append(args, flags...)})
	}
	masters := strings.Join(c.masters(), ",")
	for i := range c.Masters {
		add("master", i, c.Port+2*i, "--peers="+masters, "--hard-stop-grace="+c.HardStopGrace.String())
	}
	for i := range c.Agents {
		first, next := firstTaskPort+taskPorts*i/c.Agents, firstTaskPort+taskPorts*(i+1)/c.Agents
		add("agent", i, c.Port+2*i+1, "--master="+masters, "--hostname=localhost", fmt.Sprintf("--resources=ports:[%d-%d]", first, next-1))
	}
	return nodes
}

// awaitReady returns once every agent has registered, or ctx has ended.
func (c Config) awaitReady(ctx context.Context, exits <-chan *node) error {
	masters, err := client.New(client.Config{Masters: c.masters()})
	if err != nil {
		return err
	}
	type summary struct {
		Agents int `json:"activated_slaves"`
	}
	for deadline := time.Now().Add(startTime); time.Now().Before(deadline); {
		var state summary
		if state, err = client.JSON[summary](ctx, masters, client.Request{Path: "/master/state"}); err == nil {
			if state.Agents >= c.Agents {
				return nil
			}
			err = fmt.Errorf("%d of %d agents registered", state.Agents, c.Agents)
		}
		select {
		case <-ctx.Done():
			return nil
		case n := <-exits:
			return fmt.Errorf("%s did not start (%s):\n%s", n.name, n.process.ProcessState, n.lastWords())
		case <-time.After(50 * time.Millisecond):
		}
	}
	return fmt.Errorf("the cluster was not ready within %s: %w", startTime, err)
}

func (c Config) printUsage(dir string) {
	fmt.Fprintf(c.Out, "\nReady. The nodes' logs and sandboxes are in %s. In another terminal, try:\n\n", dir)
	fmt.Fprintf(c.Out, "  export REEVE_MASTER=%s\n", strings.Join(c.masters(), ","))
	fmt.Fprintf(c.Out, "  %s run -- echo hello\n  %[1]s status\n  curl http://%s/master/state\n\n", os.Args[0], loopback(c.Port))
	fmt.Fprintf(c.Out, "The web UI is at http://%s/. A node that you kill is restarted after %s.\n", loopback(c.Port), restartDelay)
	fmt.Fprintln(c.Out, "Ctrl-C stops the cluster and its tasks, and removes its files.")
}

func (c Config) supervise(ctx context.Context, exits chan *node) error {
	due := make(chan *node, cap(exits))
	for {
		select {
		case <-ctx.Done():
			fmt.Fprintln(c.Out, "Stopping the cluster and its tasks.")
			return nil
		case n := <-exits:
			fmt.Fprintf(c.Out, "%s ended (%s); restarting it in %s\n", n.name, n.process.ProcessState, restartDelay)
			time.AfterFunc(restartDelay, func() { due <- n })
		case n := <-due:
			if err := n.start(exits, c.Out); err != nil {
				return err
			}
		}
	}
}
