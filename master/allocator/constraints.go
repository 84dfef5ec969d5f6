package allocator

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
)

// These bound the time that one framework can add to the look at each agent.
const (
	maxConstraints       = 10000
	maxRegexBytes        = 4096
	maxRegexInstructions = 1000
	maxRegexes           = 1000
	maxMinimums          = 100
)

// The default minimum of an offer is either of these, in thousandths.
const (
	minCPUs = 10
	minMem  = 32000
)

// constraints admit an agent that meets every predicate of any one group. With no groups they admit all.
type constraints [][]predicate

type predicate struct {
	attribute string
	pseudo    schedulerpb.AttributeConstraint_Selector_PseudoattributeType
	matches   func(string) bool // nil for a test of existence
	negated   bool
}

func (c constraints) admit(g *Agent) bool {
	return len(c) == 0 || slices.ContainsFunc(c, func(group []predicate) bool {
		return !slices.ContainsFunc(group, func(p predicate) bool { return !p.holds(g) })
	})
}

func (p predicate) holds(g *Agent) bool {
	text, exists := g.Hostname, p.pseudo == schedulerpb.AttributeConstraint_Selector_HOSTNAME
	if p.pseudo == schedulerpb.AttributeConstraint_Selector_UNKNOWN {
		i := slices.IndexFunc(g.Attributes, func(a *mesos.Attribute) bool { return a.GetName() == p.attribute })
		if exists = i >= 0; exists {
			if p.matches != nil && g.Attributes[i].GetType() != mesos.Value_TEXT {
				return true // as in Mesos, other types are left to the scheduler
			}
			text = g.Attributes[i].GetText().GetValue()
		}
	}
	return (exists && (p.matches == nil || p.matches(text))) != p.negated
}

// constraintCompiler counts what one framework has used of the limits.
type constraintCompiler struct{ predicates, regexes int }

func (cc *constraintCompiler) compile(role *schedulerpb.OfferConstraints_RoleConstraints) (constraints, error) {
	if len(role.GetGroups()) == 0 {
		return nil, errors.New("'groups' is empty; leave the role out to be offered every agent")
	}
	compiled := make(constraints, len(role.Groups))
	for i, group := range role.Groups {
		if len(group.GetAttributeConstraints()) == 0 {
			return nil, errors.New("a group has no 'attribute_constraints'")
		}
		for _, constraint := range group.AttributeConstraints {
			p, err := cc.predicate(constraint)
			if err != nil {
				return nil, err
			}
			compiled[i] = append(compiled[i], p)
		}
	}
	return compiled, nil
}

func (cc *constraintCompiler) predicate(c *schedulerpb.AttributeConstraint) (p predicate, err error) {
	if cc.predicates++; cc.predicates > maxConstraints {
		return p, fmt.Errorf("a framework can have at most %d constraints", maxConstraints)
	}
	p.attribute, p.pseudo = c.GetSelector().GetAttributeName(), c.GetSelector().GetPseudoattributeType()
	if p.attribute == "" && p.pseudo == schedulerpb.AttributeConstraint_Selector_UNKNOWN {
		return p, errors.New("a selector needs 'attribute_name' or 'pseudoattribute_type'")
	}
	equals := func(want string) func(string) bool { return func(text string) bool { return text == want } }
	switch test := c.GetPredicate(); {
	case test.GetExists() != nil:
	case test.GetNotExists() != nil:
		p.negated = true
	case test.GetTextEquals() != nil:
		p.matches = equals(test.GetTextEquals().GetValue())
	case test.GetTextNotEquals() != nil:
		p.matches, p.negated = equals(test.GetTextNotEquals().GetValue()), true
	case test.GetTextMatches() != nil:
		p.matches, err = cc.regex(test.GetTextMatches().GetRegex())
	case test.GetTextNotMatches() != nil:
		p.matches, err = cc.regex(test.GetTextNotMatches().GetRegex())
		p.negated = true
	default:
		err = errors.New("a constraint has no known predicate")
	}
	return p, err
}

func (cc *constraintCompiler) regex(pattern string) (func(string) bool, error) {
	if cc.regexes++; cc.regexes > maxRegexes || len(pattern) > maxRegexBytes {
		return nil, fmt.Errorf("a framework can have at most %d regular expressions, of %d bytes each", maxRegexes, maxRegexBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil || len(program.Inst) > maxRegexInstructions {
		return nil, fmt.Errorf("the regular expression %.80q is too complex; split it over several groups", pattern)
	}
	whole, err := regexp.Compile(`\A(?:` + parsed.String() + `)\z`)
	if err != nil {
		return nil, err
	}
	return whole.MatchString, nil
}

func compileMinimums(filters *mesos.OfferFilters) ([]resources.Quantities, error) {
	if filters.GetMinAllocatableResources() == nil {
		return nil, nil
	}
	choices := filters.MinAllocatableResources.Quantities
	if len(choices) == 0 {
		return []resources.Quantities{{}}, nil
	}
	if len(choices) > maxMinimums {
		return nil, fmt.Errorf("min_allocatable_resources can have at most %d choices", maxMinimums)
	}
	minimums := make([]resources.Quantities, len(choices))
	for i, choice := range choices {
		var err error
		if minimums[i], err = resources.QuantitiesFromProto(choice.GetQuantities()); err != nil {
			return nil, err
		}
	}
	return minimums, nil
}

func meetsDefaultMinimum(s resources.Set) bool {
	return s.Scalar("cpus") >= minCPUs || s.Scalar("mem") >= minMem
}

// worthOffering is false only for what no client would take.
func (a *Allocator) worthOffering(s resources.Set) bool {
	return !s.IsEmpty() && (a.ownMinimums > 0 || meetsDefaultMinimum(s))
}

func (c *client) meetsMinimum(s resources.Set) bool {
	if c.minimums == nil {
		return meetsDefaultMinimum(s)
	}
	return !s.IsEmpty() && slices.ContainsFunc(c.minimums, s.HasAtLeast)
}

// suits reports whether a client can be offered anything at all of an agent.
func (c *client) suits(g *agent) bool {
	return (c.framework.gpus || !g.hasGPUs) && c.constraints.admit(&g.Agent)
}
