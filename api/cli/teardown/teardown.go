// Package teardown is `reeve teardown`.
package teardown

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
)

// longestWait bounds one request, so that a master that hangs is noticed and a failover costs little.
const longestWait = 5 * time.Second

// Options are the command's flags.
type Options struct {
	Force, Wait, JSON bool
	// Timeout bounds Wait, unless it is zero.
	Timeout time.Duration
}

// Run tears a framework down, and prints what is left of it.
func Run(ctx context.Context, c *client.Client, out io.Writer, id string, options Options) error {
	deadline := time.Now().Add(options.Timeout)
	result, err := ask(ctx, c, id, options.Force, 0)
	if err != nil {
		return err
	}
	for options.Wait && !result.Done && (options.Timeout == 0 || time.Now().Before(deadline)) {
		wait := longestWait
		if options.Timeout > 0 {
			wait = min(wait, time.Until(deadline))
		}
		// The teardown is committed, so an outage only lengthens the wait.
		if latest, err := ask(ctx, c, id, options.Force, wait); err == nil {
			result = latest
		} else if !client.Temporary(err) {
			return fmt.Errorf("the framework is torn down, but the wait for its end was cut short: %w", err)
		}
	}
	if options.JSON {
		err = output.JSON(out, result)
	} else {
		describe(out, result)
	}
	if options.Wait && !result.Done {
		advice := ""
		if result.HardStopIn > 0 {
			advice = ", and --force skips the grace"
		}
		return fmt.Errorf("something is still left after %s; the teardown goes on%s", options.Timeout, advice)
	}
	return err
}

func ask(ctx context.Context, c *client.Client, id string, force bool, wait time.Duration) (report.Teardown, error) {
	form := url.Values{"frameworkId": {id}, "force": {strconv.FormatBool(force)}}
	if wait > 0 {
		form.Set("wait", "true")
		form.Set("timeout", wait.String())
	}
	request := client.Form(report.TeardownPath, form)
	request.Header.Set("Accept", "application/json")
	request.Repeatable, request.Timeout = true, wait+client.DefaultTimeout
	result, err := client.JSON[report.Teardown](ctx, c, request)
	if status, ok := errors.AsType[*client.StatusError](err); ok && status.Code == http.StatusGatewayTimeout && json.Unmarshal([]byte(status.Body), &result) == nil {
		return result, nil
	}
	return result, err
}

func describe(out io.Writer, result report.Teardown) {
	output.Line(out, result.Message)
	var rows [][]string
	for _, left := range result.Left {
		tasks := strings.Join(left.TaskIDs, ", ")
		if more := left.Tasks - len(left.TaskIDs); more > 0 {
			tasks += fmt.Sprintf(" and %d more", more)
		}
		rows = append(rows, []string{left.AgentID, left.Hostname, left.Address, left.Phase, tasks})
	}
	output.Table(out, []string{"AGENT", "HOST", "ADDRESS", "PHASE", "TASKS"}, rows)
}
