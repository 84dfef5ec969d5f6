package checks

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/netiso"
)

// minInterval keeps a check with no interval from spinning.
const minInterval = 10 * time.Millisecond

// Target is the task that is probed.
type Target struct {
	// Namespace is the file of the task's network namespace, and is empty for the host's.
	Namespace string
	// RunCommand runs a command in the task's container, as its user. When ctx ends it kills the command and returns.
	RunCommand func(ctx context.Context, command *mesos.CommandInfo) (syscall.WaitStatus, error)
}

type probe func(context.Context) Result

// schedule is what HealthCheck and CheckInfo have in common.
type schedule interface {
	GetDelaySeconds() float64
	GetIntervalSeconds() float64
	GetTimeoutSeconds() float64
}

// WatchHealth probes until ctx ends, and hands each result to report. Start it when the task starts to run.
func (t Target) WatchHealth(ctx context.Context, check *mesos.HealthCheck, report func(Result)) {
	kind := check.GetType()
	untyped := kind == mesos.HealthCheck_UNKNOWN
	var p probe
	switch {
	case kind == mesos.HealthCheck_COMMAND, untyped && check.Command != nil:
		p = t.command(check.Command)
	case kind == mesos.HealthCheck_HTTP, untyped && check.Http != nil:
		web := check.Http
		p = t.http(cmp.Or(web.GetScheme(), "http"), loopback(web.GetProtocol(), web.GetPort()), web.GetPath())
	default:
		p = t.tcp(loopback(check.Tcp.GetProtocol(), check.Tcp.GetPort()))
	}
	watch(ctx, check, p, report)
}

// WatchCheck is WatchHealth for a plain check.
func (t Target) WatchCheck(ctx context.Context, check *mesos.CheckInfo, report func(Result)) {
	var p probe
	switch check.GetType() {
	case mesos.CheckInfo_COMMAND:
		p = t.command(check.Command.GetCommand())
	case mesos.CheckInfo_HTTP:
		p = t.http("http", loopback(mesos.NetworkInfo_IPv4, check.Http.GetPort()), check.Http.GetPath())
	default:
		p = t.tcp(loopback(mesos.NetworkInfo_IPv4, check.Tcp.GetPort()))
	}
	watch(ctx, check, p, report)
}

func watch(ctx context.Context, when schedule, p probe, report func(Result)) {
	start := time.Now()
	timer := time.NewTimer(mesos.Seconds(when.GetDelaySeconds()))
	defer timer.Stop()
	// A timeout of zero means none.
	timeout := cmp.Or(mesos.Seconds(when.GetTimeoutSeconds()), mesos.MaxDuration)
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		// A goroutine of its own, so that a waiting watch keeps a small stack.
		done := make(chan Result, 1)
		go func() { done <- within(ctx, timeout, p) }()
		result := <-done
		if ctx.Err() != nil {
			return
		}
		result.Elapsed = time.Since(start)
		report(result)
		timer.Reset(max(mesos.Seconds(when.GetIntervalSeconds()), minInterval))
	}
}

func within(ctx context.Context, timeout time.Duration, p probe) Result {
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	result := p(ctx)
	if result.Failure != "" && !time.Now().Before(deadline) {
		return Result{TimedOut: true, Failure: fmt.Sprintf("timed out after %s", timeout)}
	}
	return result
}

func loopback(protocol mesos.NetworkInfo_Protocol, port uint32) string {
	host := "127.0.0.1"
	if protocol == mesos.NetworkInfo_IPv6 {
		host = "::1"
	}
	return net.JoinHostPort(host, strconv.FormatUint(uint64(port), 10))
}

func (t Target) command(command *mesos.CommandInfo) probe {
	return func(ctx context.Context) Result {
		status, err := t.RunCommand(ctx, command)
		switch {
		case err != nil:
			return Result{Failure: err.Error()}
		case !status.Exited():
			return Result{Failure: "the command was ended by a signal: " + status.Signal().String()}
		case status.ExitStatus() != 0:
			return Result{Answered: true, Code: status.ExitStatus(), Failure: fmt.Sprintf("the command exited with status %d", status.ExitStatus())}
		}
		return Result{Answered: true}
	}
}

func (t Target) tcp(address string) probe {
	return func(ctx context.Context) Result {
		conn, err := t.dial(ctx, "tcp", address)
		if err != nil {
			return Result{Failure: err.Error()}
		}
		conn.Close()
		return Result{Answered: true}
	}
}

func (t Target) http(scheme, address, path string) probe {
	url := scheme + "://" + address + "/" + strings.TrimPrefix(path, "/")
	client := &http.Client{Transport: &http.Transport{
		DialContext:            t.dial,
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 64 << 10,
		TLSHandshakeTimeout:    time.Minute,
		// No task has a certificate for 127.0.0.1, and only the status is read.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	return func(ctx context.Context) Result {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return Result{Failure: err.Error()}
		}
		response, err := client.Do(request)
		if err != nil {
			return Result{Failure: err.Error()}
		}
		response.Body.Close()
		result := Result{Answered: true, Code: response.StatusCode}
		if result.Code < 200 || result.Code > 399 {
			result.Failure = fmt.Sprintf("%s answered %d", url, result.Code)
		}
		return result
	}
}

// dial resolves a redirect's host first: given a name, the dialer would open sockets on threads outside the namespace.
func (t Target) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	for _, ip := range ips {
		err = netiso.Enter(t.Namespace, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip, port))
			return err
		})
		if err == nil {
			break
		}
	}
	return conn, err
}
