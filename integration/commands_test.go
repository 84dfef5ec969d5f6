package integration

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/integration/harness"
)

// stdoutOfFinished runs a task to a good end, and returns what it printed.
func stdoutOfFinished(t *testing.T, c *harness.Cluster, f *harness.Framework, task *mesos.TaskInfo) string {
	t.Helper()
	f.Launch(task)
	f.WaitState(task.GetTaskId().GetValue(), mesos.TaskState_TASK_FINISHED)
	var out strings.Builder
	require.NoError(t, c.Client.Logs(harness.Context(t), client.LogRequest{Task: task.GetTaskId().GetValue(), Framework: f.ID}, &out))
	return out.String()
}

func TestCommandsFollowMesos(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1})
	c.Agents[0].Env = []string{"AGENTS_OWN=leaked"}
	c.Start()
	f := c.Framework()

	shell := harness.Task("shell", `echo "$#|$GIVEN|$AGENTS_OWN|$MESOS_FRAMEWORK_ID"`)
	shell.Command.Arguments = []string{"ignored", "too"}
	shell.Command.Environment = &mesos.Environment{Variables: []*mesos.Environment_Variable{{Name: new("GIVEN"), Value: new("a b=c")}}}
	assert.Equal(t, "0|a b=c||"+f.ID+"\n", stdoutOfFinished(t, c, f, shell))

	argv := harness.Task("argv", "sh")
	argv.Command.Shell, argv.Command.Arguments = new(false), []string{"chosen-name", "-c", `echo "$0"`}
	assert.Equal(t, "chosen-name\n", stdoutOfFinished(t, c, f, argv))

	sandbox := strings.TrimSpace(stdoutOfFinished(t, c, f, harness.Task("sandbox", `[ . -ef "$MESOS_SANDBOX" ] && pwd && echo warning >&2`)))
	assert.Contains(t, sandbox, c.Agents[0].WorkDir)
	assert.Equal(t, sandbox+"\n", harness.WaitFile(t, filepath.Join(sandbox, "stdout")))
	assert.Equal(t, "warning\n", harness.WaitFile(t, filepath.Join(sandbox, "stderr")))

	marker, gate := harness.NewMarker(t), filepath.Join(c.Dir, "gate")
	f.Launch(harness.Task("litter", fmt.Sprintf("trap '' TERM; (setsid env -i sleep %s &); %s", marker, untilFileExists(gate))))
	marker.WaitSleepers(1)
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	f.WaitState("litter", mesos.TaskState_TASK_FINISHED)
	assert.Empty(t, marker.PIDs(), "the end was reported before what the task left behind was gone")

	if os.Geteuid() != 0 {
		self, err := user.Current()
		require.NoError(t, err)
		rootless := harness.Task("rootless", "id -u")
		rootless.Command.User = new("root")
		assert.Equal(t, self.Uid+"\n", stdoutOfFinished(t, c, f, rootless))
	}
}

func TestCommandsRunAsTheirUser(t *testing.T) {
	harness.NeedRoot(t, "only root can change user")
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, AgentFlags: []string{"--default_user", "nobody"}})
	const whoami = "touch mine && id -un"
	unnamed := c.Framework()
	named := c.Framework(func(config *client.SchedulerConfig) { config.Framework.User = new("daemon") })
	assert.Equal(t, "nobody\n", stdoutOfFinished(t, c, unnamed, harness.Task("default", whoami)))
	assert.Equal(t, "daemon\n", stdoutOfFinished(t, c, named, harness.Task("frameworks", whoami)))

	own := harness.Task("own", whoami)
	own.Command.User = new("bin")
	assert.Equal(t, "bin\n", stdoutOfFinished(t, c, named, own))

	stranger := harness.Task("stranger", whoami)
	stranger.Command.User = new("no-such-user")
	named.Launch(stranger)
	message := named.WaitState("stranger", mesos.TaskState_TASK_FAILED).GetMessage()
	assert.Contains(t, message, "no-such-user")
	assert.Contains(t, message, "--default-user")
}

func TestAnAgentOffersWhatItIsToldAndDetectsTheRest(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	advertised := c.NewIP()
	agent := c.AddAgent("--resources", "mem:99999999", "--attributes", "rack:r1;level:2", "--advertise_ip", advertised)
	c.Start()
	offer := c.Framework().TakeOffers(nil)[0]
	offered, err := resources.FromProto(offer.GetResources())
	require.NoError(t, err)
	assert.EqualValues(t, 99999999_000, offered.Scalar("mem"))
	assert.Positive(t, offered.Scalar("cpus"))
	assert.LessOrEqual(t, offered.Scalar("cpus"), int64(1000*runtime.NumCPU()))
	assert.Positive(t, offered.Scalar("disk"))
	assert.Equal(t, []resources.Range{{Begin: 31000, End: 32000}}, offered.Ranges("ports"))
	assert.Equal(t, agent.Name, offer.GetHostname())
	assert.Equal(t, advertised, offer.GetUrl().GetAddress().GetIp())
	require.Len(t, offer.GetAttributes(), 2)
	assert.Equal(t, "r1", offer.GetAttributes()[0].GetText().GetValue())
	assert.EqualValues(t, 2, offer.GetAttributes()[1].GetScalar().GetValue())
}
