//go:build soak

package integration

import "testing"

func TestSoakNetworkChurnWithAgentKills(t *testing.T) { churnNetworks(t, 300) }
