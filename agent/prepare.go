//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"syscall"
	"time"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/fetcher"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/limits"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/netiso"
)

// holding is what the shell keeps for a unit between the core's effects.
type holding struct {
	// cancel ends the unit's fetch or, later, its checks.
	cancel context.CancelFunc
	// command waits here between Prepare and Start.
	command *keeper.Command
	// size and network are a container's.
	size    *core.Size
	network *netiso.Allocation
	// portUsers is a container's too, and is guarded by Agent.portsMu.
	portUsers portUsers
}

// holding returns a copy, which is empty for an unknown unit.
func (a *Agent) holding(key link.UnitKey) holding {
	a.holdingsMu.Lock()
	defer a.holdingsMu.Unlock()
	return a.holdings[key]
}

func (a *Agent) hold(key link.UnitKey, change func(*holding)) {
	a.holdingsMu.Lock()
	defer a.holdingsMu.Unlock()
	h := a.holdings[key]
	change(&h)
	a.holdings[key] = h
}

// beginWork returns the context of a unit's slow work, which cancelWork ends.
func (a *Agent) beginWork(key link.UnitKey) context.Context {
	ctx, cancel := context.WithCancel(a.ctx)
	a.hold(key, func(h *holding) { h.cancel = cancel })
	return ctx
}

func (a *Agent) cancelWork(key link.UnitKey) {
	if cancel := a.holding(key).cancel; cancel != nil {
		cancel()
		a.hold(key, func(h *holding) { h.cancel = nil })
	}
}

func (a *Agent) beginPrepare(e core.Prepare) {
	ctx := a.beginWork(e.Spec.Key)
	go func() {
		err := a.prepare(ctx, e)
		a.cancelWork(e.Spec.Key)
		done := core.Prepared{Key: e.Spec.Key}
		if err != nil && e.Resume {
			a.log.Warn("cannot take up a running container in full", "framework", e.Spec.App, "id", e.Spec.Name(), "error", err)
		} else if err != nil {
			done.Failure = err.Error()
		}
		if network := a.holding(e.Spec.Key).network; network != nil && !e.Resume {
			done.Network, _ = json.Marshal(network) // plain fields always encode
			done.Address = network.Address.Addr().String()
		}
		a.post(done)
	}()
}

func (a *Agent) prepare(ctx context.Context, e core.Prepare) (err error) {
	spec := e.Spec
	if e.Resume {
		if e.Size != nil {
			a.setUp.run(func() { err = a.applySize(spec, e.Size, a.cgroups.Resize) })
		}
		return err
	}
	var account *keeper.User
	a.setUp.run(func() {
		if err = a.awaitKeeper(ctx); err == nil {
			account, err = a.makePlace(e)
		}
	})
	if err != nil {
		return err
	}
	if uris := spec.Command().GetUris(); len(uris) > 0 && spec.Kind.HasProcess() {
		request := fetcher.Request{URIs: uris, Sandbox: a.directory(spec)}
		if size := a.holding(spec.Root.Key).size; size != nil && a.config.Enforce.Disk {
			request.MaxBytes = int64(size.DiskBytes)
		}
		if account != nil {
			request.Credential = &syscall.Credential{Uid: account.UID, Gid: account.GID, Groups: account.Groups}
		}
		if err := a.fetcher.Fetch(ctx, request); err != nil {
			return err
		}
	}
	// After the fetch, so that no archive is unpacked through a link.
	if err := a.linkVolumes(spec, account); err != nil {
		return err
	}
	if spec.Kind.HasProcess() {
		command, paths := a.command(spec, spec.Command(), account), a.sandboxes.Paths(sandboxOf(spec))
		command.Stdout, command.Stderr = paths.Stdout, paths.Stderr
		a.hold(spec.Key, func(h *holding) { h.command = &command })
	}
	return nil
}

// awaitKeeper keeps a burst from making its containers long before they can
// start, which would slow the first starts, and give the detectors thousands to watch.
func (a *Agent) awaitKeeper(ctx context.Context) error {
	const enoughQueued = 48
	for a.keeper.Queued() > enoughQueued && ctx.Err() == nil {
		time.Sleep(gatheringTime)
	}
	return ctx.Err()
}

// makePlace makes a unit's sandbox and, for a root, its container.
func (a *Agent) makePlace(e core.Prepare) (*keeper.User, error) {
	spec := e.Spec
	account, err := a.userOf(spec)
	// The default executor runs nothing, so only its tasks' users need exist.
	if err != nil && spec.Kind != core.DefaultExecutor {
		return nil, err
	}
	if err := a.takePorts(spec); err != nil {
		return nil, err
	}
	if spec.Kind == core.CustomTask {
		return account, nil
	}
	uid, gid := ownerIDs(account)
	if _, err := a.sandboxes.Create(sandboxOf(spec), uid, gid); err != nil || e.Size == nil {
		return account, err
	}
	if err := a.attachNetwork(spec); err != nil {
		return nil, err
	}
	return account, a.applySize(spec, e.Size, a.cgroups.Create)
}

func (a *Agent) resize(e core.Resize) {
	if err := a.applySize(e.Spec, e.Size, a.cgroups.Resize); err != nil {
		a.log.Warn("cannot change a container's limits", "framework", e.Spec.App, "executor", e.Spec.Name(), "error", err)
	}
	a.post(core.Resized{Container: e.Spec.Key})
}

func (a *Agent) applySize(spec *core.Spec, size *core.Size, setLimits func(link.UnitKey, cgroups.Limits) error) error {
	a.hold(spec.Key, func(h *holding) { h.size = size })
	enforce := a.config.Enforce
	var caps cgroups.Limits
	if enforce.Memory {
		caps.MemoryBytes = size.MemoryBytes
	}
	if enforce.CPU {
		caps.CPUs, caps.MaxCPUs = size.CPUs, size.MaxCPUs
	}
	if enforce.Pids {
		caps.Pids = a.config.MaxPids
	}
	err := setLimits(spec.Key, caps)
	paths := a.sandboxes.Paths(sandboxOf(spec))
	a.watcher.Watch(spec.Key, limits.Allowance{
		MemoryBytes:      caps.MemoryBytes,
		DiskBytes:        size.DiskBytes,
		Sandbox:          paths.Dir,
		Exclude:          []string{paths.Stdout, paths.Stderr},
		Ports:            protoRanges(size.Ports),
		HasTaskSandboxes: spec.Kind == core.DefaultExecutor,
		OwnNetwork:       a.holding(spec.Key).network != nil,
	})
	return err
}

func protoRanges(ranges []resources.Range) []*mesos.Value_Range {
	var messages []*mesos.Value_Range
	for _, r := range ranges {
		messages = append(messages, &mesos.Value_Range{Begin: &r.Begin, End: &r.End})
	}
	return messages
}
