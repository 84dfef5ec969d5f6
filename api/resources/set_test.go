package resources

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/api/mesos"
)

func init() { _ = flag.Set("rapid.seed", "1") }

var chains = [][]reservation{
	nil,
	{{role: "a"}},
	{{role: "a", dynamic: true, principal: "p", labels: []label{{key: "k", hasValue: true, value: "v"}, {key: "l"}}}},
	{{role: "a"}, {role: "a/b", dynamic: true}},
}

// model is a Set as a plain count of every smallest piece.
type model map[string]int64

func drawSet(t *rapid.T) (Set, model) {
	var all []resource
	for range rapid.IntRange(0, 6).Draw(t, "count") {
		r := resource{reservations: rapid.SampledFrom(chains).Draw(t, "chain")}
		switch r.kind = kind(rapid.IntRange(1, 4).Draw(t, "kind")); r.kind {
		case kindScalar:
			r.name, r.amount = rapid.SampledFrom([]string{"cpus", "cpu", "mem"}).Draw(t, "name"), rapid.Int64Range(0, 300).Draw(t, "amount")
		case kindRanges:
			begin := rapid.Uint64Range(0, 20).Draw(t, "begin") + rapid.SampledFrom([]uint64{0, math.MaxUint64 - 25}).Draw(t, "base")
			r.name, r.ranges = "ports", []Range{{begin, begin + rapid.Uint64Range(0, 5).Draw(t, "length")}}
		case kindItems:
			r.name, r.items = "zones", rapid.SliceOf(rapid.SampledFrom([]string{"", "x", "y", "z"})).Draw(t, "items")
		case kindVolume:
			r.name, r.amount, r.reservations = "disk", 5000, chains[1]
			r.volume = Volume{ID: rapid.SampledFrom([]string{"v1", "v2"}).Draw(t, "id"), ContainerPath: "data"}
		}
		all = append(all, r)
	}
	return pack(all...), modelOf(all)
}

func modelOf(all []resource) model {
	m := model{}
	for _, r := range all {
		name := fmt.Sprint(r.name, r.reservations)
		if r.kind == kindScalar && r.amount > 0 {
			m["+"+name] += r.amount
		}
		if r.kind == kindVolume {
			m[name+r.volume.ID] = 1
		}
		for _, span := range r.ranges {
			for i := range span.End - span.Begin + 1 {
				m[fmt.Sprint(name, span.Begin+i)] = 1
			}
		}
		for _, item := range r.items {
			m[name+item] = 1
		}
	}
	return m
}

func TestArithmeticAgreesWithCounting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x, mx := drawSet(t)
		y, my := drawSet(t)
		sum, difference, contains := maps.Clone(mx), maps.Clone(mx), true
		for piece, count := range my {
			if sum[piece] += count; piece[0] != '+' {
				sum[piece] = 1
			}
			if difference[piece] -= count; difference[piece] <= 0 {
				delete(difference, piece)
			}
			contains = contains && mx[piece] >= count
		}
		require.Equal(t, sum, modelOf(x.Add(y).unpack()))
		require.Equal(t, difference, modelOf(x.Sub(y).unpack()))
		require.Equal(t, contains, x.Contains(y))
		require.True(t, x.Add(y).Contains(y))
		require.Equal(t, x.Add(y), y.Add(x))
		require.Equal(t, x, x.Sub(y).Add(x.Intersect(y)))
	})
}

func TestEveryFormReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, _ := drawSet(t)
		decoded, err := Decode(s.Encode())
		require.NoError(t, err)
		require.Equal(t, s, decoded)
		for _, format := range []Format{{}, {Refined: true, AllocationRole: "a"}, {Both: true}} {
			back, err := FromProto(s.Proto(format))
			require.NoError(t, err)
			require.Equal(t, s, back)
		}
	})
}

func goldenSet() Set {
	return MustParse("cpus:1.5;mem(a):32;ports:[1-2,5-5];zones:{x,y}").Add(pack(
		resource{name: "disk", kind: kindVolume, reservations: chains[2], amount: 64000, volume: Volume{ID: "v", ContainerPath: "data", Principal: "p"}},
		resource{name: "cpus", kind: kindScalar, reservations: chains[3], amount: 250},
	))
}

func TestStoredFormat(t *testing.T) {
	stored, err := os.ReadFile("testdata/set.v1")
	require.NoError(t, err)
	s, err := Decode(stored)
	require.NoError(t, err)
	assert.Equal(t, goldenSet(), s)

	_, err = Decode(stored[:len(stored)-1])
	assert.ErrorContains(t, err, "damaged")
	stored[0]++
	_, err = Decode(stored)
	assert.ErrorContains(t, err, "format 2")
}

func FuzzDecode(f *testing.F) {
	f.Add(goldenSet().Encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		s, err := Decode(stored)
		if err != nil {
			return
		}
		require.Equal(t, s, pack(s.unpack()...), "only the canonical form is accepted")
		require.True(t, s.Add(s).Sub(s).Sub(s).IsEmpty())
		_, _, _ = s.String(), s.Proto(Format{Both: true}), Rebase(s, s)
	})
}

func TestFormats(t *testing.T) {
	s := pack(resource{name: "cpus", kind: kindScalar, amount: 1000}, resource{name: "mem", kind: kindScalar, amount: 1000, reservations: chains[2]})
	old := s.Proto(FormatFor(&mesos.FrameworkInfo{}, "a"))
	assert.Equal(t, "*", *old[0].Role)
	assert.Equal(t, "a", *old[1].Role)
	assert.Equal(t, "p", old[1].Reservation.GetPrincipal())
	assert.Nil(t, old[1].Reservations)
	assert.Nil(t, old[1].AllocationInfo)

	modern := s.Proto(FormatFor(&mesos.FrameworkInfo{Capabilities: []*mesos.FrameworkInfo_Capability{
		{Type: mesos.FrameworkInfo_Capability_MULTI_ROLE.Enum()}, {Type: mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT.Enum()},
	}}, "a"))
	assert.Nil(t, modern[1].Role)
	assert.Nil(t, modern[1].Reservation)
	assert.Equal(t, mesos.Resource_ReservationInfo_DYNAMIC, modern[1].Reservations[0].GetType())
	assert.Equal(t, "a", modern[0].AllocationInfo.GetRole())

	legacy, err := json.Marshal(goldenSet())
	require.NoError(t, err)
	assert.JSONEq(t, `{"cpus":1.75,"mem":32,"disk":64,"gpus":0,"ports":"[1-2, 5-5]","zones":"{x, y}"}`, string(legacy))
}

func TestUsableBy(t *testing.T) {
	s := MustParse("cpus:1;cpus(a):2;cpus(ab):8").Add(pack(resource{name: "cpus", kind: kindScalar, amount: 4000, reservations: chains[3]}))
	assert.EqualValues(t, 1000, s.UsableBy("*", true).Scalar("cpus"))
	assert.EqualValues(t, 3000, s.UsableBy("a", true).Scalar("cpus"))
	assert.EqualValues(t, 3000, s.UsableBy("a/b", false).Scalar("cpus"))
	assert.EqualValues(t, 7000, s.UsableBy("a/b/c", true).Scalar("cpus"))
	assert.EqualValues(t, 9000, s.UsableBy("ab", true).Scalar("cpus"))
}

func TestPerTaskArithmeticAllocatesOnlyItsResult(t *testing.T) {
	agent, task := MustParse("cpus:64;mem:65536;disk:100000;ports:[31000-32000]"), MustParse("cpus:0.1;mem:32;ports:[31005-31005]")
	assert.EqualValues(t, 2, testing.AllocsPerRun(100, func() {
		if agent.Contains(task) {
			agent = agent.Sub(task).Add(task)
		}
	}))
}

func TestSumKeepsEveryAmount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x, _ := drawSet(t)
		y, _ := drawSet(t)
		var sum Sum
		var want Set
		for _, s := range rapid.SliceOfN(rapid.SampledFrom([]Set{x, y, MustParse("cpus:0.5;mem:1000000000000"), {}}), 0, 12).Draw(t, "added") {
			sum.Add(s)
			want = want.Add(s.Flattened())
		}
		require.Equal(t, want, sum.Set().Flattened())
	})
}
