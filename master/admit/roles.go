package admit

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/quotapb"
	"github.com/reeve/reeve/api/resources"
)

// Weights within these bounds keep every share finite.
const minWeight, maxWeight = 1e-9, 1e9

// distinctRoles checks the roles of one call.
type distinctRoles map[string]bool

func (seen distinctRoles) add(role string) error {
	if seen[role] {
		return fmt.Errorf("role %q is listed twice", role)
	}
	seen[role] = true
	return resources.ValidateRole(role)
}

// Weights checks an operator's weights.
func Weights(weights []*mesos.WeightInfo) error {
	seen := distinctRoles{}
	for _, info := range weights {
		if err := seen.add(info.GetRole()); err != nil {
			return err
		}
		if weight := info.GetWeight(); !(weight >= minWeight && weight <= maxWeight) {
			return fmt.Errorf("the weight of role %q is %v, and must be between %v and %v", info.GetRole(), weight, minWeight, maxWeight)
		}
	}
	return nil
}

// Quotas checks an operator's quotas by themselves.
func Quotas(configs []*quotapb.QuotaConfig) error {
	seen := distinctRoles{}
	for _, config := range configs {
		if err := seen.add(config.GetRole()); err != nil {
			return err
		}
		if err := checkQuota(config); err != nil {
			return fmt.Errorf("invalid quota for role %q: %w", config.GetRole(), err)
		}
	}
	return nil
}

func checkQuota(config *quotapb.QuotaConfig) error {
	guarantees, limits, err := quantitiesOf(config)
	switch {
	case err != nil:
		return err
	case config.GetRole() == "*":
		return errors.New("the default role cannot have a quota")
	case len(guarantees) > 0 && strings.Contains(config.GetRole(), "/"):
		return errors.New("only a top-level role can have guarantees; a nested one can have limits")
	}
	for _, name := range limits.Names() {
		if guarantees[name] > limits[name] {
			return fmt.Errorf("the guarantee of %q is above its limit", name)
		}
	}
	return nil
}

func quantitiesOf(config *quotapb.QuotaConfig) (guarantees, limits resources.Quantities, err error) {
	if guarantees, err = resources.QuantitiesFromProto(config.GetGuarantees()); err != nil {
		return nil, nil, err
	}
	limits, err = resources.QuantitiesFromProto(config.GetLimits())
	return guarantees, limits, err
}

// OlderQuota converts SET_QUOTA's request, whose guarantee is the limit as well.
func OlderQuota(request *quotapb.QuotaRequest) (*quotapb.QuotaConfig, error) {
	guarantee, err := resources.FromProto(request.GetGuarantee())
	if err != nil {
		return nil, err
	}
	if len(request.GetGuarantee()) == 0 || guarantee != guarantee.Unreserved() || !guarantee.WithoutScalars().IsEmpty() {
		return nil, errors.New("'guarantee' must list unreserved scalars")
	}
	quantities := guarantee.Quantities()
	for _, resource := range request.Guarantee {
		quantities[resource.GetName()] += 0 // a limit of 0 is a limit
	}
	return &quotapb.QuotaConfig{Role: new(request.GetRole()), Guarantees: quantities.Proto(), Limits: quantities.Proto()}, nil
}

// QuotasFit checks valid quotas against the cluster: no limit is below what its
// role consumes, and what they guarantee exists beside the standing guarantees.
func QuotasFit(configs, standing []*quotapb.QuotaConfig, consumed map[string]resources.Quantities, capacity resources.Quantities) error {
	guaranteed, replaced := resources.Quantities{}, map[string]bool{}
	for _, config := range configs {
		guarantees, limits, _ := quantitiesOf(config)
		for _, name := range limits.Names() {
			if has := consumed[config.GetRole()][name]; has > limits[name] {
				return fmt.Errorf("role %q already consumes %s of %q, which is above the limit", config.GetRole(), resources.FormatScalar(has), name)
			}
		}
		for name, amount := range guarantees {
			guaranteed[name] += amount
		}
		replaced[config.GetRole()] = true
	}
	for _, config := range standing {
		guarantees, _, _ := quantitiesOf(config)
		for name, amount := range guarantees {
			if !replaced[config.GetRole()] && guaranteed[name] > 0 {
				guaranteed[name] += amount
			}
		}
	}
	if !capacity.Contains(guaranteed) {
		return fmt.Errorf("the guarantees would add up to %s, and the cluster has %s", guaranteed, cmp.Or(capacity.String(), "nothing"))
	}
	return nil
}
