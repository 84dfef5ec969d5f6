package resources

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/reeve/reeve/api/mesos"
)

func reserved(text string, roles ...string) Set {
	all := MustParse(text).unpack()
	for i := range all {
		for _, role := range roles {
			all[i].reservations = append(all[i].reservations, reservation{role: role, dynamic: true})
		}
	}
	return pack(all...)
}

func volume(space Set, id, path string) Set {
	r := space.unpack()[0]
	r.kind, r.volume = kindVolume, Volume{ID: id, ContainerPath: path}
	return pack(r)
}

func operation(kind mesos.Offer_Operation_Type, s Set) *mesos.Offer_Operation {
	list := s.Proto(Format{})
	return &mesos.Offer_Operation{
		Type:    &kind,
		Reserve: &mesos.Offer_Operation_Reserve{Resources: list}, Unreserve: &mesos.Offer_Operation_Unreserve{Resources: list},
		Create: &mesos.Offer_Operation_Create{Volumes: list}, Destroy: &mesos.Offer_Operation_Destroy{Volumes: list},
	}
}

func apply(s Set, op *mesos.Offer_Operation) (Set, error) {
	c, err := ConversionOf(op)
	if err != nil {
		return s, err
	}
	return s.Convert(c)
}

func TestLifeOfAVolume(t *testing.T) {
	start := MustParse("cpus:2;disk:100")
	s := start
	must := func(op *mesos.Offer_Operation) {
		t.Helper()
		var err error
		s, err = apply(s, op)
		require.NoError(t, err)
	}
	refused := func(op *mesos.Offer_Operation, message string) {
		t.Helper()
		_, err := apply(s, op)
		assert.ErrorContains(t, err, message)
	}
	sized := func(size string) Set { return volume(reserved("disk:"+size, "db"), "v", "data") }

	refused(operation(mesos.Offer_Operation_RESERVE, reserved("disk:101", "db")), "only cpus:2;disk:100 is available")
	refused(operation(mesos.Offer_Operation_RESERVE, MustParse("disk(db):1")), "no dynamic reservation")
	must(operation(mesos.Offer_Operation_RESERVE, reserved("disk:50", "db")))
	must(operation(mesos.Offer_Operation_CREATE, sized("20")))
	assert.Equal(t, []Volume{{Role: "db", ID: "v", ContainerPath: "data", Size: 20000}}, s.Volumes())
	assert.True(t, s.Contains(volume(reserved("disk:20", "db"), "v", "elsewhere")))
	assert.False(t, s.Contains(sized("10")), "a volume is used whole")

	refused(operation(mesos.Offer_Operation_CREATE, sized("10")), `"v" is already in use`)
	refused(operation(mesos.Offer_Operation_UNRESERVE, sized("20")), "destroy it first")
	refused(operation(mesos.Offer_Operation_UNRESERVE, reserved("disk:50", "db")), "is available")

	must(&mesos.Offer_Operation{Type: mesos.Offer_Operation_GROW_VOLUME.Enum(), GrowVolume: &mesos.Offer_Operation_GrowVolume{
		Volume: sized("20").Proto(Format{})[0], Addition: reserved("disk:15", "db").Proto(Format{})[0],
	}})
	must(&mesos.Offer_Operation{Type: mesos.Offer_Operation_SHRINK_VOLUME.Enum(), ShrinkVolume: &mesos.Offer_Operation_ShrinkVolume{
		Volume: sized("35").Proto(Format{})[0], Subtract: &mesos.Value_Scalar{Value: new(5.0)},
	}})
	must(operation(mesos.Offer_Operation_DESTROY, sized("30")))

	move := operation(mesos.Offer_Operation_RESERVE, reserved("disk:50", "web"))
	move.Reserve.Source = reserved("disk:5", "db").Proto(Format{})
	refused(move, "may differ only in dynamic reservations")
	move.Reserve.Source = reserved("disk:50", "db").Proto(Format{})
	must(move)
	must(operation(mesos.Offer_Operation_UNRESERVE, reserved("disk:50", "web")))
	assert.Equal(t, start, s)
}

func TestOperationsWithoutAPayloadAreRefused(t *testing.T) {
	for number := range mesos.Offer_Operation_Type_name {
		_, err := ConversionOf(&mesos.Offer_Operation{Type: mesos.Offer_Operation_Type(number).Enum()})
		assert.Error(t, err)
	}
}

func TestOnePortCannotBeReservedTwice(t *testing.T) {
	_, err := ConversionOf(operation(mesos.Offer_Operation_RESERVE, reserved("ports:[1-5]", "a").Add(reserved("ports:[5-6]", "b"))))
	assert.ErrorContains(t, err, "more than one reservation")
}

func TestOperationsConserveAmountsAndSurviveRebase(t *testing.T) {
	declared := MustParse("cpus:4;disk:40;disk(a):20;ports:[1-6]")
	kinds := []mesos.Offer_Operation_Type{mesos.Offer_Operation_RESERVE, mesos.Offer_Operation_UNRESERVE, mesos.Offer_Operation_CREATE, mesos.Offer_Operation_DESTROY}
	rapid.Check(t, func(t *rapid.T) {
		s := declared
		for range 60 {
			text := rapid.SampledFrom([]string{"cpus:1", "disk:10", "disk(a):10", "ports:[1-3]", "ports:[3-4]"}).Draw(t, "what")
			part := reserved(text, rapid.SampledFrom([][]string{nil, {"a"}, {"a/b"}, {"a", "a/b"}}).Draw(t, "roles")...)
			kind := rapid.SampledFrom(kinds).Draw(t, "kind")
			if kind >= mesos.Offer_Operation_CREATE && part.Scalar("disk") > 0 {
				part = volume(part, rapid.SampledFrom([]string{"v", "w"}).Draw(t, "id"), "data")
			}
			s, _ = apply(s, operation(kind, part))
			require.Equal(t, declared.Flattened(), s.Flattened())
			require.Equal(t, s, Rebase(declared, s, s))
		}
	})
}

func TestRebase(t *testing.T) {
	data := volume(reserved("disk:30", "db"), "v", "data")
	total := MustParse("cpus:1;disk:50").Add(reserved("cpus:3;disk:20;ports:[1-4]", "db")).Add(data)
	assert.Equal(t, MustParse("cpus:5;disk:150;ports:[5-9]").Add(reserved("cpus:3;disk:20;ports:[1-4]", "db")).Add(data),
		Rebase(MustParse("cpus:8;disk:200;ports:[1-9]"), total))
	assert.Equal(t, reserved("cpus:2;ports:[3-4]", "db").Add(data), Rebase(MustParse("cpus:2;disk:10;ports:[3-4]"), total),
		"reservations shrink and the volume stays")
	assert.Equal(t, MustParse("disk:70").Add(data), Rebase(MustParse("disk:100"), reserved("disk:30", "db"), data),
		"space in one set and the volume made of it in another count once")
}

func TestAProtoCacheGivesWhatTheSetWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, _ := drawSet(t)
		second, _ := drawSet(t)
		var cache ProtoCache
		for range 8 {
			set := rapid.SampledFrom([]Set{first, second}).Draw(t, "set")
			format := rapid.SampledFrom([]Format{{}, {AllocationRole: "web"}}).Draw(t, "format")
			assert.Equal(t, set.Proto(format), cache.Proto(set, format))
		}
	})
}
