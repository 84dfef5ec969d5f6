//go:build linux

package agent

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/reeve/reeve/agent/checks"
	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/api/mesos"
)

const killRetry = 5 * time.Second

func (a *Agent) start(spec *core.Spec) {
	var command *keeper.Command
	a.hold(spec.Key, func(h *holding) { command, h.command = h.command, nil })
	a.keeper.Start(spec.Key, *command)
}

func fromKeeper(event keeper.Event) core.Event {
	if event.Exit == nil {
		return core.Started{Key: event.Key, Pid: event.Pid}
	}
	exited := core.Exited{Key: event.Key, Pid: event.Pid, WaitStatus: int32(event.Exit.Status), StartFailure: event.Exit.StartError}
	if event.Exit.Lost {
		exited.WaitStatus = core.LostStatus
	}
	return exited
}

func (a *Agent) terminate(spec *core.Spec) {
	if err := a.cgroups.Signal(leafOf(spec), syscall.SIGTERM); err != nil {
		a.log.Warn("cannot send SIGTERM", "framework", spec.App, "id", spec.Name(), "error", err)
	}
	a.post(core.Terminated{Key: spec.Key})
}

// sweep answers only once the processes are gone and their output is in its files, however long that takes.
func (a *Agent) sweep(e core.Sweep) {
	spec := e.Spec
	done := core.Swept{Key: spec.Key}
	if spec.Kind != core.CustomTask {
		if e.MainAlive {
			a.keeper.Kill(spec.Key)
		}
		for err := a.cgroups.Kill(a.ctx, leafOf(spec)); err != nil; err = a.cgroups.Kill(a.ctx, leafOf(spec)) {
			if !a.pause(killRetry) {
				return
			}
			a.log.Warn("cannot kill a container; trying again", "framework", spec.App, "id", spec.Name(), "error", err)
		}
		totals := a.cgroups.Totals(leafOf(spec))
		done.PeakMemoryBytes, done.CPUNanos = totals.PeakMemoryBytes, totals.CPUNanos
	}
	answer := func() {
		if spec.Kind != core.CustomTask {
			a.sandboxes.Release(sandboxOf(spec))
		}
		done.Limitation = (*core.Limitation)(a.watcher.Check(spec.Root.Key))
		a.post(done)
	}
	finished := a.keeper.FinishOutput(spec.Key)
	if finished == nil {
		answer()
		return
	}
	// Waiting in the pool would let a stuck keeper hold up other kills.
	go func() {
		select {
		case <-finished:
			a.tearDown.run(answer)
		case <-a.ctx.Done():
		}
	}()
}

func (a *Agent) release(e core.Release) {
	spec := e.Spec
	a.unlinkVolumes(spec)
	err := a.giveUpPorts(spec)
	if spec.Kind.IsRoot() {
		a.watcher.Forget(spec.Key)
		err = a.cgroups.Destroy(a.ctx, spec.Key)
		if network := a.holding(spec.Key).network; network != nil {
			err = errors.Join(err, a.bridge.Release(*network))
		}
	} else if spec.Kind == core.GroupTask {
		err = errors.Join(err, a.cgroups.DestroyLeaf(a.ctx, leafOf(spec)))
	}
	if spec.Kind.HasProcess() {
		a.keeper.Forget(spec.Key)
	}
	if spec.Kind != core.CustomTask && !e.HasOutput {
		a.sandboxes.Saved(spec.Key)
	}
	if err == nil {
		a.holdingsMu.Lock()
		delete(a.holdings, spec.Key)
		a.holdingsMu.Unlock()
	} else if a.ctx.Err() == nil {
		a.log.Warn("cannot remove an ended container; will try again", "framework", spec.App, "id", spec.Name(), "error", err)
	}
	a.post(core.Released{Key: spec.Key, Failed: err != nil})
}

func (a *Agent) watchChecks(spec *core.Spec) {
	ctx := a.beginWork(spec.Key)
	target := checks.Target{RunCommand: func(ctx context.Context, info *mesos.CommandInfo) (syscall.WaitStatus, error) {
		account, err := a.userOf(spec)
		if err != nil {
			return 0, err
		}
		return a.keeper.Run(ctx, a.command(spec, info, account))
	}}
	if network := a.holding(spec.Root.Key).network; network != nil {
		target.Namespace = network.Namespace
	}
	if check := spec.Task().GetHealthCheck(); check != nil {
		go target.WatchHealth(ctx, check, func(result checks.Result) { a.post(core.Probed{Key: spec.Key, Health: true, Result: result}) })
	}
	if check := spec.Task().GetCheck(); check != nil {
		go target.WatchCheck(ctx, check, func(result checks.Result) { a.post(core.Probed{Key: spec.Key, Result: result}) })
	}
}
