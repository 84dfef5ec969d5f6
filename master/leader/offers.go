package leader

import (
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/master/admit"
	"github.com/reeve/reeve/master/allocator"
)

// offersPerEvent keeps an event well under the 4 MiB that some clients allow.
const offersPerEvent = 500

// gatherTime bounds how long a stream waits for an allocation of many slices.
const gatherTime = 100 * time.Millisecond

var agentScheme, agentPath = "http", "/slave(1)"

// allocate does one slice of allocation, and returns the time of the next.
func (l *Leader) allocate() time.Duration {
	round, woken := l.allocator.Allocate(l.now.Log), len(l.effects.Wake)
	for _, batch := range round.Batches {
		for _, id := range batch.Rescinds {
			l.tell(batch.Framework, &schedulerpb.Event{
				Type: schedulerpb.Event_RESCIND.Enum(), Rescind: &schedulerpb.Event_Rescind{OfferId: &mesos.OfferID{Value: &id}},
			})
		}
		for chunk := range slices.Chunk(batch.Offers, offersPerEvent) {
			offers := make([]*mesos.Offer, len(chunk))
			for i, offer := range chunk {
				offers[i] = l.writeOffer(offer)
			}
			l.tell(batch.Framework, &schedulerpb.Event{Type: schedulerpb.Event_OFFERS.Enum(), Offers: &schedulerpb.Event_Offers{Offers: offers}})
		}
	}
	l.gatherWakes(woken, round.Next <= l.now.Log)
	return round.Next
}

// gathered has streams whose offers wait for those of the next slices.
type gathered struct {
	streams []*Stream
	since   time.Duration
}

// gatherWakes holds back the wakes from an index on while more slices follow.
// Each slice has a few offers for every framework, and would cost a write to each.
func (l *Leader) gatherWakes(from int, more bool) {
	g := &l.gathered
	if len(g.streams) == 0 {
		g.since = l.now.Log
	}
	if more && l.now.Log-g.since < gatherTime {
		g.streams, l.effects.Wake = append(g.streams, l.effects.Wake[from:]...), l.effects.Wake[:from]
		return
	}
	l.effects.Wake, g.streams = append(l.effects.Wake, g.streams...), nil
}

// writeOffer writes an outstanding offer as its framework expects it.
func (l *Leader) writeOffer(offer *allocator.Offer) *mesos.Offer {
	app, node := l.state.App(offer.Framework), l.state.Node(offer.Agent)
	format := resources.FormatFor(app.Info, offer.Role)
	// One allocation, which is also one place for the encoder to read.
	b := &struct {
		offer                 mesos.Offer
		id                    mesos.OfferID
		agentID               mesos.AgentID
		url                   mesos.URL
		address               mesos.Address
		name, agent, host, ip string
		port                  int32
	}{name: offer.ID, agent: node.ID, host: node.Info.GetHostname()}
	b.ip, b.port = splitAddress(node.Address)
	b.id.Value, b.agentID.Value = &b.name, &b.agent
	b.address.Hostname, b.address.Ip, b.address.Port = &b.host, &b.ip, &b.port
	b.url.Scheme, b.url.Address, b.url.Path = &agentScheme, &b.address, &agentPath
	written := &b.offer
	written.Id, written.FrameworkId, written.AgentId, written.Hostname, written.Url = &b.id, app.Info.Id, &b.agentID, &b.host, &b.url
	written.Resources, written.Attributes = l.written.Proto(offer.Resources, format), node.Info.Attributes
	if format.AllocationRole != "" {
		written.AllocationInfo = &mesos.Resource_AllocationInfo{Role: &offer.Role}
	}
	for executor := range l.state.ExecutorsOn(app.ID, node.ID) {
		written.ExecutorIds = append(written.ExecutorIds, &mesos.ExecutorID{Value: new(executor.ID)})
	}
	return written
}

// Address writes a node's host:port as a message.
func Address(hostname, address string) *mesos.Address {
	ip, port := splitAddress(address)
	return &mesos.Address{Hostname: &hostname, Ip: &ip, Port: &port}
}

func splitAddress(address string) (string, int32) {
	ip, portText, _ := net.SplitHostPort(address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	return ip, int32(port)
}

func (l *Leader) offerCall(app string, call *schedulerpb.Call) error {
	l.busy = true
	switch call.GetType() {
	case schedulerpb.Call_SUPPRESS:
		return asRefusal(BadCall, l.allocator.Suppress(app, call.Suppress.GetRoles()))
	case schedulerpb.Call_REVIVE:
		return asRefusal(BadCall, l.allocator.Revive(app, call.Revive.GetRoles()))
	default:
		l.allocator.Decline(l.now.Log, app, call.Decline.OfferIds, call.Decline.Filters)
		return nil
	}
}

// Accept carries out an ACCEPT. done is called once, after the commit if there is anything to commit.
func (l *Leader) Accept(caller Caller, accept *admit.Accept, done func(error)) {
	f, err := l.authorize(caller)
	if err != nil {
		done(err)
		return
	}
	l.busy = true
	if accept.Empty() {
		l.allocator.Decline(l.now.Log, f.id, accept.OfferIDs, accept.Filters)
		done(nil)
		return
	}
	// Even invalid offers go through the log: only there is it certain whether a task is a retry.
	command := &fsmpb.Accept{App: f.id}
	claim, err := l.allocator.Claim(f.id, accept.OfferIDs)
	if err != nil {
		command.InvalidOffers = admit.Brief(err)
	} else {
		command.Node, command.Role, command.Offered = claim.Agent, claim.Role, claim.Resources.Encode()
	}
	command.Steps = accept.Steps(command.Node, command.Role)
	l.propose(&fsmpb.Command{Kind: &fsmpb.Command_Accept{Accept: command}}, func(result *fsm.Result) {
		if command.InvalidOffers == "" {
			l.allocator.Settle(l.now.Log, claim, result.Unused, accept.Filters)
		}
		if stream := l.streamOf(f.id); stream != nil {
			l.answerAccept(stream, command.Node, result)
		}
		done(asRefusal(BadCall, result.Err))
	})
}

func (l *Leader) answerAccept(stream *Stream, node string, result *fsm.Result) {
	app := l.state.App(stream.app)
	for _, r := range result.Refusals {
		l.enqueue(stream, item{event: l.masterUpdate(app, r.Task, node, r.State, r.Reason, r.Message)})
	}
	for _, task := range result.Retries {
		l.enqueue(stream, item{about: reconciled, task: task})
	}
	for _, status := range result.FailedOperations {
		if status.OperationId.GetValue() != "" {
			l.enqueue(stream, item{event: operationUpdate(status)})
		} else {
			l.log.Warn("dropped an operation that asked for no feedback", "framework", app.ID, "error", status.GetMessage())
		}
	}
}
