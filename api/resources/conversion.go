package resources

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/reeve/reeve/api/mesos"
)

// Conversion is what an operation does to an agent's resources. It changes
// their reservations and volumes, never their amounts.
type Conversion struct{ Consumed, Produced Set }

// Convert applies a conversion. It fails if s lacks what is consumed, or if a
// role would have two volumes with one ID.
func (s Set) Convert(c Conversion) (Set, error) {
	if !s.Contains(c.Consumed) {
		return s, fmt.Errorf("the operation needs %s, and only %s is available", c.Consumed, s)
	}
	rest := s.Sub(c.Consumed)
	if err := checkVolumeIDs(append(rest.unpack(), c.Produced.unpack()...)); err != nil {
		return s, err
	}
	return rest.Add(c.Produced), nil
}

// ConversionOf validates a RESERVE, UNRESERVE, CREATE, DESTROY, GROW_VOLUME or
// SHRINK_VOLUME. Whether the caller may act for the roles is not its concern.
func ConversionOf(op *mesos.Offer_Operation) (Conversion, error) {
	switch op.GetType() {
	case mesos.Offer_Operation_RESERVE:
		return reserveConversion(op.GetReserve())
	case mesos.Offer_Operation_UNRESERVE:
		reserved, outer, err := undo(op.GetUnreserve().GetResources(), unreserve)
		return Conversion{Consumed: reserved, Produced: outer}, err
	case mesos.Offer_Operation_CREATE:
		volumes, space, err := undo(op.GetCreate().GetVolumes(), destroy)
		return Conversion{Consumed: space, Produced: volumes}, err
	case mesos.Offer_Operation_DESTROY:
		volumes, space, err := undo(op.GetDestroy().GetVolumes(), destroy)
		return Conversion{Consumed: volumes, Produced: space}, err
	case mesos.Offer_Operation_GROW_VOLUME:
		return growConversion(op.GetGrowVolume())
	case mesos.Offer_Operation_SHRINK_VOLUME:
		return shrinkConversion(op.GetShrinkVolume())
	default:
		return Conversion{}, fmt.Errorf("the operation %s is not supported", op.GetType())
	}
}

// undo returns a list as it is, and with one step taken back on each resource.
func undo(list []*mesos.Resource, step func(resource) (resource, error)) (given, undone Set, err error) {
	if given, err = FromProto(list); err != nil {
		return Set{}, Set{}, err
	}
	if given.IsEmpty() {
		return Set{}, Set{}, errors.New("the operation names no resources")
	}
	undone, err = given.rewrite(step)
	return given, undone, err
}

// rewrite changes each resource. It fails if two become one and overlap: one
// port under two reservations would be two ports made from one.
func (s Set) rewrite(step func(resource) (resource, error)) (Set, error) {
	all := s.unpack()
	var members uint64
	for i, r := range all {
		var err error
		if all[i], err = step(r); err != nil {
			return Set{}, err
		}
		members += r.members()
	}
	result := pack(all...)
	for _, r := range result.unpack() {
		members -= r.members()
	}
	if members != 0 {
		return Set{}, fmt.Errorf("%.300s has a port or item under more than one reservation", s.WithoutScalars())
	}
	return result, nil
}

func (r resource) members() uint64 {
	count := uint64(len(r.items))
	for _, span := range r.ranges {
		count += span.End - span.Begin + 1
	}
	return count
}

func unreserve(r resource) (resource, error) {
	if r.kind == kindVolume {
		return r, fmt.Errorf("%s is a persistent volume, whose reservation cannot change; destroy it first", r)
	}
	if !r.isDynamic() {
		return r, fmt.Errorf("%s has no dynamic reservation", r)
	}
	return r.popped(), nil
}

func destroy(r resource) (resource, error) {
	if r.kind != kindVolume {
		return r, fmt.Errorf("%s is not a persistent volume", r)
	}
	return r.plain(), nil
}

func reserveConversion(op *mesos.Offer_Operation_Reserve) (Conversion, error) {
	if len(op.GetSource()) == 0 {
		reserved, outer, err := undo(op.GetResources(), unreserve)
		return Conversion{Consumed: outer, Produced: reserved}, err
	}
	toDeclared := func(r resource) (resource, error) {
		if r.kind == kindVolume {
			return unreserve(r)
		}
		return r.declared(), nil
	}
	source, before, err := undo(op.GetSource(), toDeclared)
	if err != nil {
		return Conversion{}, err
	}
	target, after, err := undo(op.GetResources(), toDeclared)
	if err != nil {
		return Conversion{}, err
	}
	if before != after {
		return Conversion{}, fmt.Errorf("'source' (%s) and 'resources' (%s) may differ only in dynamic reservations", source, target)
	}
	return Conversion{Consumed: source, Produced: target}, nil
}

func oneVolume(message *mesos.Resource) (resource, error) {
	volume, _, err := undo([]*mesos.Resource{message}, destroy)
	if err != nil {
		return resource{}, err
	}
	return volume.unpack()[0], nil
}

func growConversion(op *mesos.Offer_Operation_GrowVolume) (Conversion, error) {
	volume, err := oneVolume(op.GetVolume())
	if err != nil {
		return Conversion{}, err
	}
	addition, err := FromProto([]*mesos.Resource{op.GetAddition()})
	if err != nil {
		return Conversion{}, err
	}
	space, grown := volume.plain(), volume
	space.amount = addition.Scalar("disk")
	if addition.IsEmpty() || pack(space) != addition {
		return Conversion{}, errors.New("'addition' must be disk space with the volume's reservation")
	}
	grown.amount += space.amount
	return Conversion{Consumed: pack(volume, space), Produced: pack(grown)}, nil
}

func shrinkConversion(op *mesos.Offer_Operation_ShrinkVolume) (Conversion, error) {
	volume, err := oneVolume(op.GetVolume())
	if err != nil {
		return Conversion{}, err
	}
	space, shrunk := volume.plain(), volume
	space.amount, err = Thousandths(op.GetSubtract().GetValue())
	if err != nil || space.amount == 0 || space.amount >= volume.amount {
		return Conversion{}, errors.New("'subtract' must be above 0 and below the volume's size")
	}
	shrunk.amount -= space.amount
	return Conversion{Consumed: pack(volume), Produced: pack(shrunk, space)}, nil
}

// Rebase returns an agent's newly declared resources with the dynamic
// reservations and volumes of the keep sets carried over. What several of them
// hold counts once. A reservation shrinks to what is still declared. A volume
// is kept whatever is declared, since it has data.
func Rebase(declared Set, keep ...Set) Set {
	var volumes, reserved Set
	for _, s := range keep {
		volumes = volumes.Add(s.filter(func(e entry) bool { return e.kind() == kindVolume }))
	}
	// Compare reservations with their volumes counted in, or disk that one set
	// has as space and another as a volume would be reserved twice.
	for _, s := range keep {
		reserved = reserved.Add(asSpace(s).Sub(reserved))
	}
	carried := reserved.Sub(asSpace(volumes)).unpack()
	carried = slices.DeleteFunc(carried, func(r resource) bool { return !r.isDynamic() })
	slices.SortStableFunc(carried, func(a, b resource) int { return cmp.Compare(len(b.reservations), len(a.reservations)) })

	result := volumes
	for _, v := range volumes.unpack() {
		missing := pack(v.declared()).Sub(declared)
		declared = declared.Sub(pack(v.declared()))
		// If its static reservation is gone, the volume still fills the disk.
		declared = declared.Sub(pack(resource{name: v.name, kind: kindScalar, amount: missing.Scalar(v.name)}))
	}
	for _, r := range carried {
		available := declared.Intersect(pack(r.declared()))
		declared = declared.Sub(available)
		for _, part := range available.unpack() {
			part.reservations = r.reservations
			result = result.Add(pack(part))
		}
	}
	return result.Add(declared)
}

func asSpace(s Set) Set {
	all := s.unpack()
	for i, r := range all {
		all[i] = r.plain()
	}
	return pack(all...)
}
