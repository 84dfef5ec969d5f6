package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/transport"
)

// clientFlags are the flags by which every client command reaches the cluster.
type clientFlags struct {
	masters  []string
	security transport.ClientConfig
}

func addClientFlags(flags *pflag.FlagSet) *clientFlags {
	f := new(clientFlags)
	flags.StringSliceVar(&f.masters, "master", []string{"127.0.0.1:5050"}, "masters' `addresses`, as host:port or URLs; any one will do")
	flags.StringVar(&f.security.CAFile, "ca-file", "", "PEM `file` by which to recognise the masters: the .crt file from reeve keygen")
	flags.StringVar(&f.security.CredentialFile, "credential", "", "`file` with a principal and its secret")
	flags.StringVar(&f.security.Principal, "principal", "", "`name` to authenticate as")
	flags.StringVar(&f.security.Secret, "secret", "", "the principal's `secret`; other users can see it here, but not in REEVE_SECRET or --credential")
	flags.BoolVar(&f.security.PlainHTTP, "plain-http", false, "do without TLS on a cluster that has a key and allows that")
	return f
}

// config returns what client uses, for a command that changes some of it.
func (f *clientFlags) config() (client.Config, error) {
	connection, err := transport.NewClient(f.security)
	if err != nil {
		return client.Config{}, err
	}
	config := client.Config{Transport: connection.HTTP.Transport, Patience: 5 * time.Second}
	for _, master := range f.masters {
		if master = strings.TrimSpace(master); master != "" {
			if err := client.CheckAddress(master); err != nil {
				return client.Config{}, fmt.Errorf("--master: %w", err)
			}
			config.Masters = append(config.Masters, connection.URL(master, ""))
		}
	}
	return config, nil
}

// client returns a client that rides out an election.
func (f *clientFlags) client() (*client.Client, error) {
	config, err := f.config()
	if err != nil {
		return nil, err
	}
	return client.New(config)
}
