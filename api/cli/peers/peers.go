// Package peers is `reeve peers`.
package peers

import (
	"context"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/report"
)

// changeTimeout leaves a new master time to receive a large state.
const changeTimeout = 10 * time.Minute

func view(ctx context.Context, config client.Config) (report.Peers, error) {
	c, err := client.New(config)
	if err != nil {
		return report.Peers{}, err
	}
	return client.JSON[report.Peers](ctx, c, client.Request{Path: report.PeersPath})
}

// bestView prefers a master that knows the members to one that is empty, as after a wipe.
func bestView(ctx context.Context, config client.Config) (report.Peers, error) {
	first, err := view(ctx, config)
	if err != nil || len(first.Masters) > 0 {
		return first, err
	}
	for _, master := range config.Masters[1:] {
		if other, err := view(ctx, client.Config{Masters: []string{master}, Transport: config.Transport}); err == nil && len(other.Masters) > 0 {
			return other, nil
		}
	}
	return first, nil
}

// List prints the masters.
func List(ctx context.Context, config client.Config, out io.Writer, asJSON bool) error {
	peers, err := bestView(ctx, config)
	if err != nil {
		return err
	}
	if asJSON {
		return output.JSON(out, peers)
	}
	var rows [][]string
	for _, peer := range peers.Masters {
		index := "-"
		if peer.LastIndex > 0 {
			index = strconv.FormatUint(peer.LastIndex, 10)
		}
		rows = append(rows, []string{peer.Address, peer.ServerID, index, strings.TrimSuffix(peer.State+": "+peer.Problem, ": ")})
	}
	output.Table(out, []string{"ADDRESS", "SERVER ID", "LAST ENTRY", "STATE"}, rows)
	if peers.Waiting != "" {
		output.Line(out, "No leader: "+peers.Waiting+".")
	}
	return nil
}

// Change adds or removes a master, by report.AddPeerPath or report.RemovePeerPath.
func Change(ctx context.Context, c *client.Client, out io.Writer, path, peer string) error {
	request := client.Form(path, url.Values{report.PeerParameter: {peer}})
	request.Repeatable, request.Timeout = true, changeTimeout
	answer, err := c.Read(ctx, request)
	if err != nil {
		return err
	}
	output.Line(out, strings.TrimSpace(string(answer)))
	return nil
}
