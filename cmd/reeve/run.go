package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reeve/reeve/api/cli/exit"
	"github.com/reeve/reeve/api/cli/run"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
)

func init() {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command on the cluster as if it ran here",
		Long: `Run a command on the cluster as if it ran here.

The arguments arrive unchanged, the task's stdout and stderr become reeve's, and
reeve exits with the task's code. Ctrl-C stops the task and all that it started.`,
		Example: `  reeve run -- uname -a
  reeve run --cpus 2 --mem 4G --timeout 1h --uri https://example.org/job.tgz -- ./job
  reeve run --count 100 -- sh -c 'echo shard $REEVE_TASK_INDEX'
  reeve run --task-group pod.json`,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	cluster, options := addClientFlags(flags), addRunFlags(flags)
	legacy := addMesosExecuteFlags(flags, options)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options.Args = args
		job, err := run.NewJob(*options)
		if err != nil {
			return &exit.Error{Code: run.CodeFailure, Err: err}
		}
		connection, err := legacy.connect(cluster, job)
		if err != nil {
			return &exit.Error{Code: run.CodeFailure, Err: err}
		}
		return run.Run(connection, job, os.Stdin, cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	root.AddCommand(cmd)
}

func addRunFlags(flags *pflag.FlagSet) *run.Options {
	o := new(run.Options)
	flags.StringVar(&o.Command, "command", "", "shell `line` to run, instead of arguments")
	flags.StringVar(&o.Task, "task", "", "TaskInfo to run, as `JSON` or a file")
	flags.StringVar(&o.TaskGroup, "task-group", "", "TaskGroupInfo to run, as `JSON` or a file")
	flags.StringVar(&o.Name, "name", "", "the task's `name` and ID (default: the program's)")
	flags.IntVar(&o.Count, "count", 1, "run `N` copies, each with its REEVE_TASK_INDEX")
	flags.StringVar(&o.CPUs, "cpus", "", "`share` of cpus (default 0.1)")
	flags.StringVar(&o.Mem, "mem", "", "memory limit: a `size` in MB, or such as 2G (default 128)")
	flags.StringVar(&o.Disk, "disk", "", "disk limit: a `size` in MB, or such as 2G (default: none)")
	flags.StringVar(&o.Resources, "resources", "", "`resources` in place of the defaults, as in 'cpus:1;mem:512;gpus:1'")
	flags.StringArrayVar(&o.Env, "env", nil, "`NAME=VALUE`, a NAME to pass on, or a JSON object; repeatable")
	flags.StringArrayVar(&o.URIs, "uri", nil, "`URL`, or path on the agent, to fetch and unpack into the sandbox; repeatable")
	flags.StringVar(&o.User, "user", "", "`user` to run as (default: the agent's choice)")
	flags.StringVar(&o.Role, "role", "*", "`role` whose share and reservations to use")
	flags.StringVar(&o.Network, "network", "", "`network`: host, or bridge for one of its own (default host)")
	flags.StringSliceVar(&o.Ports, "port", nil, "`port` to listen on (0 for any), or HOST:CONTAINER[/udp] on a bridge; repeatable")
	durationVar(flags, &o.Timeout, "timeout", 0, "kill each task after it has run this long, and exit with 124")
	durationVar(flags, &o.FailoverTimeout, "failover-timeout", 5*time.Second, "how long the tasks outlive this process if it is killed")
	flags.BoolVarP(&o.Verbose, "verbose", "v", false, "print every status update")
	flags.BoolVar(&o.Tag, "tag", false, "start each line of output with its task's ID")
	flags.BoolVar(&o.NoOutput, "no-output", false, "leave the tasks' output to reeve logs")
	return o
}

// mesosExecuteFlags are the flags that only users of mesos-execute look for.
type mesosExecuteFlags struct {
	contentType, containerizer, dockerImage, appcImage string
}

func addMesosExecuteFlags(flags *pflag.FlagSet, o *run.Options) *mesosExecuteFlags {
	f, hidden := new(mesosExecuteFlags), pflag.NewFlagSet("", pflag.ContinueOnError)
	hidden.StringVar(&f.contentType, "content-type", "protobuf", "json or protobuf")
	hidden.StringVar(&f.containerizer, "containerizer", "mesos", "only mesos")
	hidden.StringVar(&f.dockerImage, "docker-image", "", "refused")
	hidden.StringVar(&f.appcImage, "appc-image", "", "refused")
	hidden.BoolVar(&o.Shell, "shell", true, "whether --command is for a shell")
	hidden.StringVar(&o.Network, "networks", "", "the same as --network")
	hidden.StringVar(&o.RLimits, "rlimits", "", "RLimitInfo, as JSON or a file")
	hidden.StringSliceVar(&o.Capabilities, "framework-capabilities", nil, "further capabilities")
	durationVar(hidden, &o.KillAfter, "kill-after", 0, "send KILL this long after a task is running")
	hidden.Bool("checkpoint", true, "always on")
	hidden.Bool("partition-aware", true, "always on")
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
	return f
}

func (f *mesosExecuteFlags) connect(cluster *clientFlags, job *run.Job) (*client.Client, error) {
	if f.containerizer != "mesos" || f.dockerImage != "" || f.appcImage != "" {
		return nil, errors.New("reeve runs no container images: tasks use the agent's file system, so fetch what they need with --uri")
	}
	config, err := cluster.config()
	if err != nil {
		return nil, err
	}
	switch strings.TrimPrefix(f.contentType, "application/") {
	case "protobuf", "x-protobuf":
		config.Codec = codec.Protobuf
	case "json":
		if config.Codec = codec.JSON; !job.SurvivesJSON() {
			return nil, errors.New("the command is not UTF-8, so JSON would change it; leave out --content-type")
		}
	default:
		return nil, fmt.Errorf("--content-type is json or protobuf, not %q", f.contentType)
	}
	return client.New(config)
}
