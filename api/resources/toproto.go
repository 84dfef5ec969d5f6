package resources

import "github.com/reeve/reeve/api/mesos"

// Format says how a reader expects resources to be written.
type Format struct {
	// Refined selects 'reservations' over 'role' and 'reservation'. A refined
	// reservation has no older form, and is always written in the newer.
	Refined bool
	// Both writes the two forms side by side, as the operator API does.
	Both bool
	// AllocationRole, if set, goes into allocation_info.
	AllocationRole string
}

// FormatFor returns the format that a framework expects for resources allocated to a role.
func FormatFor(framework *mesos.FrameworkInfo, role string) Format {
	format := Format{Refined: framework.Has(mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT)}
	if framework.Has(mesos.FrameworkInfo_Capability_MULTI_ROLE) {
		format.AllocationRole = role
	}
	return format
}

// resourceBlock holds a message with what it points to, to make one allocation of six.
type resourceBlock struct {
	message    mesos.Resource
	scalar     mesos.Value_Scalar
	name, role string
	amount     float64
	valueType  mesos.Value_Type
}

// Proto returns new messages for the set. They share one allocation_info.
func (s Set) Proto(format Format) []*mesos.Resource {
	count := 0
	for range s.entries() {
		count++
	}
	if count == 0 {
		return nil
	}
	var allocation *mesos.Resource_AllocationInfo
	if format.AllocationRole != "" {
		allocation = &mesos.Resource_AllocationInfo{Role: new(format.AllocationRole)}
	}
	blocks, list := make([]resourceBlock, count), make([]*mesos.Resource, 0, count)
	for e := range s.entries() {
		block, r := &blocks[len(list)], e.unpack()
		block.writeValue(&r)
		block.writeReservations(&r, format)
		block.message.AllocationInfo = allocation
		list = append(list, &block.message)
	}
	return list
}

func (b *resourceBlock) writeValue(r *resource) {
	m := &b.message
	b.name, m.Name, m.Type = r.name, &b.name, &b.valueType
	switch r.kind {
	case kindScalar, kindVolume:
		b.valueType, b.amount = mesos.Value_SCALAR, Float(r.amount)
		b.scalar.Value, m.Scalar = &b.amount, &b.scalar
	case kindRanges:
		b.valueType, m.Ranges = mesos.Value_RANGES, rangesToProto(r.ranges)
	case kindItems:
		b.valueType, m.Set = mesos.Value_SET, &mesos.Value_Set{Item: r.items}
	}
	if r.kind != kindVolume {
		return
	}
	m.Disk = &mesos.Resource_DiskInfo{
		Persistence: &mesos.Resource_DiskInfo_Persistence{Id: new(r.volume.ID), Principal: optional(r.volume.Principal)},
		Volume:      &mesos.Volume{Mode: mesos.Volume_RW.Enum(), ContainerPath: new(r.volume.ContainerPath)},
	}
}

func (b *resourceBlock) writeReservations(r *resource, format Format) {
	m := &b.message
	older := len(r.reservations) <= 1 && (format.Both || !format.Refined)
	if older {
		b.role, m.Role = r.role(), &b.role
		if r.isDynamic() {
			m.Reservation = r.reservations[0].proto()
		}
	}
	if older && !format.Both {
		return
	}
	for _, held := range r.reservations {
		info := held.proto()
		info.Role, info.Type = new(held.role), mesos.Resource_ReservationInfo_STATIC.Enum()
		if held.dynamic {
			*info.Type = mesos.Resource_ReservationInfo_DYNAMIC
		}
		m.Reservations = append(m.Reservations, info)
	}
}

// proto has the fields that both formats share.
func (r reservation) proto() *mesos.Resource_ReservationInfo {
	info := &mesos.Resource_ReservationInfo{Principal: optional(r.principal)}
	if len(r.labels) > 0 {
		info.Labels = &mesos.Labels{}
	}
	for _, l := range r.labels {
		message := &mesos.Label{Key: new(l.key)}
		if l.hasValue {
			message.Value = new(l.value)
		}
		info.Labels.Labels = append(info.Labels.Labels, message)
	}
	return info
}

func rangesToProto(ranges []Range) *mesos.Value_Ranges {
	message := &mesos.Value_Ranges{Range: make([]*mesos.Value_Range, len(ranges))}
	for i := range ranges {
		message.Range[i] = &mesos.Value_Range{Begin: &ranges[i].Begin, End: &ranges[i].End}
	}
	return message
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return new(text)
}

// ProtoCache has the messages that were last made, since neighbouring offers and tasks are mostly alike.
type ProtoCache struct {
	set      Set
	format   Format
	messages []*mesos.Resource
}

// Proto is set.Proto, but its messages must not be changed.
func (c *ProtoCache) Proto(set Set, format Format) []*mesos.Resource {
	if set != c.set || format != c.format {
		*c = ProtoCache{set, format, set.Proto(format)}
	}
	return c.messages
}
