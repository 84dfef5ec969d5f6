// Package why is `reeve why`.
package why

import (
	"context"
	"fmt"
	"io"
	"net/url"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/api/cli/status"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
)

// Run prints why a framework, given by ID or name, is not offered what it needs. need may be empty.
func Run(ctx context.Context, c *client.Client, out io.Writer, name, need string, asJSON bool) error {
	framework, err := status.FindFramework(ctx, c, name)
	if err != nil {
		return err
	}
	why, err := client.JSON[report.Why](ctx, c, client.Request{Path: report.WhyPath, Query: url.Values{"framework": {framework.ID}, "need": {need}}})
	if err != nil {
		return err
	}
	if asJSON {
		return output.JSON(out, why)
	}
	output.Line(out, fmt.Sprintf("Framework %s (%s):", framework.ID, framework.Name))
	for _, reason := range why.Reasons {
		if reason.Role != "" && len(why.Roles) > 1 {
			reason.Message = "In role " + reason.Role + ": " + reason.Message
		}
		output.Line(out, "  - "+reason.Message)
	}
	var rows [][]string
	for _, role := range why.Roles {
		rows = append(rows, []string{role.Role, fmt.Sprint(role.Weight), fmt.Sprintf("%.1f%%", 100*role.Share), amounts(role.Allocated), amounts(role.Limits)})
	}
	fmt.Fprintln(out)
	output.Table(out, []string{"ROLE", "WEIGHT", "SHARE", "ALLOCATED", "QUOTA"}, rows)
	return nil
}

func amounts(quantities resources.Quantities) string {
	if len(quantities) == 0 {
		return "-"
	}
	return quantities.String()
}
