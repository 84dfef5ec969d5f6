package resources

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/reeve/reeve/api/mesos"
)

const maxNameBytes = 255

// FromProto validates and sums resources in either of the API's two formats.
// It drops allocation_info and anything that is zero or empty.
func FromProto(list []*mesos.Resource) (Set, error) {
	var stack [4]resource
	all := stack[:0]
	volumes := 0
	for _, message := range list {
		r, err := resourceFromProto(message)
		if err != nil {
			return Set{}, fmt.Errorf("invalid resource %.80q: %w", message.GetName(), err)
		}
		if r.kind == kindVolume {
			volumes++
		}
		all = append(all, r)
	}
	if volumes > 1 {
		if err := checkVolumeIDs(all); err != nil {
			return Set{}, err
		}
	}
	return pack(all...), nil
}

func checkVolumeIDs(all []resource) error {
	seen := map[[2]string]bool{}
	for _, r := range all {
		if r.kind != kindVolume {
			continue
		}
		id := [2]string{r.role(), r.volume.ID}
		if seen[id] {
			return fmt.Errorf("persistence ID %q is already in use by role %q", r.volume.ID, r.role())
		}
		seen[id] = true
	}
	return nil
}

func resourceFromProto(m *mesos.Resource) (resource, error) {
	r := resource{name: m.GetName()}
	switch {
	case r.name == "" || len(r.name) > maxNameBytes || strings.ContainsFunc(r.name, unicode.IsControl):
		return r, fmt.Errorf("a name has 1 to %d bytes and no control character", maxNameBytes)
	case m.Revocable != nil:
		return r, errors.New("revocable resources are not supported; leave out 'revocable'")
	case m.Shared != nil:
		return r, errors.New("shared resources are not supported; leave out 'shared'")
	case m.ProviderId != nil:
		return r, errors.New("resource providers are not supported; leave out 'provider_id'")
	case m.GetDisk().GetSource() != nil:
		return r, errors.New("PATH, MOUNT, BLOCK and RAW disks are not supported; leave out 'disk.source'")
	}
	if err := r.readValue(m); err != nil {
		return r, err
	}
	if err := r.readReservations(m); err != nil {
		return r, err
	}
	if m.Disk == nil {
		return r, nil
	}
	err := r.readVolume(m.Disk)
	return r, err
}

func (r *resource) readValue(m *mesos.Resource) (err error) {
	switch m.GetType() {
	case mesos.Value_SCALAR:
		if m.Scalar == nil || m.Ranges != nil || m.Set != nil {
			return errors.New("type SCALAR needs 'scalar', and neither 'ranges' nor 'set'")
		}
		r.kind = kindScalar
		r.amount, err = Thousandths(m.Scalar.GetValue())
		return err
	case mesos.Value_RANGES:
		if m.Ranges == nil || m.Scalar != nil || m.Set != nil {
			return errors.New("type RANGES needs 'ranges', and neither 'scalar' nor 'set'")
		}
		r.kind = kindRanges
		for _, span := range m.Ranges.Range {
			if span.GetBegin() > span.GetEnd() {
				return fmt.Errorf("range %d-%d ends before it begins", span.GetBegin(), span.GetEnd())
			}
			r.ranges = append(r.ranges, Range{span.GetBegin(), span.GetEnd()})
		}
	case mesos.Value_SET:
		if m.Set == nil || m.Scalar != nil || m.Ranges != nil {
			return errors.New("type SET needs 'set', and neither 'scalar' nor 'ranges'")
		}
		r.kind, r.items = kindItems, sortItems(slices.Clone(m.Set.Item))
		if len(r.items) < len(m.Set.Item) {
			return errors.New("the set lists an item twice")
		}
	default:
		return errors.New("the type must be SCALAR, RANGES or SET")
	}
	return nil
}

func (r *resource) readReservations(m *mesos.Resource) error {
	for _, info := range m.Reservations {
		if info.GetType() != mesos.Resource_ReservationInfo_STATIC && info.GetType() != mesos.Resource_ReservationInfo_DYNAMIC {
			return errors.New("each of 'reservations' needs the type STATIC or DYNAMIC")
		}
		if err := r.reserve(info.GetRole(), info.GetType() == mesos.Resource_ReservationInfo_DYNAMIC, info); err != nil {
			return err
		}
	}
	switch {
	case len(m.Reservations) == 0 && (m.GetRole() != "*" || m.Reservation != nil):
		return r.reserve(m.GetRole(), m.Reservation != nil, m.Reservation)
	case len(m.Reservations) == 1 && m.Role != nil && m.GetRole() != r.role():
		return fmt.Errorf("'role' is %.80q but 'reservations' names %q", m.GetRole(), r.role())
	}
	return nil
}

func (r *resource) reserve(role string, dynamic bool, info *mesos.Resource_ReservationInfo) error {
	if err := ValidateRole(role); err != nil {
		return err
	}
	if role == "*" {
		return errors.New(`nothing can be reserved for the role "*"`)
	}
	if outer := r.role(); outer != "*" && (!dynamic || role == outer || !RoleWithin(role, outer)) {
		return fmt.Errorf("a reservation for %q can be refined only by a dynamic one for a role beneath it, which the one for %q is not", outer, role)
	}
	held := reservation{role: role, dynamic: dynamic, principal: info.GetPrincipal()}
	for _, l := range info.GetLabels().GetLabels() {
		held.labels = append(held.labels, label{key: l.GetKey(), hasValue: l != nil && l.Value != nil, value: l.GetValue()})
	}
	slices.SortStableFunc(held.labels, func(a, b label) int {
		return cmp.Or(strings.Compare(a.key, b.key), strings.Compare(a.value, b.value))
	})
	r.reservations = append(r.reservations, held)
	return nil
}

func (r *resource) readVolume(disk *mesos.Resource_DiskInfo) error {
	id, mount := disk.GetPersistence().GetId(), disk.GetVolume().GetContainerPath()
	switch {
	case r.name != "disk" || r.kind != kindScalar:
		return errors.New("only the scalar named disk can have 'disk'")
	case disk.Persistence == nil || disk.Volume == nil:
		return errors.New("'disk' describes a persistent volume, and needs both 'persistence' and 'volume'")
	case len(r.reservations) == 0:
		return errors.New("a persistent volume must be on reserved disk")
	case r.amount == 0:
		return errors.New("a persistent volume cannot have size 0")
	case disk.Volume.HostPath != nil || disk.Volume.Image != nil || disk.Volume.Source != nil:
		return errors.New("a persistent volume cannot have 'host_path', 'image' or 'source'")
	case disk.Volume.GetMode() == mesos.Volume_RO:
		return errors.New("a persistent volume cannot be read-only: use mode RW")
	case !filepath.IsLocal(mount) || path.Clean(mount) == "." || strings.ContainsFunc(mount, unicode.IsControl):
		return fmt.Errorf("container_path %.80q must be a relative path inside the sandbox", mount)
	}
	if err := mesos.ValidateID(id); err != nil {
		return fmt.Errorf("invalid persistence ID: %w", err)
	}
	r.kind = kindVolume
	r.volume = Volume{ID: id, ContainerPath: mount, Principal: disk.Persistence.GetPrincipal()}
	return nil
}
