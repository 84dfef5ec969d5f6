//go:build linux

// Package doctor checks whether a host is fit to run reeve, and says how to mend it.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/reeve/reeve/api/cli/output"
)

// Config describes how reeve will run on the host.
type Config struct {
	IP      string
	Ports   []int
	KeyFile string
	// CgroupRoot is the agent's --cgroup-root.
	CgroupRoot string
	// WorkDir and Masters are checked if they are given.
	WorkDir string
	Masters []string
}

// Verdict grades a finding.
type Verdict string

const (
	OK Verdict = "ok"
	// Warn means that reeve runs, but less well than it could.
	Warn Verdict = "warn"
	// Fail means that reeve would not start or not join.
	Fail Verdict = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	Fix     string  `json:"fix,omitempty"`
}

// Run prints the findings, and returns an error if any is a failure.
func Run(ctx context.Context, out io.Writer, config Config, asJSON bool) error {
	findings := slices.Concat(checkCgroups(ctx, config.CgroupRoot), checkNetwork(ctx, config), []Finding{checkTaskPorts(), checkClock(), checkOpenFiles()})
	if config.WorkDir != "" {
		findings = append(findings, checkWorkDir(config.WorkDir))
	}
	failed := 0
	for _, finding := range findings {
		if finding.Verdict == Fail {
			failed++
		}
		if !asJSON {
			output.Line(out, fmt.Sprintf("%-4s  %-10s  %s", finding.Verdict, finding.Check, finding.Message))
			if finding.Fix != "" {
				output.Line(out, fmt.Sprintf("%18sFix: %s", "", finding.Fix))
			}
		}
	}
	if asJSON {
		if err := output.JSON(out, findings); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(findings))
	}
	return nil
}
