package masterapi

import (
	"slices"

	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/quotapb"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/leader"
)

func (q *operatorRequest) setRoles(roles *fsmpb.SetRoles) error {
	return q.await(func(l *leader.Leader, done func(error)) { l.SetRoles(roles, done) })
}

func (q *operatorRequest) updateWeights() error {
	weights := q.call.UpdateWeights.WeightInfos
	if err := admit.Weights(weights); err != nil {
		return badCall(err)
	}
	return q.setRoles(&fsmpb.SetRoles{Weights: weights})
}

func (q *operatorRequest) updateQuota() error {
	v, err := q.view(q.r, q.term)
	if err != nil {
		return err
	}
	standing := v.Quotas().Configs
	hasQuota := func(role string) bool {
		return slices.ContainsFunc(standing, func(config *quotapb.QuotaConfig) bool { return config.GetRole() == role })
	}
	configs, force, unmet := q.call.UpdateQuota.GetQuotaConfigs(), q.call.UpdateQuota.GetForce(), leader.BadCall
	switch q.call.GetType() {
	case masterpb.Call_SET_QUOTA:
		request := q.call.SetQuota.QuotaRequest
		config, err := admit.OlderQuota(request)
		if err != nil {
			return badCall(err)
		}
		if hasQuota(request.GetRole()) {
			return refusal(leader.BadCall, "Role %q already has a quota: remove it first, or use UPDATE_QUOTA", request.GetRole())
		}
		configs, force, unmet = []*quotapb.QuotaConfig{config}, request.GetForce(), leader.Conflict
	case masterpb.Call_REMOVE_QUOTA:
		if !hasQuota(q.call.RemoveQuota.GetRole()) {
			return refusal(leader.BadCall, "Role %.255q has no quota", q.call.RemoveQuota.GetRole())
		}
		configs = []*quotapb.QuotaConfig{{Role: q.call.RemoveQuota.Role}}
	default:
	}
	if err := admit.Quotas(configs); err != nil {
		return badCall(err)
	}
	if !force {
		if err := admit.QuotasFit(configs, standing, v.Consumed(), v.Capacity()); err != nil {
			return refusal(unmet, "%s; set 'force' to go ahead", err)
		}
	}
	return q.setRoles(&fsmpb.SetRoles{Quotas: configs})
}
