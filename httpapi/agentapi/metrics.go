//go:build linux

package agentapi

import (
	"net/http"

	"github.com/reeve/reeve/httpapi/metrics"
)

func (s *server) measure(_ *http.Request, scrape *metrics.Scrape) {
	state := s.agent.Snapshot()
	scrape.Flag("agent_registered", "Whether the agent is in touch with a leader.", state.Leader != "")
	scrape.Gauge("agent_containers", "Command tasks and executors that the agent holds.", float64(len(state.Containers)), nil)
}
