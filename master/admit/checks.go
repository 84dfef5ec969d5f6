package admit

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/reeve/reeve/api/mesos"
)

// inferCheckType fills in what clients older than the 'type' field leave out.
func inferCheckType(check *mesos.HealthCheck) {
	switch {
	case check == nil || check.Type != nil:
	case check.Command != nil && check.Http == nil:
		check.Type = mesos.HealthCheck_COMMAND.Enum()
	case check.Http != nil && check.Command == nil:
		check.Type = mesos.HealthCheck_HTTP.Enum()
	}
}

func (l launcher) checkHealthCheck(check *mesos.HealthCheck, user string) error {
	if check == nil {
		return nil
	}
	var err error
	switch kind := check.GetType(); {
	case kind == mesos.HealthCheck_COMMAND && check.Command != nil:
		err = l.checkCommand(check.Command, user)
	case kind == mesos.HealthCheck_HTTP && check.Http != nil:
		err = checkEndpoint(check.Http.GetPort(), check.Http.GetPath())
		if scheme := check.Http.GetScheme(); scheme != "" && scheme != "http" && scheme != "https" {
			err = fmt.Errorf("Unsupported HTTP health check scheme: '%s'", scheme)
		}
	case kind == mesos.HealthCheck_TCP && check.Tcp != nil:
		err = checkEndpoint(check.Tcp.GetPort(), "")
	default:
		err = errCheckType
	}
	err = cmp.Or(err, checkSeconds(check.GetDelaySeconds(), check.GetIntervalSeconds(), check.GetTimeoutSeconds(), check.GetGracePeriodSeconds()))
	if err != nil {
		return fmt.Errorf("Task uses invalid health check: %w", err)
	}
	return nil
}

func (l launcher) checkCheck(check *mesos.CheckInfo, user string) error {
	if check == nil {
		return nil
	}
	var err error
	switch kind := check.GetType(); {
	case kind == mesos.CheckInfo_COMMAND && check.Command != nil:
		err = l.checkCommand(check.Command.Command, user)
	case kind == mesos.CheckInfo_HTTP && check.Http != nil:
		err = checkEndpoint(check.Http.GetPort(), check.Http.GetPath())
	case kind == mesos.CheckInfo_TCP && check.Tcp != nil:
		err = checkEndpoint(check.Tcp.GetPort(), "")
	default:
		err = errCheckType
	}
	if err = cmp.Or(err, checkSeconds(check.GetDelaySeconds(), check.GetIntervalSeconds(), check.GetTimeoutSeconds())); err != nil {
		return fmt.Errorf("Task uses invalid check: %w", err)
	}
	return nil
}

var errCheckType = errors.New("'type' must be COMMAND, HTTP or TCP, with 'command', 'http' or 'tcp' set to match")

func checkEndpoint(port uint32, path string) error {
	if !validPort(port) {
		return fmt.Errorf("The port must be from 1 to 65535, not %d", port)
	}
	if path != "" && !strings.HasPrefix(path, "/") {
		return fmt.Errorf("The path '%s' must start with '/'", path)
	}
	if _, err := url.Parse("http://localhost" + path); err != nil {
		return fmt.Errorf("The path %q cannot be part of a URL: %w", path, errors.Unwrap(err))
	}
	return nil
}

func checkSeconds(values ...float64) error {
	for _, seconds := range values {
		if math.IsNaN(seconds) || seconds < 0 {
			return fmt.Errorf("Its times must be non-negative, and one is %v", seconds)
		}
	}
	return nil
}
