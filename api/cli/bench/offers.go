package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reeve/reeve/api/cli/bench/simulated"
	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// offer is the part of an outstanding offer that it takes to answer it.
type offer struct {
	framework *Framework
	id        *mesos.OfferID
	agent     *mesos.AgentID
}

// board has the newest offer of each agent, by the agent's number. Agents are offered whole.
type board struct {
	offers []offer
	byID   map[string]int
}

func (b *board) put(number int, o offer) {
	if b.take(number); b.byID == nil {
		b.byID = map[string]int{}
	}
	b.offers[number], b.byID[o.id.GetValue()] = o, number
}

// take removes an agent's offer. Its framework is nil if there is none.
func (b *board) take(number int) offer {
	o := b.offers[number]
	b.offers[number] = offer{}
	delete(b.byID, o.id.GetValue())
	return o
}

func (b *board) rescind(id string) {
	if number, ok := b.byID[id]; ok {
		b.take(number)
	}
}

func (b *board) dropOffersTo(f *Framework) {
	for _, number := range b.byID {
		if b.offers[number].framework == f {
			b.take(number)
		}
	}
}

// offered needs the lock.
func (l *Load) offered(f *Framework, offers []*mesos.Offer) {
	if !f.revived {
		// A call for each offer would open a connection for each agent.
		go f.callOrFail(client.Decline(0, offers...))
		return
	}
	for _, made := range offers {
		number, own := simulated.Number(l.Run, made.GetHostname())
		if !own || number < 0 || number >= l.config.Agents {
			l.fail(fmt.Errorf("the masters offered %q, which is not one of the bench's agents", made.GetHostname()))
			return
		}
		if l.board.put(number, offer{f, made.Id, made.AgentId}); l.launch != nil {
			l.launch.consider(number)
		}
	}
}

func (l *Load) setRevived(frameworks []*Framework, revived bool) {
	l.change(func() {
		for _, f := range frameworks {
			f.revived = revived
		}
	})
}

func (l *Load) revive(frameworks []*Framework) error {
	l.setRevived(frameworks, true)
	return l.callEach(frameworks, client.Revive)
}

func (l *Load) suppress(frameworks []*Framework) error {
	defer l.setRevived(frameworks, false)
	return l.callEach(frameworks, client.Suppress)
}

// giveBack declines the offers of the frameworks that are suppressed.
func (l *Load) giveBack() error {
	var holders []*Framework
	declines := map[*Framework]*schedulerpb.Call{}
	l.change(func() {
		for number, o := range l.board.offers {
			if o.framework == nil || o.framework.revived {
				continue
			}
			if declines[o.framework] == nil {
				holders, declines[o.framework] = append(holders, o.framework), client.Decline(0)
			}
			decline := declines[o.framework].Decline
			decline.OfferIds = append(decline.OfferIds, l.board.take(number).id)
		}
	})
	return forEach(l.ctx, holders, func(ctx context.Context, f *Framework) error { return f.scheduler.Call(ctx, declines[f]) })
}

func (l *Load) awaitOffers() error {
	return l.await("offers", func() int { return l.config.Agents - len(l.board.byID) })
}

// Offer times the offering of every agent to the frameworks. So that all
// compete from the start, another holds the agents first, and declines them in one call.
func (l *Load) Offer(frameworks []*Framework) (time.Duration, error) {
	holder, err := l.Subscribe(1)
	if err != nil {
		return 0, err
	}
	for _, step := range []func() error{
		func() error { return l.revive(holder) },
		l.awaitOffers,
		func() error { return l.suppress(holder) },
		func() error { return l.revive(frameworks) },
	} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	early := false
	l.change(func() {
		for _, o := range l.board.offers {
			early = early || o.framework != holder[0]
		}
	})
	began := time.Now()
	if err := errors.Join(l.giveBack(), l.awaitOffers()); err != nil {
		return 0, err
	}
	took := time.Since(began)
	if err := errors.Join(l.suppress(frameworks), l.giveBack(), holder[0].teardown(l.ctx, false)); err != nil || !early {
		return took, err
	}
	return 0, ErrOfferedEarly
}

// ErrOfferedEarly means that Offer has no figure. The load can go on.
var ErrOfferedEarly = errors.New("the masters took the held offers back before all frameworks were waiting")
