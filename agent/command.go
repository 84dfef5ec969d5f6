//go:build linux

package agent

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/duration"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/netiso"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func leafOf(spec *core.Spec) cgroups.Leaf {
	return cgroups.Leaf{Container: spec.Root.Key, Task: spec.Key}
}

// sandboxOf names the executor's sandbox for a custom executor's task, which has none of its own.
func sandboxOf(spec *core.Spec) sandbox.Spec {
	s := sandbox.Spec{App: spec.App, Executor: spec.Root.Name(), Container: spec.Root.Key}
	if spec.Kind == core.GroupTask {
		s.Member, s.MemberKey = spec.Name(), spec.Key
	}
	return s
}

func (a *Agent) directory(spec *core.Spec) string { return a.sandboxes.Paths(sandboxOf(spec)).Dir }

// command says how to run info, the unit's own command or a check's, in the unit's place.
func (a *Agent) command(spec *core.Spec, info *mesos.CommandInfo, account *keeper.User) keeper.Command {
	network := a.holding(spec.Root.Key).network
	command := keeper.Command{
		Leaf:    leafOf(spec),
		Path:    "/bin/sh",
		Args:    []string{"sh", "-c", info.GetValue()},
		Env:     a.environment(spec, info, network),
		Dir:     a.directory(spec),
		User:    account,
		RLimits: spec.Root.ContainerInfo().GetRlimitInfo().GetRlimits(),
	}
	if own := spec.ContainerInfo().GetRlimitInfo(); own != nil {
		command.RLimits = own.Rlimits
	}
	if network != nil {
		command.NetNS = network.Namespace
	}
	if !info.GetShell() {
		command.Path, command.Args = info.GetValue(), info.GetArguments()
		if len(command.Args) == 0 {
			command.Args = []string{command.Path}
		}
		if local := filepath.Join(command.Dir, command.Path); !strings.Contains(command.Path, "/") && isProgram(local) {
			command.Path = local
		}
	}
	return command
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// environment takes nothing from the agent's own.
func (a *Agent) environment(spec *core.Spec, info *mesos.CommandInfo, network *netiso.Allocation) []string {
	dir := a.directory(spec)
	values := map[string]string{"PATH": defaultPath, "MESOS_SANDBOX": dir}
	if spec.Task() != nil {
		values["MESOS_ALLOCATION_ROLE"] = spec.Unit.GetRole()
	}
	containerIP, agentIP := a.config.AdvertiseIP, a.config.Listening.Addr()
	if network != nil {
		containerIP, agentIP = network.Address.Addr(), network.Gateway()
	} else if agentIP.IsUnspecified() {
		agentIP = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if spec.Kind == core.GroupTask {
		values["MESOS_CONTAINER_IP"] = containerIP.String()
	} else {
		endpoint := netip.AddrPortFrom(agentIP, a.config.Listening.Port()).String()
		grace := a.config.ShutdownGrace
		if period := spec.Unit.GetExecutor().GetShutdownGracePeriod(); period != nil {
			grace = period.Duration()
		}
		maps.Copy(values, map[string]string{
			"MESOS_FRAMEWORK_ID":                   spec.App,
			"MESOS_EXECUTOR_ID":                    spec.Name(),
			"MESOS_DIRECTORY":                      dir,
			"MESOS_SLAVE_ID":                       spec.AgentID,
			"MESOS_SLAVE_PID":                      "slave(1)@" + endpoint,
			"MESOS_AGENT_ENDPOINT":                 endpoint,
			"MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD": duration.FormatMesos(grace),
			// Every task counts as checkpointed, so every executor should wait for its agent to return.
			"MESOS_CHECKPOINT":               "1",
			"MESOS_RECOVERY_TIMEOUT":         "15mins",
			"MESOS_SUBSCRIPTION_BACKOFF_MAX": "2secs",
		})
	}
	for _, command := range []*mesos.CommandInfo{spec.Command(), info} {
		for _, variable := range command.GetEnvironment().GetVariables() {
			values[variable.GetName()] = variable.GetValue()
		}
	}
	env := make([]string, 0, len(values))
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}
