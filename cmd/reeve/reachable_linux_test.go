package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANodeLeftOnLoopbackIsRefusedAmongRemoteMasters(t *testing.T) {
	check := func(master string, given ...string) error {
		cmd := &cobra.Command{Use: "agent"}
		cmd.SetContext(t.Context())
		for _, name := range given {
			cmd.Flags().String(name, "", "")
			require.NoError(t, cmd.Flags().Set(name, "given"))
		}
		return checkReachable(cmd, []string{master})
	}
	assert.ErrorContains(t, check("192.0.2.1:5050", "cluster-key"), "give this machine's address as --ip")
	assert.NoError(t, check("192.0.2.1:5050", "cluster-key", "ip"))
	assert.NoError(t, check("192.0.2.1:5050", "cluster-key", "advertise-ip"))
	assert.NoError(t, check("127.0.0.1:5050", "cluster-key"))
	assert.NoError(t, check("localhost:5050", "cluster-key"))
}
