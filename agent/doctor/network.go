//go:build linux

package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
)

const (
	answerTime = 5 * time.Second
	// tolerableSkew is well above the one-second precision of a Date header.
	tolerableSkew = 10 * time.Second
)

func checkNetwork(ctx context.Context, config Config) []Finding {
	network, err := transport.New(transport.Config{Role: transport.Agent, KeyFile: config.KeyFile})
	if err != nil {
		return []Finding{{"key", Fail, err.Error(), "copy the key from another node, or make the first with `reeve keygen FILE`"}}
	}
	findings := []Finding{checkKey(config.KeyFile)}
	for _, port := range config.Ports {
		findings = append(findings, checkPort(network, config.IP, port))
	}
	for _, master := range config.Masters {
		findings = append(findings, checkMaster(ctx, network, strings.TrimSpace(master)))
	}
	return findings
}

func checkKey(path string) Finding {
	if path == "" {
		return Finding{"key", OK, "none, so reeve stays on loopback and serves only this user and root", ""}
	}
	key, err := transport.ReadKey(path)
	if err != nil {
		return Finding{"key", Fail, err.Error(), "copy the key from another node"}
	}
	if access.OpenToAll(path) {
		return Finding{"key", Fail, "every user of this host, and so every task, can use " + path, "chmod 600 " + path}
	}
	return Finding{"key", OK, fmt.Sprintf("%s is a key for %ss, with the fingerprint %s", path, key.Role(), key.Fingerprint()), ""}
}

func checkPort(network *transport.Network, ip string, port int) Finding {
	listener, err := network.Listen(ip, port)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return Finding{"port", Warn, fmt.Sprintf("%d is in use", port), fmt.Sprintf("unless that is reeve, choose another --port; `ss -ltnp sport = :%d` names the process", port)}
	case err != nil:
		return Finding{"port", Fail, err.Error(), "check --ip, --ports and --cluster-key"}
	}
	defer listener.Close()
	return Finding{"port", OK, listener.Addr().String() + " is free", ""}
}

func checkMaster(ctx context.Context, network *transport.Network, address string) Finding {
	const check = "master"
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	address = strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, network.URL(address, "/version"), nil)
	if err != nil {
		return Finding{check, Fail, err.Error(), "give --master as host:port"}
	}
	response, err := network.Client(transport.Master).Do(request)
	if err != nil {
		return Finding{check, Fail, errors.Unwrap(err).Error(), "check that the master runs, that no firewall is in the way, and that --cluster-key is its key"}
	}
	defer response.Body.Close()
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil || response.StatusCode != http.StatusOK {
		return Finding{check, Fail, fmt.Sprintf("%s answers %s, which no master does", address, response.Status), "check --master"}
	}
	if skew := time.Since(theirs).Abs(); skew > tolerableSkew {
		return Finding{check, Warn, fmt.Sprintf("the clocks of %s and this host are %s apart", address, skew.Round(time.Second)), "timedatectl set-ntp true, on both"}
	}
	return Finding{check, OK, address + " answers, and its clock agrees", ""}
}
