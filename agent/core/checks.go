package core

import (
	"github.com/reeve/reeve/agent/checks"
	"github.com/reeve/reeve/agent/core/recordpb"
	"github.com/reeve/reeve/api/mesos"
)

// trackers follow a running task's checks. Either may be nil.
type trackers struct {
	health *checks.Health
	plain  *checks.Check
}

func (c *Core) startChecks(u *unit) {
	health, plain := u.Task().GetHealthCheck(), u.Task().GetCheck()
	if u.checks != nil || (health == nil && plain == nil) {
		return
	}
	u.checks = &trackers{}
	last := u.latest().GetStatus()
	if health != nil {
		u.checks.health = checks.NewHealth(health, last.GetHealthy())
	}
	if plain != nil {
		u.checks.plain = checks.NewCheck(plain, last.GetCheckStatus())
	}
	c.emit(Watch{u.Spec})
}

func (e Probed) applyTo(c *Core) {
	u := c.units[e.Key]
	if u == nil || u.checks == nil || u.phase != running || u.stop() != nil || u.progress.Exit != nil {
		return
	}
	status := c.liveStatus(u, mesos.TaskState_TASK_RUNNING)
	if !e.Health {
		if u.checks.plain.Observe(e.Result) {
			status.CheckStatus, status.Reason = u.checks.plain.Status(), mesos.TaskStatus_REASON_TASK_CHECK_STATUS_UPDATED.Enum()
			c.report(u, status)
		}
		return
	}
	health := u.checks.health.Observe(e.Result)
	if health.Report {
		status.Healthy, status.Reason = &health.Healthy, mesos.TaskStatus_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED.Enum()
		if !health.Healthy {
			status.Message = new("Health check failed: " + e.Result.Failure)
		}
		c.report(u, status)
	}
	if health.Kill {
		c.requestStop(u, &recordpb.Stop{Cause: recordpb.Stop_UNHEALTHY, Detail: "its health check failed: " + e.Result.Failure}, c.grace(u))
	}
}
