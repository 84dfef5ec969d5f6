package harness

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/transport"
)

// Keys are the files of a cluster with a key. Its principals are ops, an
// operator; ann, who may use the user daemon and the role batch; and bob.
type Keys struct {
	Cluster, Agent, Credentials, Permissions string
	// CA recognises masters and agents alike.
	CA string
}

// Secret returns a principal's secret.
func Secret(principal string) string { return "secret-of-" + principal }

// NewKeys makes keys with `reeve keygen`.
func NewKeys(t testing.TB) Keys {
	t.Helper()
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	keygen := func(path string, flags ...string) (certificate string) {
		result := StartCommand(t, Reeve(t, append([]string{"keygen", path}, flags...)...)).Wait()
		require.Zero(t, result.Code, result.Stderr)
		text, err := os.ReadFile(path + ".crt")
		require.NoError(t, err)
		return string(text)
	}
	k := Keys{Cluster: filepath.Join(dir, "cluster.key"), Agent: filepath.Join(dir, "agent.key")}
	k.CA = write("ca.crt", keygen(k.Cluster)+keygen(k.Agent, "--agent", "--cluster-key", k.Cluster))
	k.Credentials = write("credentials", "ops "+Secret("ops")+"\nann "+Secret("ann")+"\nbob "+Secret("bob")+"\n")
	k.Permissions = write("permissions.json", `{"permissions": [{"principal": "ann", "users": ["daemon"], "roles": ["batch"]}]}`)
	return k
}

// Secure gives a cluster these keys. Its clients and commands are ops.
func (k Keys) Secure(options Options) Options {
	clients := []string{"--credentials", k.Credentials, "--permissions", k.Permissions, "--operators", "ops"}
	options.MasterFlags = slices.Concat([]string{"--cluster-key", k.Cluster}, clients, options.MasterFlags)
	options.AgentFlags = slices.Concat([]string{"--cluster-key", k.Agent}, clients, options.AgentFlags)
	options.Access = k.As("ops")
	options.CLIEnv = append(options.CLIEnv, "REEVE_CA_FILE="+k.CA, "REEVE_CREDENTIAL="+k.Credentials, "REEVE_PRINCIPAL=ops")
	return options
}

// As returns how a principal reaches the cluster.
func (k Keys) As(principal string) transport.ClientConfig {
	return transport.ClientConfig{CAFile: k.CA, Principal: principal, Secret: Secret(principal)}
}
