package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

const (
	bridgeNetwork = "bridge"
	// executorResources are what mesos-execute gives a group's executor.
	executorResources = "cpus:0.1;mem:32;disk:32"
)

// The agent is chosen at launch, so a file need not name one.
var waived = []protoreflect.FullName{"mesos.v1.TaskInfo.agent_id", "mesos.v1.AgentID.value"}

// Job is what to run: Count copies of one task, or of one group.
type Job struct {
	options   Options
	framework *mesos.FrameworkInfo
	tasks     []*mesos.TaskInfo
	// executor is a group's, or a task's own.
	executor *mesos.ExecutorInfo
	ports    []port
	// needs has the resources of each task, then of the executor, without those of ports.
	needs []resources.Set
}

// NewJob checks the options, and reads the files that they name.
func NewJob(options Options) (*Job, error) {
	if options.Count < 1 || options.Count > MaxCount {
		return nil, fmt.Errorf("--count must be from 1 to %d", MaxCount)
	}
	j := &Job{options: options}
	for _, step := range []func() error{j.readTasks, j.applyToTasks, j.applyToContainer, j.measure, j.describeFramework} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return j, nil
}

func (j *Job) isGroup() bool { return j.options.TaskGroup != "" }

func (j *Job) readTasks() error {
	o := &j.options
	given := slices.DeleteFunc([]bool{len(o.Args) > 0, o.Command != "", o.Task != "", o.TaskGroup != ""}, func(set bool) bool { return !set })
	switch {
	case len(given) != 1:
		return errors.New("say what to run in exactly one way: -- COMMAND..., --command, --task or --task-group")
	case o.Task == "" && o.TaskGroup == "":
		return j.commandTask()
	case cmp.Or(o.CPUs, o.Mem, o.Disk, o.Resources) != "":
		return errors.New("with --task or --task-group, resources come from the JSON; drop --cpus, --mem, --disk and --resources")
	case o.Task != "":
		task := &mesos.TaskInfo{}
		err := loadJSON("--task", o.Task, func(data []byte) error {
			return decodeTasks(data, task, &mesos.TaskGroupInfo{}, "a task group; give it to --task-group")
		})
		j.tasks, j.executor = []*mesos.TaskInfo{task}, task.Executor
		return err
	}
	j.executor = &mesos.ExecutorInfo{
		Type: mesos.ExecutorInfo_DEFAULT.Enum(), ExecutorId: &mesos.ExecutorID{Value: new("default-executor")},
		Resources: resources.MustParse(executorResources).Proto(resources.Format{}),
	}
	return loadJSON("--task-group", o.TaskGroup, func(data []byte) error {
		group := &mesos.TaskGroupInfo{}
		if err := decodeTasks(data, group, &mesos.TaskInfo{}, "a single task; give it to --task"); err != nil {
			return err
		}
		if j.tasks = group.Tasks; len(j.tasks) == 0 {
			return errors.New(`the group has no "tasks"`)
		}
		return nil
	})
}

// decodeTasks tells a file that was given to the wrong flag from one with a mistake in it.
func decodeTasks(data []byte, wanted, other proto.Message, otherIs string) error {
	err := codec.UnmarshalStrict(data, wanted, waived...)
	if err != nil && codec.UnmarshalStrict(data, other, waived...) == nil && proto.Size(other) > 0 {
		return errors.New("this is " + otherIs)
	}
	return err
}

func (j *Job) commandTask() error {
	o := &j.options
	need, err := o.demand()
	if err != nil {
		return err
	}
	command := &mesos.CommandInfo{Shell: &o.Shell, Value: &o.Command}
	program, _, _ := strings.Cut(strings.TrimSpace(o.Command), " ")
	if len(o.Args) > 0 {
		program = o.Args[0]
		command = &mesos.CommandInfo{Shell: new(false), Value: &program, Arguments: o.Args}
	} else if !o.Shell {
		command.Arguments = []string{o.Command}
	}
	name := cmp.Or(o.Name, path.Base(program))
	j.tasks = []*mesos.TaskInfo{{Name: &name, TaskId: &mesos.TaskID{Value: new(idFor(name))}, Command: command, Resources: need.Proto(resources.Format{Refined: true})}}
	return nil
}

// idFor makes a valid ID of a name, with room for a copy's number.
func idFor(name string) string {
	id := strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || !unicode.IsPrint(r) {
			return '_'
		}
		return r
	}, fmt.Sprintf("%.60s", name))
	if mesos.ValidateID(id) != nil {
		return "task"
	}
	return id
}

// commandOf returns the command that a task's process starts from, which is nil in an invalid task.
func commandOf(task *mesos.TaskInfo) *mesos.CommandInfo {
	return cmp.Or(task.GetCommand(), task.GetExecutor().GetCommand())
}

// setVariables replaces variables of the same names.
func setVariables(command *mesos.CommandInfo, variables ...*mesos.Environment_Variable) {
	if len(variables) == 0 {
		return
	}
	kept := slices.DeleteFunc(command.GetEnvironment().GetVariables(), func(old *mesos.Environment_Variable) bool {
		return slices.ContainsFunc(variables, func(v *mesos.Environment_Variable) bool { return v.GetName() == old.GetName() })
	})
	command.Environment = &mesos.Environment{Variables: append(kept, variables...)}
}

func (j *Job) applyToTasks() error {
	o := &j.options
	variables, err := o.environment()
	if err != nil {
		return err
	}
	ids := map[string]bool{}
	for _, task := range j.tasks {
		id, command := task.GetTaskId().GetValue(), commandOf(task)
		if err := mesos.ValidateID(id); err != nil {
			return fmt.Errorf("task_id: %w", err)
		}
		if ids[id] {
			return fmt.Errorf("two tasks have the task_id %q", id)
		}
		if ids[id] = true; command == nil {
			return fmt.Errorf(`task %q has no "command"`, id)
		}
		setVariables(command, variables...)
		for _, uri := range o.URIs {
			command.Uris = append(command.Uris, &mesos.CommandInfo_URI{Value: &uri})
		}
		if o.User != "" {
			command.User = &o.User
		}
		if o.Timeout > 0 {
			task.MaxCompletionTime = &mesos.DurationInfo{Nanoseconds: new(int64(o.Timeout))}
		}
	}
	return nil
}

// containerOf returns the container that owns the network, and adds it if there is none.
func containerOf(task *mesos.TaskInfo, executor *mesos.ExecutorInfo) *mesos.ContainerInfo {
	home := &task.Container
	if executor != nil {
		home = &executor.Container
	}
	if *home == nil {
		*home = &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum()}
	}
	return *home
}

func (j *Job) applyToContainer() error {
	o := &j.options
	switch o.Network {
	case "", "host":
	case bridgeNetwork:
		if container := containerOf(j.tasks[0], j.executor); len(container.NetworkInfos) == 0 {
			container.NetworkInfos = []*mesos.NetworkInfo{{Name: new(bridgeNetwork)}}
		}
	default:
		return fmt.Errorf("--network is host or bridge, not %q", o.Network)
	}
	networks := cmp.Or(j.executor.GetContainer(), j.tasks[0].GetContainer()).GetNetworkInfos()
	bridged := len(networks) > 0 && networks[0].GetName() == bridgeNetwork
	if o.Network != "" && bridged != (o.Network == bridgeNetwork) {
		return fmt.Errorf("--network %s contradicts the task's network_infos", o.Network)
	}
	for _, typed := range o.Ports {
		parsed, err := parsePort(typed, bridged)
		if err != nil {
			return err
		}
		j.ports = append(j.ports, parsed)
	}
	if o.RLimits == "" {
		return nil
	}
	limits := &mesos.RLimitInfo{}
	for _, task := range j.tasks {
		containerOf(task, task.Executor).RlimitInfo = limits
	}
	return loadJSON("--rlimits", o.RLimits, func(data []byte) error { return codec.UnmarshalStrict(data, limits) })
}

func (j *Job) measure() error {
	for _, task := range j.tasks {
		need, err := resources.FromProto(task.Resources)
		if err == nil && need.IsEmpty() {
			err = errors.New("there are none")
		}
		if err != nil {
			return fmt.Errorf("the resources of task %q: %w", task.GetTaskId().GetValue(), err)
		}
		j.needs = append(j.needs, need)
	}
	need, err := resources.FromProto(j.executor.GetResources())
	if err != nil {
		return fmt.Errorf("the executor's resources: %w", err)
	}
	j.needs = append(j.needs, need)
	return nil
}

// need is what one copy takes, apart from any ports that are left to choose.
func (j *Job) need() resources.Set {
	sum := j.fixedPorts()
	for _, need := range j.needs {
		sum = sum.Add(need)
	}
	return sum
}

func (j *Job) describeFramework() error {
	o := &j.options
	role := cmp.Or(o.Role, "*")
	if err := resources.ValidateRole(role); err != nil {
		return fmt.Errorf("--role: %w", err)
	}
	for reserved := range j.need().Reserved() {
		if !resources.RoleWithin(role, reserved) {
			return fmt.Errorf("the resources are reserved for the role %q; give --role %s", reserved, reserved)
		}
	}
	j.framework = &mesos.FrameworkInfo{
		User: &o.User, Name: new("run " + cmp.Or(o.Name, j.tasks[0].GetName())), Roles: []string{role},
		FailoverTimeout: new(o.FailoverTimeout.Seconds()), Checkpoint: new(true),
	}
	if hostname, err := os.Hostname(); err == nil {
		j.framework.Hostname = &hostname
	}
	names := append([]string{"MULTI_ROLE", "PARTITION_AWARE", "RESERVATION_REFINEMENT", "TASK_KILLING_STATE"}, o.Capabilities...)
	if j.need().Scalar("gpus") > 0 {
		names = append(names, "GPU_RESOURCES")
	}
	for _, name := range names {
		capability := mesos.FrameworkInfo_Capability_Type(mesos.FrameworkInfo_Capability_Type_value[strings.TrimSpace(name)])
		if capability == mesos.FrameworkInfo_Capability_UNKNOWN {
			return fmt.Errorf("--framework-capabilities: %q is not a capability, such as GPU_RESOURCES", name)
		}
		if !j.framework.Has(capability) {
			j.framework.Capabilities = append(j.framework.Capabilities, &mesos.FrameworkInfo_Capability{Type: &capability})
		}
	}
	return nil
}

// SurvivesJSON reports whether the job's text is all UTF-8, which JSON needs and a command line does not.
func (j *Job) SurvivesJSON() bool {
	return !slices.ContainsFunc(j.tasks, func(task *mesos.TaskInfo) bool {
		command := commandOf(task)
		texts := append([]string{command.GetValue()}, command.GetArguments()...)
		for _, v := range command.GetEnvironment().GetVariables() {
			texts = append(texts, v.GetName(), v.GetValue())
		}
		return !utf8.ValidString(strings.Join(texts, " "))
	})
}
