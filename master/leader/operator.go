package leader

import (
	"errors"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/allocator"
)

// An operator's calls. Each calls done once, after the commit or with a *Refusal.

// MarkGone retires an agent for good. Its tasks end, and it stops everything if it returns.
func (l *Leader) MarkGone(node string, done func(error)) {
	l.operate(&fsmpb.Command{Kind: &fsmpb.Command_MarkGone{MarkGone: &fsmpb.MarkGone{Node: node}}}, done)
}

// SetNodeMode deactivates, drains or reactivates an agent.
func (l *Leader) SetNodeMode(node string, deactivated bool, drain *mesos.DrainConfig, done func(error)) {
	command := &fsmpb.SetNodeMode{Node: node, Deactivated: deactivated, Drain: drain}
	l.operate(&fsmpb.Command{Kind: &fsmpb.Command_SetNodeMode{SetNodeMode: command}}, done)
}

// SetRoles changes weights and quotas, which the caller has validated.
func (l *Leader) SetRoles(roles *fsmpb.SetRoles, done func(error)) {
	l.operate(&fsmpb.Command{Kind: &fsmpb.Command_SetRoles{SetRoles: roles}}, done)
}

// Convert reserves, unreserves or changes volumes among an agent's unused resources.
func (l *Leader) Convert(node string, conversion resources.Conversion, done func(error)) {
	if record := l.state.Node(node); record == nil || record.Status == fsm.Gone {
		done(operatorRefusal(fsm.ErrUnknownNode))
		return
	}
	claim, err := l.allocator.ClaimForOperator(node, conversion.Consumed)
	if err != nil {
		done(operatorRefusal(err))
		return
	}
	command := &fsmpb.ConvertResources{Node: node, Operation: fsm.PackOperation(conversion)}
	l.operate(&fsmpb.Command{Kind: &fsmpb.Command_ConvertResources{ConvertResources: command}}, func(err error) {
		l.allocator.Settle(l.now.Log, claim, resources.Set{}, nil)
		done(err)
	})
}

func (l *Leader) operate(command *fsmpb.Command, done func(error)) {
	l.propose(command, func(result *fsm.Result) { done(operatorRefusal(result.Err)) })
}

func operatorRefusal(err error) error {
	if errors.Is(err, fsm.ErrUnknownNode) {
		return asRefusal(BadCall, err)
	}
	return asRefusal(Conflict, err)
}

func (l *Leader) loadRoles() {
	weights, quotas := map[string]float64{}, map[string]allocator.Quota{}
	for weight := range l.state.Weights() {
		weights[weight.GetRole()] = weight.GetWeight()
	}
	for quota := range l.state.Quotas() {
		// Both were validated before they were committed.
		guarantees, _ := resources.QuantitiesFromProto(quota.Guarantees)
		limits, _ := resources.QuantitiesFromProto(quota.Limits)
		quotas[quota.GetRole()] = allocator.Quota{Guarantees: guarantees, Limits: limits}
	}
	l.allocator.SetWeights(weights)
	l.allocator.SetQuotas(quotas)
}
