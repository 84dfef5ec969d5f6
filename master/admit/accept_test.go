package admit

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/fsm/fsmpb"
)

const (
	cpus     = `{"name":"cpus","type":"SCALAR","scalar":{"value":1}}`
	mem      = `{"name":"mem","type":"SCALAR","scalar":{"value":32}}`
	disk     = `{"name":"disk","type":"SCALAR","scalar":{"value":32}}`
	port     = `{"name":"ports","type":"RANGES","ranges":{"range":[{"begin":31000,"end":31000}]}}`
	command  = `"command":{"value":"true"}`
	executor = `"executor_id":{"value":"x"},"resources":[` + cpus + `,` + mem + `,` + disk + `]`
)

var framework = &mesos.FrameworkInfo{Id: &mesos.FrameworkID{Value: new("f")}, User: new("alice")}

func task(id, fields string) string {
	return fmt.Sprintf(`{"name":"n","task_id":{"value":%q},"agent_id":{"value":"agent"},"resources":[%s,%s],%s}`, id, cpus, port, fields)
}

func launchOf(task string) string { return `{"type":"LAUNCH","launch":{"task_infos":[` + task + `]}}` }

func groupOf(executor string, tasks ...string) string {
	return `{"type":"LAUNCH_GROUP","launch_group":{"executor":{` + executor + `},"task_group":{"tasks":[` + strings.Join(tasks, ",") + `]}}}`
}

func withContainer(fields string) string {
	return launchOf(task("t", command+`,"container":{"type":"MESOS",`+fields+`}`))
}

func admitted(t *testing.T, operation string, caller access.Principal) *fsmpb.Launch {
	call := &schedulerpb.Call_Accept{}
	require.NoError(t, codec.UnmarshalStrict([]byte(`{"operations":[`+operation+`]}`), call))
	accept, err := NewAccept(call, framework, caller)
	require.NoError(t, err)
	return accept.Steps("agent", "*")[0].GetLaunch()
}

func TestEachFaultInALaunchIsNamed(t *testing.T) {
	mapping := func(host int) string {
		return withContainer(fmt.Sprintf(`"network_infos":[{"name":"bridge","port_mappings":[{"host_port":%d,"container_port":80}]}]`, host))
	}
	for _, c := range []struct{ operation, want string }{
		{launchOf(task("t", command)), ""},
		{mapping(31000), ""},
		{withContainer(`"linux_info":{"share_cgroups":true}`), ""},
		{launchOf(task("t", command+`,"health_check":{"http":{"port":80}}`)), ""},
		{launchOf(task("t", `"executor":{`+executor+`,`+command+`}`)), ""},
		{groupOf(`"type":"DEFAULT",`+executor, task("a", command), task("b", command)), ""},

		{launchOf(task("../x", command)), "invalid characters"},
		{launchOf(task(strings.Repeat("x", 256), command)), "255 bytes"},
		{launchOf(task("t", `"data":""`)), "CommandInfo or ExecutorInfo"},
		{launchOf(task("t", `"command":{}`)), "'CommandInfo.value' must be set"},
		{launchOf(task("t", `"command":{"value":"a\u0000b"}`)), "NUL"},
		{launchOf(task("t", `"command":{"value":"`+strings.Repeat("x", MaxTaskBytes)+`"}`)), "over the limit"},
		{launchOf(task("t", `"command":{"value":"true","environment":{"variables":[{"name":"A"}]}}`)), "must have a value"},
		{launchOf(task("t", `"command":{"value":"true","environment":{"variables":[{"name":"A","type":"SECRET"}]}}`)), "secret"},
		{launchOf(task("t", command+`,"kill_policy":{"grace_period":{"nanoseconds":-1}}`)), "non-negative"},
		{launchOf(task("t", command+`,"limits":{"cpus":{"value":0.5}}`)), "at least the request"},
		{launchOf(task("t", command+`,"limits":{"disk":{"value":5}}`)), "Only cpus and mem"},
		{launchOf(task("t", command+`,"health_check":{"type":"TCP"}`)), "invalid health check"},
		{launchOf(task("t", command+`,"check":{"type":"HTTP","http":{"port":80,"path":"x"}}`)), "must start with '/'"},
		{launchOf(strings.Replace(task("t", command), `"agent"`, `"other"`, 1)), "invalid agent 'other'"},
		{launchOf(strings.Replace(task("t", command), `"value":1}`, `"value":-1}`, 1)), "invalid resources"},
		{launchOf(task("t", `"executor":{"type":"DEFAULT",`+executor+`}`)), "must be 'CUSTOM'"},
		{launchOf(task("t", command+`,"container":{"type":"DOCKER","docker":{"image":"a"}}`)), "Docker"},
		{withContainer(`"mesos":{"image":{"type":"DOCKER"}}`), "container images"},
		{withContainer(`"volumes":[{"mode":"RW","container_path":"a"}]`), "container.volumes"},
		{withContainer(`"linux_info":{"share_pid_namespace":false}`), "linux_info"},
		{withContainer(`"network_infos":[{"name":"overlay"}]`), "Unknown network 'overlay'"},
		{mapping(22), "Host port 22"},
		{groupOf(executor, task("a", command)), "'ExecutorInfo.type' must be set"},
		{groupOf(`"type":"DEFAULT","executor_id":{"value":"x"}`, task("a", command)), "needs at least"},
		{groupOf(`"type":"DEFAULT",`+executor, task("a", command), task(".", command)), "Task '.' is invalid"},
		{groupOf(`"type":"DEFAULT",` + executor), "no tasks"},
	} {
		launch := admitted(t, c.operation, access.Local())
		if c.want == "" {
			assert.Empty(t, launch.Invalid, "%.300s", c.operation)
		} else {
			assert.Contains(t, launch.Invalid, c.want, "%.300s", c.operation)
		}
	}
}

func TestEveryCommandOfATaskNeedsItsUserAllowed(t *testing.T) {
	alice, asRoot := access.Principal{Name: "alice", Users: []string{"alice"}}, `"command":{"value":"true","user":"root"}`
	assert.Empty(t, admitted(t, launchOf(task("t", command)), alice).Invalid)
	assert.True(t, admitted(t, launchOf(task("t", command)), access.Principal{Name: "bob"}).Unauthorized, "the framework's user")
	for _, operation := range []string{
		launchOf(task("t", asRoot)),
		launchOf(task("t", `"executor":{`+executor+`,`+asRoot+`}`)),
		launchOf(task("t", command+`,"health_check":{`+asRoot+`}`)),
		launchOf(task("t", command+`,"check":{"type":"COMMAND","command":{`+asRoot+`}}`)),
		groupOf(`"type":"DEFAULT",`+executor, task("a", command), task("b", asRoot)),
	} {
		assert.True(t, admitted(t, operation, alice).Unauthorized, operation)
	}
}

func TestAFrameworkReservesOnlyInItsOwnName(t *testing.T) {
	const space = `{"name":"disk","type":"SCALAR","scalar":{"value":1},`
	reserve := func(fields string) string {
		return `{"type":"RESERVE","reserve":{"resources":[` + space + fields + `}]}}`
	}
	create := func(principal string) string {
		return `{"type":"CREATE","create":{"volumes":[` + space + `"role":"eng/db","reservation":{"principal":"ops"},"disk":{` +
			`"persistence":{"id":"v","principal":"` + principal + `"},"volume":{"container_path":"data","mode":"RW"}}}]}}`
	}
	refined := func(outer, inner string) string {
		return reserve(fmt.Sprintf(`"reservations":[{"type":"DYNAMIC","role":"eng","principal":%q},{"type":"DYNAMIC","role":"eng/db","principal":%q}]`, outer, inner))
	}
	const mismatch = "'bob', which does not match the framework's principal 'ann'"
	for _, c := range []struct{ principal, operation, want string }{
		{"ann", refined("bob", "ann"), ""},
		{"", refined("ann", "bob"), ""},
		{"ann", reserve(`"role":"eng/db","reservation":{}`), ""},
		{"ann", create("ann"), ""},
		{"ann", refined("ann", "bob"), mismatch},
		{"ann", reserve(`"role":"eng/db","reservation":{"principal":"bob"}`), mismatch},
		{"ann", create("bob"), mismatch},
		{"ann", strings.Replace(refined("bob", "ann"), `"resources"`, `"source":[`+space+`"role":"*"}],"resources"`, 1), "Only an operator"},
	} {
		call := &schedulerpb.Call_Accept{}
		require.NoError(t, codec.UnmarshalStrict([]byte(`{"operations":[`+c.operation+`]}`), call))
		accept, err := NewAccept(call, &mesos.FrameworkInfo{Principal: &c.principal}, access.Local())
		require.NoError(t, err)
		invalid := accept.Steps("agent", "eng/db")[0].GetOperation().Invalid
		assert.Equal(t, c.want == "", invalid == "", "%s: %s", c.operation, invalid)
		assert.Contains(t, invalid, c.want)
	}
}
