package main

import (
	"errors"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/httpapi/guard"
)

// securityFlags are the flags by which both daemons decide whom they talk to.
type securityFlags struct {
	network transport.Config
	clients access.Config
	limits  guard.Limits
}

func addSecurityFlags(flags *pflag.FlagSet) *securityFlags {
	f := new(securityFlags)
	flags.StringVar(&f.network.KeyFile, "cluster-key", "", "`file` from reeve keygen; without it the node stays on loopback, for its own user and root")
	flags.StringVar(&f.network.CertFile, "tls-cert", "", "PEM `file` with the certificate to show clients, instead of one from the cluster's CA")
	flags.StringVar(&f.network.CertKeyFile, "tls-key", "", "PEM `file` with the private key of --tls-cert")
	flags.BoolVar(&f.network.PlainHTTP, "plain-http", false, "also serve clients that have no TLS; their secrets travel in the clear")
	flags.StringSliceVar(&f.network.Names, "server-names", nil, "further host `names` and addresses by which clients reach this node")
	flags.StringVar(&f.clients.CredentialsFile, "credentials", "", "`file` of principals and secrets, in Mesos's JSON or text format")
	flags.StringVar(&f.clients.PermissionsFile, "permissions", "", "JSON `file` that gives principals their users and roles")
	flags.StringSliceVar(&f.clients.Operators, "operators", nil, "`principals` that may act on every framework and on the cluster")
	flags.StringSliceVar(&f.clients.AnonymousFrom, "anonymous-from", nil, "admit callers without credentials from `CIDR[=PRINCIPAL]`")
	flags.IntVar(&f.limits.Connections, "max-connections", guard.DefaultLimits.Connections, "idle client connections to keep")
	flags.IntVar(&f.limits.PendingCalls, "max-pending-calls", guard.DefaultLimits.PendingCalls, "calls of each kind to serve at once")
	flags.IntVar(&f.limits.Streams, "max-streams", guard.DefaultLimits.Streams, "subscriptions and other lasting calls to serve at once")
	return f
}

// router returns the node's router, whose Network listens and dials. names are the node's own, such as --hostname.
func (f *securityFlags) router(role transport.Role, logger hclog.Logger, names ...string) (*guard.Router, error) {
	if f.network.KeyFile == "" && !f.clients.IsZero() {
		return nil, errors.New("--credentials, --permissions, --operators and --anonymous-from need --cluster-key: make a key with `reeve keygen FILE`")
	}
	if min(f.limits.Connections, f.limits.PendingCalls, f.limits.Streams) < 1 {
		return nil, errors.New("--max-connections, --max-pending-calls and --max-streams must be at least 1")
	}
	f.network.Role, f.network.Names = role, append(f.network.Names, names...)
	network, err := transport.New(f.network)
	if err != nil {
		return nil, err
	}
	policy, err := access.Load(f.clients)
	if err != nil {
		return nil, err
	}
	for _, path := range []string{f.network.KeyFile, f.network.CertKeyFile, f.clients.CredentialsFile} {
		if access.OpenToAll(path) {
			logger.Warn("every user of this host, and so every task, can read a file of secrets: chmod 600 it", "path", path)
		}
	}
	prefix := "/slave(1)"
	if role == transport.Master {
		prefix = "/master"
		if network.Keyed() && f.clients.IsZero() {
			logger.Warn("no client can call this master: give it --credentials FILE and --operators NAME")
		}
	}
	return guard.New(guard.Config{Network: network, Policy: policy, V0Prefixes: []string{prefix}, Limits: f.limits, Logger: logger.Named("http")}), nil
}
