package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/integration/harness"
)

func assertRefused(t *testing.T, result harness.Result, why string) {
	t.Helper()
	assert.NotZero(t, result.Code)
	assert.Contains(t, result.Stderr, why)
}

// asSecondUser returns a function that makes a reeve command run as nobody.
func asSecondUser(t *testing.T, c *harness.Cluster) func(*exec.Cmd) {
	harness.NeedRoot(t, "it acts as a second user")
	binary := filepath.Join(c.Dir, "reeve") // The checkout may be closed to other users.
	require.NoError(t, exec.Command("install", "-m", "755", harness.Binary(t), binary).Run())
	return func(cmd *exec.Cmd) {
		cmd.Path, cmd.Dir = binary, c.Dir
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
}

func TestWithoutAKeyASecondUserIsRefusedBothWays(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Agents: 1})
	becomeOther := asSecondUser(t, c)
	c.Start()
	for _, args := range [][]string{{"status"}, {"run", "--", "true"}} {
		cmd := c.Reeve(args...)
		becomeOther(cmd)
		assertRefused(t, harness.StartCommand(t, cmd).Wait(), "belongs to user 65534")
	}

	theirs := c.AddMaster()
	theirs.Prepare = becomeOther
	theirs.Spawn()
	agent := c.AddAgent()
	agent.Peers = []string{theirs.Address}
	agent.Start()
	agent.WaitLog("belongs to user 65534")
	assertRefused(t, c.CLI("status", "--master", theirs.Address), "belongs to user 65534")
}

func TestWithoutAKeyOnlyLoopbackAndNoForgedRequests(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	for _, daemon := range [][]string{{"master"}, {"agent", "--master", c.Masters[0].Address}} {
		args := append(daemon, "--ip", "0.0.0.0", "--port", "0", "--work-dir", t.TempDir())
		assertRefused(t, harness.StartCommand(t, harness.Reeve(t, args...)).Wait(), "reeve keygen FILE")
	}
	f := c.Framework()
	answer := c.Masters[0].HTTP(http.MethodPost, "/master/teardown",
		http.Header{"Origin": {"http://other.example"}, "Content-Type": {"application/x-www-form-urlencoded"}}, "frameworkId="+f.ID)
	assert.Equal(t, http.StatusForbidden, answer.Code)
	assert.Equal(t, "connected", statusOf(t, c).Frameworks[0].State)
}

func TestWrongKeysAreRefused(t *testing.T) {
	t.Parallel()
	keys, other := harness.NewKeys(t), harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{Agents: 1}))

	foreign, misled := c.AddAgent("--cluster-key", other.Agent), c.AddAgent()
	misled.Peers = []string{c.Agents[0].Address}
	foreign.Spawn()
	misled.Spawn()
	foreign.WaitLog("has a different cluster key")
	misled.WaitLog("cannot act as one of its masters")
	assert.Len(t, statusOf(t, c).Agents, 1)

	assertRefused(t, c.CLI("status", "--ca-file", other.CA), "--ca-file")
	assertRefused(t, c.CLI("status", "--credential", "", "--secret", "guess"), "secret is wrong")
	assertRefused(t, c.CLI("status", "--plain-http"), "needs TLS")
	assertRefused(t, harness.StartCommand(t, harness.Reeve(t, "keygen", keys.Cluster)).Wait(), "exists")

	posing := c.AddMaster("--cluster-key", keys.Agent)
	posing.Spawn()
	assert.NotZero(t, posing.Wait())
	assert.Contains(t, posing.Log(), "is an agent key, which cannot act as a master")
}

func clientAs(t *testing.T, keys harness.Keys, principal string, node *harness.Node) *client.Client {
	access, err := transport.NewClient(keys.As(principal))
	require.NoError(t, err)
	made, err := client.New(client.Config{Masters: []string{access.URL(node.Address, "")}, Transport: access.HTTP.Transport, Patience: harness.Patience})
	require.NoError(t, err)
	return made
}

// Everything goes through a follower, which must pass the principal on.
func TestAPrincipalIsHeldToItsOwnFrameworksUsersAndRoles(t *testing.T) {
	t.Parallel()
	keys := harness.NewKeys(t)
	c := harness.New(t, keys.Secure(harness.Options{Masters: 3, Agents: 1}))
	c.Agents[0].Env = append(c.Agents[0].Env, "AWS_SECRET_ACCESS_KEY=the-agents-own")
	c.Start()
	follower, marker := c.Follower(), harness.NewMarker(t)
	cliAs := func(principal, command string, args ...string) harness.Result {
		return c.CLI(append([]string{command, "--master", follower.Address, "--principal", principal}, args...)...)
	}
	ann, bob := clientAs(t, keys, "ann", follower), clientAs(t, keys, "bob", follower)
	f := c.FrameworkVia(ann)
	task := harness.Task("anns-task", "id -un; env; "+marker.Sleep())
	task.Command.Environment = &mesos.Environment{Variables: []*mesos.Environment_Variable{{Name: new("PASSWORD"), Value: new("hush-hush")}}}
	f.Run(task)
	marker.WaitSleepers(1)

	logs := cliAs("ann", "logs", "anns-task").Stdout
	assert.Contains(t, logs, "PASSWORD=hush-hush")
	assert.NotContains(t, logs, "the-agents-own")
	if os.Geteuid() == 0 {
		assert.Regexp(t, "^nobody\n", logs)
		assert.Equal(t, "daemon\n", cliAs("ann", "run", "--user", "daemon", "--role", "batch", "--", "id", "-un").Stdout)
	}
	assertRefused(t, cliAs("bob", "run", "--user", "daemon", "--", "true"), "daemon")
	assertRefused(t, cliAs("bob", "run", "--role", "batch", "--", "true"), "batch")
	assertRefused(t, cliAs("ops", "run", "--user", "root", "--", "true"), "root")
	asRoot := harness.Task("as-root", "true")
	asRoot.Command.User = new("root")
	f.Launch(asRoot)
	assert.Equal(t, mesos.TaskStatus_REASON_TASK_UNAUTHORIZED, f.WaitEnd("as-root").GetReason())

	assertRefused(t, cliAs("bob", "teardown", f.ID), "403")
	assertRefused(t, cliAs("bob", "logs", "--framework", f.ID, "anns-task"), "403")
	assertRefused(t, cliAs("bob", "why", f.ID), "no framework of yours")
	assertRefused(t, cliAs("ann", "drain", c.Agents[0].Name), "operator")
	assert.NotContains(t, cliAs("bob", "status").Stdout, "anns-task")
	assert.Contains(t, cliAs("ann", "status").Stdout, "anns-task")
	assertCannotTakeOver(t, bob, f.ID)
	assertOnlyAnnSees(t, keys, follower, "/state", "/frameworks", "/tasks", "/master/status", "GET_STATE", "GET_TASKS")
	assertOnlyAnnSees(t, keys, c.Agents[0], "/state", "/containers", "GET_STATE", "GET_TASKS", "GET_EXECUTORS", "GET_CONTAINERS")
	for _, node := range []*harness.Node{follower, c.Agents[0]} {
		for _, text := range []string{string(node.Get("/flags")), node.Log(), c.Leader().Log()} {
			assert.NotContains(t, text, "hush-hush", node.Name)
			assert.NotContains(t, text, harness.Secret(""), node.Name)
		}
	}
	stdout := client.Request{Path: "/files/read", Query: map[string][]string{"path": {"/frameworks/" + f.ID + "/executors/anns-task/runs/latest/stdout"}}}
	for principal, want := range map[string]int{"ann": 0, "ops": 0, "bob": http.StatusForbidden} {
		_, err := clientAs(t, keys, principal, c.Agents[0]).Read(harness.Context(t), stdout)
		assert.Equal(t, want, client.StatusCode(err), "%s: %v", principal, err)
	}

	assert.Len(t, marker.Sleepers(), 1)
	assert.Zero(t, cliAs("ann", "teardown", "--wait", f.ID).Code)
	assert.Empty(t, marker.PIDs())
	assert.Equal(t, logs, cliAs("ann", "logs", "anns-task").Stdout)
	assertRefused(t, cliAs("bob", "logs", "--framework", f.ID, "anns-task"), "403")
}

// assertOnlyAnnSees takes paths, and types of operator calls.
func assertOnlyAnnSees(t *testing.T, keys harness.Keys, node *harness.Node, listings ...string) {
	for _, principal := range []string{"ann", "bob"} {
		caller := clientAs(t, keys, principal, node)
		for _, listing := range listings {
			request := client.Request{Path: listing}
			if listing[0] != '/' {
				request = typedCall(listing)
			}
			answer, err := caller.Read(harness.Context(t), request)
			require.NoError(t, err)
			assert.Equal(t, principal == "ann", strings.Contains(string(answer), "anns-task"), "%s of %s, for %s", listing, node.Name, principal)
			assert.NotContains(t, string(answer), "hush-hush", "%s of %s", listing, node.Name)
		}
	}
}

func TestAClientWithNeitherTLSNorCredentialsIsANamedPrincipal(t *testing.T) {
	t.Parallel()
	keys := harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{Agents: 1, MasterFlags: []string{"--plain-http", "--anonymous-from", "127.0.0.0/8=legacy"}}))
	plain, err := client.New(client.Config{Masters: []string{"http://" + c.Masters[0].Address}, Transport: &http.Transport{}, Patience: harness.Patience})
	require.NoError(t, err)
	f := c.FrameworkVia(plain)
	f.Launch(harness.Task("old", "true"))
	f.WaitState("old", mesos.TaskState_TASK_FINISHED)
	assert.Equal(t, "legacy", statusOf(t, c).Frameworks[0].Principal)
	_, err = plain.Read(harness.Context(t), client.Request{Path: "/flags"})
	assert.ErrorContains(t, err, `"legacy" is not an operator`)
}

func TestAFullMasterStillHearsAgentsAndTearsDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Agents: 1, MasterFlags: []string{"--max-pending-calls", "8"}})
	master, marker, f := c.Masters[0], harness.NewMarker(t), c.Framework()
	f.Run(harness.Task("victim", marker.Sleep()))
	asJSON := http.Header{"Content-Type": {"application/json"}}
	deep := master.HTTP(http.MethodPost, "/api/v1/scheduler", asJSON, `{"extra": `+strings.Repeat("[", 10_001)+strings.Repeat("]", 10_001)+`}`)
	assert.Equal(t, http.StatusBadRequest, deep.Code)
	assert.Contains(t, deep.Body, "depth")

	harness.Eventually(t, "calls with unfinished bodies to fill the master", func() error {
		slow, err := net.Dial("tcp", master.Address)
		require.NoError(t, err)
		t.Cleanup(func() { slow.Close() })
		fmt.Fprintf(slow, "POST /api/v1/scheduler HTTP/1.1\r\nHost: %s\r\nContent-Length: 100\r\n\r\n{", master.Address)
		if answer := master.HTTP(http.MethodGet, "/state", nil, ""); answer.Code != http.StatusServiceUnavailable || answer.Header.Get("Retry-After") != "1" {
			return fmt.Errorf("it answers %d", answer.Code)
		}
		return nil
	})
	// Only the agent's heartbeat can confirm that nothing is left.
	assert.Contains(t, f.Teardown("wait=true"), `"done": true`)
	assert.Empty(t, marker.PIDs())
}

func assertCannotTakeOver(t *testing.T, thief *client.Client, id string) {
	for _, claimed := range []string{"", `, "principal": "ann"`} {
		call := `{"type": "SUBSCRIBE", "framework_id": {"value": "` + id + `"}, "subscribe": {"framework_info": {"user": "", "name": "mine", "id": {"value": "` + id + `"}` + claimed + `}}}`
		answer, err := thief.Read(harness.Context(t), client.Request{
			Method: http.MethodPost, Path: "/api/v1/scheduler", Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(call),
		})
		if err != nil {
			answer = []byte(err.Error())
		}
		assert.NotContains(t, string(answer), "SUBSCRIBED")
		assert.Regexp(t, "(?i)principal", string(answer))
	}
}
