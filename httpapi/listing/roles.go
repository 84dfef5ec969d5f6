package listing

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/quotapb"
	"github.com/reeve/reeve/api/resources"
)

// role has a role's own settings and frameworks, and the sums over it and the roles beneath it.
type role struct {
	name       string
	weight     float64
	quota      *quotapb.QuotaConfig
	frameworks []string

	allocated, offered, reserved, consumed resources.Quantities
}

// roles has every role that anything refers to, and their ancestors.
type roles map[string]*role

func (all roles) climb(name string, visit func(*role)) *role {
	if slash := strings.LastIndexByte(name, '/'); slash > 0 {
		all.climb(name[:slash], visit)
	}
	if all[name] == nil {
		all[name] = &role{
			name: name, weight: 1, allocated: resources.Quantities{}, offered: resources.Quantities{},
			reserved: resources.Quantities{}, consumed: resources.Quantities{},
		}
	}
	visit(all[name])
	return all[name]
}

func (all roles) get(name string) *role { return all.climb(name, func(*role) {}) }

func (v *View) roles() roles {
	all := roles{}
	for weight := range v.State.Weights() {
		all.get(weight.GetRole()).weight = weight.GetWeight()
	}
	for quota := range v.State.Quotas() {
		all.get(quota.GetRole()).quota = quota
	}
	for app := range v.liveApps() {
		for _, name := range app.Info.AllRoles() {
			r := all.get(name)
			r.frameworks = append(r.frameworks, app.ID)
		}
	}
	for name, sum := range v.held(v.State.Units()) {
		held := sum.Set()
		all.climb(name, func(r *role) { r.allocated.Add(held); r.consumed.Add(held.Unreserved()) })
	}
	for _, o := range v.Offers {
		all.climb(o.Role, func(r *role) { r.offered.Add(o.Resources) })
	}
	for node := range v.nodes() {
		for name, reserved := range node.Total.Reserved() {
			all.climb(name, func(r *role) { r.reserved.Add(reserved); r.consumed.Add(reserved) })
		}
	}
	return all
}

func (r *role) allocatedOrOffered() resources.Quantities {
	sum := maps.Clone(r.allocated)
	for name, amount := range r.offered {
		sum[name] += amount
	}
	return sum
}

// Consumed returns what counts against each role's quota, without offers.
func (v *View) Consumed() map[string]resources.Quantities {
	consumed := map[string]resources.Quantities{}
	for name, r := range v.roles() {
		consumed[name] = r.consumed
	}
	return consumed
}

// Capacity returns the scalars of the agents that are not unreachable or gone.
func (v *View) Capacity() resources.Quantities {
	total := resources.Quantities{}
	for node := range v.nodes() {
		total.Add(node.Total)
	}
	return total
}

// Roles answers GET_ROLES.
func (v *View) Roles() *masterpb.Response_GetRoles {
	answer := &masterpb.Response_GetRoles{}
	eachSorted(v.roles(), func(_ string, r *role) {
		message := &mesos.Role{Name: &r.name, Weight: &r.weight, Resources: setOf(r.allocatedOrOffered()).Proto(formatOf(""))}
		for _, id := range r.frameworks {
			message.Frameworks = append(message.Frameworks, &mesos.FrameworkID{Value: &id})
		}
		answer.Roles = append(answer.Roles, message)
	})
	return answer
}

// Quotas answers GET_QUOTA, in its newer and its older form.
func (v *View) Quotas() *quotapb.QuotaStatus {
	status := &quotapb.QuotaStatus{Configs: slices.Collect(v.State.Quotas())}
	for _, config := range status.Configs {
		status.Infos = append(status.Infos, &quotapb.QuotaInfo{Role: config.Role, Guarantee: setOf(stored(config.Guarantees)).Proto(formatOf(""))})
	}
	return status
}

// stored reads quantities that were validated before they were committed.
func stored(scalars map[string]*mesos.Value_Scalar) resources.Quantities {
	q, _ := resources.QuantitiesFromProto(scalars)
	return q
}

func setOf(q resources.Quantities) (s resources.Set) {
	for name, amount := range q {
		s = s.Add(resources.NewScalar(name, amount))
	}
	return s
}

// WriteRoles serves /roles.
func (v *View) WriteRoles(out io.Writer) error {
	all := v.roles()
	return writeObject(out, func(w *writer) {
		objects(w, "roles", slices.Values(slices.Sorted(maps.Keys(all))), func(name string) {
			r := all[name]
			w.text("name", name)
			w.number("weight", r.weight)
			w.open("quota", '{')
			w.text("role", name)
			w.quantities("guarantee", stored(r.quota.GetGuarantees()))
			w.quantities("limit", stored(r.quota.GetLimits()))
			w.quantities("consumed", r.consumed)
			w.close('}')
			w.resources("resources", setOf(r.allocatedOrOffered()))
			w.quantities("allocated", r.allocated)
			w.quantities("offered", r.offered)
			w.quantities("reserved", r.reserved)
			w.texts("frameworks", r.frameworks)
		})
	})
}

// WriteWeights serves /weights.
func (v *View) WriteWeights(out io.Writer) error {
	w := newWriter(out)
	messages(w, "", slices.Collect(v.State.Weights()))
	return w.finish()
}

func (w *writer) quantities(name string, q resources.Quantities) {
	w.open(name, '{')
	eachSorted(q, func(resource string, amount int64) {
		w.key(resource)
		w.number("", resources.Float(amount))
	})
	w.close('}')
}
