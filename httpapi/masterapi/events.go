package masterapi

import (
	"bytes"
	"sync"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/httpapi/listing"
	"github.com/reeve/reeve/master/leader"
)

// maxUnreadEvents is how far an operator's stream may fall behind before it is
// closed. All streams share the events, so it bounds their memory together.
const maxUnreadEvents = 200_000

// inbox holds what the leader has delivered and the stream has not yet written.
type inbox struct {
	ready chan struct{}

	mu      sync.Mutex
	batches [][]leader.Observation
	unread  int // above the limit, it stays there
}

func (in *inbox) deliver(batch []leader.Observation) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.unread += len(batch); in.unread > maxUnreadEvents {
		in.batches = nil
	} else {
		in.batches = append(in.batches, batch)
	}
	select {
	case in.ready <- struct{}{}:
	default:
	}
}

// take returns the oldest batch or nil, and false once events have been lost.
func (in *inbox) take() (batch []leader.Observation, whole bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.batches) > 0 {
		batch, in.batches[0], in.batches = in.batches[0], nil, in.batches[1:]
		in.unread -= len(batch)
	}
	return batch, in.unread <= maxUnreadEvents
}

// subscribe streams the state, and then each change to it, until the term ends.
func (q *operatorRequest) subscribe() error {
	in := &inbox{ready: make(chan struct{}, 1)}
	watcher := &leader.Watcher{Deliver: in.deliver}
	var snapshot leader.Snapshot
	if err := q.term.Read(q.r.Context(), func(l *leader.Leader) { snapshot = l.Watch(watcher) }); err != nil {
		return err
	}
	// If this fails, the leader is gone with its watchers.
	defer func() { _ = q.term.Do(func(l *leader.Leader) { l.Unwatch(watcher) }) }()
	if !guard.Streaming(q.w, q.r) {
		return nil
	}
	var first bytes.Buffer
	if err := q.newView(q.r, q.term, snapshot).WriteSubscribed(&first, q.out, leader.HeartbeatInterval.Seconds()); err != nil {
		return err
	}
	records := startRecords(q.w, q.r, q.out)
	err := records.write(first.Bytes(), alone)
	// The stream may last for months, and must not keep the old state.
	snapshot, first = leader.Snapshot{}, bytes.Buffer{}
	if err == nil {
		q.follow(records, in)
	}
	return nil
}

func (q *operatorRequest) follow(records *recordWriter, in *inbox) {
	heartbeat, beat := &masterpb.Event{Type: masterpb.Event_HEARTBEAT.Enum()}, time.NewTicker(leader.HeartbeatInterval)
	defer beat.Stop()
	for open := records.send(heartbeat, alone) == nil; open; {
		select {
		case <-in.ready:
			open = sendUnread(records, in, access.From(q.r.Context()))
		case <-beat.C:
			open = records.send(heartbeat, alone) == nil
		case <-q.term.Done():
			return
		case <-q.r.Context().Done():
			return
		}
	}
}

// sendUnread reports whether the stream can go on.
func sendUnread(records *recordWriter, in *inbox, caller access.Principal) bool {
	for {
		batch, whole := in.take()
		if batch == nil {
			return whole
		}
		visible := func(i int) bool { return batch[i].Node != nil || caller.Owns(batch[i].Principal) }
		last := len(batch) - 1
		for last >= 0 && !visible(last) {
			last--
		}
		for i := range last + 1 {
			if visible(i) && records.send(listing.Event(&batch[i]), i < last) != nil {
				return false
			}
		}
	}
}
