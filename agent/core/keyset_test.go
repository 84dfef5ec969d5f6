package core

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/link"
)

func TestAKeySetAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set keySet
	want := map[link.UnitKey]bool{}
	for range 5000 {
		key := link.UnitKey{Epoch: random.Uint64N(2), Seq: random.Uint64N(300)}
		if random.IntN(2) == 0 {
			set.add(key)
			want[key] = true
		} else {
			set.remove(key)
			delete(want, key)
		}
		require.Len(t, want, set.count)
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(set.all()))
	require.LessOrEqual(t, len(set.words), 10)
	for key := range set.all() {
		set.remove(key)
	}
	require.Empty(t, set.words)
}
