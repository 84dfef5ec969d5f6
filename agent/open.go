//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"time"

	"github.com/google/uuid"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/fetcher"
	"github.com/reeve/reeve/agent/journal"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/limits"
	"github.com/reeve/reeve/agent/logupload"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/netiso"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// Open takes over a work dir and the tasks that it has. Run must follow.
// If Open fails over the flags or the journal, it has killed nothing.
func Open(config Config) (*Agent, error) {
	if config.AdvertiseIP.IsUnspecified() {
		return nil, fmt.Errorf("others cannot reach an agent at %s: give the address that they should use as --advertise-ip", config.AdvertiseIP)
	}
	if err := os.MkdirAll(config.WorkDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the work dir: %w; choose another with --work-dir", err)
	}
	var err error
	if config.WorkDir, err = resolve(config.WorkDir); err != nil {
		return nil, err
	}
	threads := 4 * runtime.GOMAXPROCS(0)
	a := &Agent{
		config:   config,
		log:      config.Log,
		inbox:    newMailbox[core.Event](),
		writes:   make(chan core.Write, 1),
		setUp:    make(pool, threads),
		tearDown: make(pool, 2*threads),
		holdings: map[link.UnitKey]holding{},
	}
	if a.lock, err = lockWorkDir(config.WorkDir); err != nil {
		return nil, err
	}
	a.ctx, a.fail = context.WithCancelCause(context.Background())
	if err := a.open(); err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

func (a *Agent) open() error {
	config := a.config
	coreConfig, declared, err := a.describe()
	if err != nil {
		return err
	}
	if a.clock, err = newClock(); err != nil {
		return err
	}
	if a.bridge, err = netiso.New(netiso.Config{Owner: config.WorkDir, Subnet: config.BridgeSubnet}); err != nil {
		return err
	}
	fresh, err := a.openJournal()
	if err != nil {
		return err
	}
	if fresh {
		// Nobody can account for what an earlier identity left, so it goes before anything is offered.
		if coreConfig.Retires, err = retireIdentity(config.WorkDir, a.log); err != nil {
			return err
		}
	}
	if a.cgroups, err = cgroups.Open(cgroups.Config{WorkDir: config.WorkDir, Root: config.CgroupRoot}); err != nil {
		return err
	}
	coreConfig.Warnings = a.cgroups.Warnings()
	for _, warning := range coreConfig.Warnings {
		a.log.Warn(warning)
	}
	if err := a.recoverCore(coreConfig); err != nil {
		return err
	}
	if fresh {
		a.firstWrite = a.recordIdentity
	} else {
		a.recordIdentity()
	}
	if err := a.openHelpers(declared); err != nil {
		return err
	}
	if err := a.takeUpContainers(); err != nil {
		return err
	}
	a.log.Info("started", "id", a.core.AgentID(), "address", coreConfig.Address, "resources", declared.String(), "work_dir", config.WorkDir)
	return nil
}

// describe checks the flags that say what the agent is.
func (a *Agent) describe() (core.Config, resources.Set, error) {
	config := a.config
	declared, err := hostResources(config.Resources, config.WorkDir)
	if err != nil {
		return core.Config{}, declared, err
	}
	attributes, err := resources.ParseAttributes(config.Attributes)
	if err != nil {
		return core.Config{}, declared, fmt.Errorf("--attributes: %w", err)
	}
	if config.DefaultUser != "" && os.Geteuid() == 0 {
		if _, err := user.Lookup(config.DefaultUser); err != nil {
			return core.Config{}, declared, fmt.Errorf("--default-user: %w; name a user that is in /etc/passwd", err)
		}
	}
	bootID, err := os.ReadFile(bootIDFile)
	port := config.Listening.Port()
	return core.Config{
		Info: &mesos.AgentInfo{
			Hostname:   &config.Hostname,
			Port:       new(int32(port)),
			Resources:  declared.Proto(resources.Format{Refined: true}),
			Attributes: attributes,
		},
		Address:               netip.AddrPortFrom(config.AdvertiseIP, port).String(),
		IP:                    config.AdvertiseIP.String(),
		WorkDir:               config.WorkDir,
		Version:               version.Reeve,
		NewID:                 uuid.NewString(),
		BootID:                string(bytes.TrimSpace(bootID)),
		FenceAfter:            config.FenceAfter,
		RegistrationTimeout:   config.RegistrationTimeout,
		ReregistrationTimeout: config.ReregistrationTimeout,
		ShutdownGrace:         config.ShutdownGrace,
	}, declared, err
}

// openJournal reports whether the journal has no identity yet.
func (a *Agent) openJournal() (fresh bool, err error) {
	if a.journal, err = journal.Open(journalPath(a.config.WorkDir)); err != nil {
		return false, a.explainJournal(err)
	}
	fresh = true
	err = a.journal.Scan("", func(string, []byte) bool { fresh = false; return false })
	return fresh, a.explainJournal(err)
}

func (a *Agent) explainJournal(err error) error {
	path := journalPath(a.config.WorkDir)
	switch {
	case errors.Is(err, journal.ErrNewer):
		return fmt.Errorf("%s: %w. No task was touched. Run the newer reeve again", path, err)
	case errors.Is(err, journal.ErrDamaged):
		return fmt.Errorf("%s: %w. No task was touched, and any that were running still are. "+
			"Run 'reeve agent --work-dir %s --cleanup' to stop them and drop the journal, then start the agent again; "+
			"persistent volumes and sandboxes are kept", path, err, a.config.WorkDir)
	}
	return err
}

func (a *Agent) recoverCore(config core.Config) (err error) {
	var unreadable error
	records := func(visit func(string, []byte) bool) { unreadable = a.journal.Scan("", visit) }
	if a.core, err = core.Recover(config, a.clock.now(), records); err != nil {
		err = fmt.Errorf("%w: %w", journal.ErrDamaged, err)
	}
	return a.explainJournal(cmp.Or(unreadable, err))
}

func (a *Agent) openHelpers(declared resources.Set) (err error) {
	config := a.config
	if a.sandboxes, err = sandbox.Open(config.WorkDir, a.core.AgentID()); err != nil {
		return err
	}
	config.Fetcher.CacheDir = filepath.Join(config.WorkDir, "fetch-cache")
	if a.fetcher, err = fetcher.New(config.Fetcher); err != nil {
		return err
	}
	a.watcher = limits.New(limits.Config{
		Tree:       a.cgroups,
		Disk:       config.Enforce.Disk,
		Ports:      config.Enforce.Ports,
		AgentPorts: protoRanges(declared.Ranges("ports")),
		Log:        a.log.Named("limits"),
		Notify: func(key link.UnitKey, limitation limits.Limitation) {
			a.post(core.Limited{Container: key, Limitation: core.Limitation(limitation)})
		},
	})
	a.masters = &masters{
		ctx:        a.ctx,
		network:    config.Network,
		configured: config.Masters,
		post:       a.post,
		log:        a.log,
		dialling:   map[string]context.CancelFunc{},
		open:       map[string]*connection{},
	}
	config.Uploads.NothingRan = a.cgroups.Stillness()
	a.uploader = logupload.New(config.Uploads, a.sandboxes, uploadSource{a}, config.Network.Client(transport.Master), a.log.Named("logs"))
	return nil
}

// takeUpContainers compares the journal with the keeper and the kernel. What the journal lacks is removed.
func (a *Agent) takeUpContainers() error {
	client, known, err := keeper.Connect(keeper.Config{
		WorkDir: a.config.WorkDir,
		Tree:    a.cgroups,
		Log:     a.log.Named("keeper"),
		Notify:  func(event keeper.Event) { a.post(fromKeeper(event)) },
	})
	if err != nil {
		return err
	}
	a.keeper = client
	kept := map[link.UnitKey]bool{}
	for _, event := range known {
		kept[event.Key] = true
		a.core.Handle(a.clock.now(), fromKeeper(event))
	}

	held := map[link.UnitKey]bool{}
	for _, unit := range a.core.Held() {
		held[unit.Key] = true
		if !unit.Ended && unit.Kind != core.CustomTask {
			a.sandboxes.Adopt(sandboxOf(unit.Spec))
		}
		if unit.Running && !kept[unit.Key] {
			go a.watchUnkept(unit.Spec)
		}
	}
	if err := a.restoreNetworks(a.core.Held()); err != nil {
		return a.explainJournal(fmt.Errorf("%w: %w", journal.ErrDamaged, err))
	}

	for key := range kept {
		if !held[key] {
			a.keeper.Forget(key)
		}
	}
	containers, err := a.cgroups.List()
	for _, key := range containers {
		if !held[key] {
			go a.removeOrphan(key)
		}
	}
	return err
}

// watchUnkept learns of the end of a process of which the keeper has lost all record.
func (a *Agent) watchUnkept(spec *core.Spec) {
	for a.cgroups.WaitEmpty(a.ctx, leafOf(spec)) != nil {
		if !a.pause(killRetry) {
			return
		}
	}
	a.post(core.Exited{Key: spec.Key, WaitStatus: core.LostStatus})
}

func (a *Agent) removeOrphan(key link.UnitKey) {
	a.log.Warn("removing a container that is not in the journal", "container", key.String())
	for err := a.cgroups.Destroy(a.ctx, key); err != nil && a.pause(time.Minute); err = a.cgroups.Destroy(a.ctx, key) {
		a.log.Warn("cannot remove a container; trying again", "container", key.String(), "error", err)
	}
}
