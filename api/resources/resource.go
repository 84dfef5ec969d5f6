package resources

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// resource is an entry taken apart, for the work that is not done per task.
type resource struct {
	name         string
	kind         kind
	reservations []reservation // outermost first, as in the API
	amount       int64
	ranges       []Range
	items        []string
	volume       Volume // without Role and Size
}

type reservation struct {
	role      string
	dynamic   bool
	principal string
	labels    []label // sorted, since their order has no meaning
}

type label struct {
	key      string
	hasValue bool
	value    string
}

// Volume is a persistent volume. Role and ID identify it on its agent.
type Volume struct {
	Role          string // of the innermost reservation
	ID            string
	ContainerPath string // relative, and inside the sandbox
	Principal     string
	Size          int64 // thousandths of a megabyte
}

// Volumes lists the persistent volumes.
func (s Set) Volumes() []Volume {
	var volumes []Volume
	for e := range s.entries() {
		if e.kind() == kindVolume {
			v := e.unpack().volume
			v.Role, v.Size = e.role(), e.amount()
			volumes = append(volumes, v)
		}
	}
	return volumes
}

func (e entry) unpack() resource {
	key := e.afterKind()
	r := resource{name: e.name(), kind: e.kind(), reservations: readReservations(&key)}
	switch r.kind {
	case kindScalar:
		r.amount = e.amount()
	case kindRanges:
		r.ranges = e.ranges(nil)
	case kindItems:
		r.items = e.items()
	case kindVolume:
		value := reader{rest: e.value}
		r.amount = int64(value.number())
		r.volume = Volume{ID: key.text(), ContainerPath: value.text(), Principal: value.text()}
	}
	return r
}

func (s Set) unpack() []resource {
	var all []resource
	for e := range s.entries() {
		all = append(all, e.unpack())
	}
	return all
}

func readReservations(key *reader) []reservation {
	var all []reservation
	for depth := key.number(); depth > 0 && !key.bad; depth-- {
		r := reservation{role: key.text(), dynamic: key.flag(), principal: key.text()}
		for count := key.number(); count > 0 && !key.bad; count-- {
			r.labels = append(r.labels, label{key: key.text(), hasValue: key.flag(), value: key.text()})
		}
		all = append(all, r)
	}
	slices.Reverse(all)
	return all
}

func (r *resource) key() string {
	var stack [64]byte
	key := append(append(stack[:0], r.name...), 0, byte(r.kind))
	key = binary.AppendUvarint(key, uint64(len(r.reservations)))
	for _, held := range slices.Backward(r.reservations) {
		key = appendText(appendFlag(appendText(key, held.role), held.dynamic), held.principal)
		key = binary.AppendUvarint(key, uint64(len(held.labels)))
		for _, l := range held.labels {
			key = appendText(appendFlag(appendText(key, l.key), l.hasValue), l.value)
		}
	}
	if r.kind == kindVolume {
		key = appendText(key, r.volume.ID)
	}
	return string(key)
}

// pack returns the sum of resources.
func pack(all ...resource) Set {
	type keyed struct {
		key   string
		index int
	}
	order := make([]keyed, 0, 8)
	for i := range all {
		order = append(order, keyed{all[i].key(), i})
	}
	slices.SortStableFunc(order, func(a, b keyed) int { return strings.Compare(a.key, b.key) })
	var stack [256]byte
	out := stack[:0]
	for len(order) > 0 {
		key, first := order[0].key, &all[order[0].index]
		var sum resource
		for ; len(order) > 0 && order[0].key == key; order = order[1:] {
			r := &all[order[0].index]
			sum.amount = addAmounts(sum.amount, r.amount)
			sum.ranges = append(sum.ranges, r.ranges...)
			sum.items = append(sum.items, r.items...)
		}
		switch first.kind {
		case kindScalar:
			out = appendScalar(out, key, sum.amount)
		case kindRanges:
			out = appendRanges(out, key, coalesce(sum.ranges))
		case kindItems:
			out = appendItems(out, key, sortItems(sum.items))
		case kindVolume:
			value := binary.AppendUvarint(nil, uint64(first.amount))
			out = appendEntry(out, key, appendText(appendText(value, first.volume.ContainerPath), first.volume.Principal))
		}
	}
	return Set{string(out)}
}

// role is that of the innermost reservation, or "*".
func (r resource) role() string {
	if len(r.reservations) == 0 {
		return "*"
	}
	return r.reservations[len(r.reservations)-1].role
}

func (r resource) isDynamic() bool {
	return len(r.reservations) > 0 && r.reservations[len(r.reservations)-1].dynamic
}

// popped is r without its innermost reservation.
func (r resource) popped() resource {
	r.reservations = r.reservations[:len(r.reservations)-1]
	return r
}

// plain is r, with a volume turned back into disk space.
func (r resource) plain() resource {
	if r.kind == kindVolume {
		r.kind, r.volume = kindScalar, Volume{}
	}
	return r
}

// declared is r as its agent declared it, before any operation.
func (r resource) declared() resource {
	for r.isDynamic() {
		r = r.popped()
	}
	return r.plain()
}

func (r resource) String() string {
	text := r.name
	for _, held := range r.reservations {
		text += "(" + held.String() + ")"
	}
	switch r.kind {
	case kindRanges:
		return text + ":" + formatRanges(r.ranges, ",")
	case kindItems:
		return text + ":{" + strings.Join(r.items, ",") + "}"
	case kindVolume:
		text += fmt.Sprintf("[%s:%s]", r.volume.ID, r.volume.ContainerPath)
	case kindScalar:
	}
	return text + ":" + FormatScalar(r.amount)
}

func (r reservation) String() string {
	text := r.role
	if r.dynamic {
		text += ", dynamic"
	}
	if r.principal != "" {
		text += fmt.Sprintf(", by %q", r.principal)
	}
	for _, l := range r.labels {
		text += fmt.Sprintf(", %q=%q", l.key, l.value)
	}
	return text
}

// Flattened returns the same amounts with no reservations or volumes.
func (s Set) Flattened() Set {
	all := s.unpack()
	for i, r := range all {
		r.reservations = nil
		all[i] = r.plain()
	}
	return pack(all...)
}

// WithoutScalars returns the ranges and sets.
func (s Set) WithoutScalars() Set { return s.filter(func(e entry) bool { return !e.isScalar() }) }
