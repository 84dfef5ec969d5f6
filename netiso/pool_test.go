package netiso

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNoAddressOrPortIsGivenTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPool(netip.MustParsePrefix("10.0.0.0/29"))
		var live []Allocation
		for step := range 50 {
			if i := rapid.IntRange(-6, len(live)-1).Draw(t, "release"); i >= 0 {
				p.remove(live[i])
				live = slices.Delete(live, i, i+1)
				continue
			}
			port := PortMap{Host: rapid.Uint16Range(1, 8).Draw(t, "port"), Container: 80}
			clash := slices.ContainsFunc(live, func(a Allocation) bool { return a.Ports[0] == port })
			a, err := p.take(Request{Name: fmt.Sprint(step), Ports: []PortMap{port}})
			require.Equal(t, clash || len(live) == 5, err != nil)
			if err == nil {
				require.False(t, slices.ContainsFunc(live, func(b Allocation) bool { return a.Address == b.Address }))
				require.Contains(t, []byte{2, 3, 4, 5, 6}, a.Address.Addr().As4()[3])
				live = append(live, a)
			}
		}
	})
}

func TestAReleasedAllocationYieldsToItsSuccessor(t *testing.T) {
	subnet := netip.MustParsePrefix("10.0.0.0/30")
	p := newPool(subnet)
	old, err := p.take(Request{Name: "old"})
	require.NoError(t, err)
	p.remove(old)
	next, err := p.take(Request{Name: "next"})
	require.NoError(t, err)
	require.Greater(t, next.Serial, old.Serial)

	restored := newPool(subnet)
	restored.add(old)
	restored.add(next)
	assert.False(t, restored.holds(old))
	assert.True(t, restored.holds(next))
}

func TestPortMappingsAreChecked(t *testing.T) {
	port, err := NewPortMap(31000, 53, "UDP")
	require.NoError(t, err)
	assert.Equal(t, PortMap{Host: 31000, Container: 53, UDP: true}, port)
	_, err = NewPortMap(31000, 65536+80, "")
	assert.ErrorContains(t, err, "65616")
	_, err = NewPortMap(31000, 80, "sctp")
	assert.ErrorContains(t, err, "tcp or udp")
}

// Allocations and names outlive an upgrade: the first in the agent's journal, the second in the kernel.
func TestAStoredAllocationStillNamesItsNamespace(t *testing.T) {
	stored, err := os.ReadFile("testdata/allocation.json")
	require.NoError(t, err)
	var a Allocation
	require.NoError(t, json.Unmarshal(stored, &a))
	again, err := json.Marshal(a)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
	assert.Equal(t, a.Namespace, newNames("/var/lib/reeve", "/run/reeve/netns").namespace(a.Address.Addr()))
}
