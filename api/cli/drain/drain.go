// Package drain is `reeve drain`.
package drain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/api/cli/status"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/report"
)

const pollInterval = 200 * time.Millisecond

// Options are the command's flags.
type Options struct {
	// MaxGrace, if set, caps the tasks' kill policies.
	MaxGrace                   *time.Duration
	MarkGone, Wait, Reactivate bool
	// Timeout bounds Wait, unless it is zero.
	Timeout time.Duration
}

// Run drains or reactivates the agent with this ID, host name or address.
func Run(ctx context.Context, c *client.Client, out io.Writer, name string, options Options) error {
	agent, err := status.FindAgent(ctx, c, name)
	if err != nil {
		return err
	}
	id, label := &mesos.AgentID{Value: &agent.ID}, fmt.Sprintf("Agent %s (%s)", agent.ID, agent.Hostname)
	if options.Reactivate {
		call := &masterpb.Call{Type: masterpb.Call_REACTIVATE_AGENT.Enum(), ReactivateAgent: &masterpb.Call_ReactivateAgent{AgentId: id}}
		if _, err := c.Operator(ctx, call); err != nil {
			return err
		}
		output.Line(out, label+" takes tasks again.")
		return nil
	}
	drain := &masterpb.Call_DrainAgent{AgentId: id, MarkGone: &options.MarkGone}
	if options.MaxGrace != nil {
		drain.MaxGracePeriod = durationpb.New(*options.MaxGrace)
	}
	if _, err := c.Operator(ctx, &masterpb.Call{Type: masterpb.Call_DRAIN_AGENT.Enum(), DrainAgent: drain}); err != nil {
		return err
	}
	output.Line(out, fmt.Sprintf("%s is draining: it takes no new task, and the %d that it has are being killed.", label, agent.Tasks))
	if !options.Wait {
		return nil
	}
	if agent, err = wait(ctx, c, agent, options.Timeout); err != nil {
		return err
	}
	output.Line(out, fmt.Sprintf("%s is %s.", label, agent.State))
	return nil
}

func wait(ctx context.Context, c *client.Client, agent report.AgentStatus, timeout time.Duration) (report.AgentStatus, error) {
	for began := time.Now(); ; {
		latest, err := status.FindAgent(ctx, c, agent.ID)
		if err == nil {
			agent = latest
		} else if !client.Temporary(err) {
			return agent, err
		}
		switch {
		case agent.State == report.AgentDrained || agent.State == report.AgentGone:
			return agent, nil
		case err == nil && agent.State == report.AgentActive:
			return agent, errors.New("the agent was reactivated meanwhile")
		case timeout > 0 && time.Since(began) > timeout:
			return agent, fmt.Errorf("after %s the agent is %s, with %d tasks; the drain goes on, and --max-grace shortens it", timeout, agent.State, agent.Tasks)
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return agent, ctx.Err()
		}
	}
}
