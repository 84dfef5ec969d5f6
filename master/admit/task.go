package admit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// What a task group's executor needs at least, in thousandths.
const (
	minExecutorCPUs = 10
	minExecutorMem  = 32_000
)

// pack checks a task or a group with its executor, and fills in launch.
func (l launcher) pack(launch *fsmpb.Launch, tasks []*mesos.TaskInfo, executor *mesos.ExecutorInfo) error {
	if len(tasks) == 0 {
		return errors.New("The task group has no tasks")
	}
	var all resources.Set
	size := 0
	for _, task := range tasks {
		packed, set, err := l.packTask(task, executor, launch.Group)
		if err != nil && launch.Group {
			return fmt.Errorf("Task '%.255s' is invalid: %w", task.TaskId.GetValue(), err)
		}
		if err != nil {
			return err
		}
		launch.Tasks, all, size = append(launch.Tasks, packed), all.Add(set), size+packed.SizeVT()
	}
	if size > MaxGroupBytes {
		return fmt.Errorf("The task group has %d bytes, which is over the limit of %d", size, MaxGroupBytes)
	}
	if executor == nil {
		return checkContainer(tasks[0].Container, all)
	}
	packed, set, err := l.packExecutor(executor, launch.Group)
	if err == nil {
		err = checkContainer(executor.Container, all.Add(set))
	}
	if err != nil {
		return fmt.Errorf("Executor '%.255s' is invalid: %w", executor.ExecutorId.GetValue(), err)
	}
	launch.Executor = packed
	return nil
}

func (l launcher) packTask(task *mesos.TaskInfo, executor *mesos.ExecutorInfo, member bool) (*fsmpb.PackedUnit, resources.Set, error) {
	inferCheckType(task.HealthCheck)
	if err := l.checkTask(task, executor, member); err != nil {
		return nil, resources.Set{}, err
	}
	packed, set, err := fsm.PackTask(task)
	switch {
	case err != nil:
		err = fmt.Errorf("Task uses invalid resources: %w", err)
	case set.IsEmpty():
		err = errors.New("Task uses no resources")
	default:
		err = cmp.Or(checkSize(packed), checkLimits(task.Limits, set))
	}
	return packed, set, err
}

func checkSize(packed *fsmpb.PackedUnit) error {
	if size := packed.SizeVT(); size > MaxTaskBytes {
		return fmt.Errorf("It has %d bytes, which is over the limit of %d for one task or executor: pass large data by URI", size, MaxTaskBytes)
	}
	return nil
}

func (l launcher) checkTask(task *mesos.TaskInfo, executor *mesos.ExecutorInfo, member bool) error {
	if err := mesos.ValidateID(task.TaskId.GetValue()); err != nil {
		return fmt.Errorf("Task ID is invalid: %w", err)
	}
	switch {
	case !member && (task.Command == nil) == (task.Executor == nil):
		return errors.New("Task should have at least one (but not both) of CommandInfo or ExecutorInfo present")
	case member && task.Executor != nil && !proto.Equal(task.Executor, executor):
		return errors.New("Its 'executor' is not the executor of its task group")
	case member && executor.GetType() == mesos.ExecutorInfo_DEFAULT && task.Command == nil:
		return errors.New("A task of the DEFAULT executor needs a 'command'")
	case task.KillPolicy.GetGracePeriod().GetNanoseconds() < 0:
		return errors.New("Task's 'kill_policy.grace_period' must be non-negative")
	case task.MaxCompletionTime.GetNanoseconds() < 0:
		return errors.New("Task's 'max_completion_time' must be non-negative")
	}
	if executor != nil {
		if len(task.Container.GetNetworkInfos()) > 0 {
			return errors.New("Tasks share their executor's network: set 'network_infos' on the executor's container")
		}
		if err := checkContainer(task.Container, resources.Set{}); err != nil {
			return err
		}
	}
	user := cmp.Or(task.Command.GetUser(), executor.GetCommand().GetUser(), l.framework.GetUser())
	return cmp.Or(l.checkCommand(task.Command, user), l.checkHealthCheck(task.HealthCheck, user), l.checkCheck(task.Check, user))
}

func (l launcher) packExecutor(executor *mesos.ExecutorInfo, forGroup bool) (*fsmpb.PackedUnit, resources.Set, error) {
	if err := l.checkExecutor(executor, forGroup); err != nil {
		return nil, resources.Set{}, err
	}
	packed, set, err := fsm.PackExecutor(executor, l.framework.GetId().GetValue())
	switch {
	case err != nil:
		err = fmt.Errorf("It uses invalid resources: %w", err)
	case forGroup && (set.Scalar("cpus") < minExecutorCPUs || set.Scalar("mem") < minExecutorMem || set.Scalar("disk") == 0):
		err = fmt.Errorf("A task group's executor needs at least 0.01 cpus, 32 MB of mem and some disk, and it has '%s'", set)
	default:
		err = checkSize(packed)
	}
	return packed, set, err
}

func (l launcher) checkExecutor(executor *mesos.ExecutorInfo, forGroup bool) error {
	if err := mesos.ValidateID(executor.ExecutorId.GetValue()); err != nil {
		return err
	}
	isDefault := executor.GetType() == mesos.ExecutorInfo_DEFAULT
	switch named := executor.FrameworkId.GetValue(); {
	case named != "" && named != l.framework.GetId().GetValue():
		return fmt.Errorf("It has the ID of another framework, %s", named)
	case forGroup && executor.GetType() == mesos.ExecutorInfo_UNKNOWN:
		return errors.New("'ExecutorInfo.type' must be set for a task group")
	case !forGroup && isDefault:
		return errors.New("'ExecutorInfo.type' must be 'CUSTOM' in a LAUNCH: use LAUNCH_GROUP for the DEFAULT executor")
	case isDefault && executor.Command != nil:
		return errors.New("'ExecutorInfo.command' must not be set for the DEFAULT executor")
	case !isDefault && executor.Command == nil:
		return errors.New("'ExecutorInfo.command' must be set for a CUSTOM executor")
	case executor.ShutdownGracePeriod.GetNanoseconds() < 0:
		return errors.New("'ExecutorInfo.shutdown_grace_period' must be non-negative")
	}
	return l.checkCommand(executor.Command, l.framework.GetUser())
}

// checkCommand checks a command, if there is one, that runs as inherited unless it names a user.
func (l launcher) checkCommand(command *mesos.CommandInfo, inherited string) error {
	if command == nil {
		return nil
	}
	if user := cmp.Or(command.GetUser(), inherited); !l.caller.MayRunAs(user) {
		return fmt.Errorf("%w: principal '%s' may not run tasks as user '%s'", ErrUnauthorized, l.caller.Name, user)
	}
	hasNUL := func(text string) bool { return strings.IndexByte(text, 0) >= 0 }
	switch {
	case command.Value == nil:
		return errors.New("'CommandInfo.value' must be set: it is the shell command or, without a shell, the program")
	case hasNUL(command.GetValue()) || slices.ContainsFunc(command.Arguments, hasNUL):
		return errors.New("The command contains a NUL byte")
	}
	for _, variable := range command.Environment.GetVariables() {
		switch name := variable.GetName(); {
		case variable.GetType() == mesos.Environment_Variable_SECRET || variable.Secret != nil:
			return fmt.Errorf("Environment variable '%s' is a secret, which reeve does not support: give its 'value'", name)
		case variable.Value == nil:
			return fmt.Errorf("Environment variable '%s' of type 'VALUE' must have a value set", name)
		case name == "" || strings.Contains(name, "=") || hasNUL(name) || hasNUL(variable.GetValue()):
			return fmt.Errorf("Environment variable %q needs a name without '=', and no NUL byte", name)
		}
	}
	return nil
}

func checkLimits(limits map[string]*mesos.Value_Scalar, requested resources.Set) error {
	if len(limits) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		limit, request := limits[name].GetValue(), resources.Float(requested.Scalar(name))
		switch {
		case name != "cpus" && name != "mem":
			return fmt.Errorf("Only cpus and mem may be included in a task's resource limits, not '%s'", name)
		case request == 0:
			return fmt.Errorf("A task with a limit on %s must also request %s", name, name)
		case math.IsNaN(limit) || limit < request:
			return fmt.Errorf("The %s limit, %v, must be at least the request, %v", name, limit, request)
		}
	}
	return nil
}
