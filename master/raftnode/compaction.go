package raftnode

import (
	"time"

	"golang.org/x/time/rate"
)

// defaultSnapshotBytes is the least growth of the log between two snapshots.
const defaultSnapshotBytes = 16 << 20

// snapshotThreshold grows with the state, so that writing snapshots never costs
// more than writing the log does.
func (n *Node) snapshotThreshold() int64 {
	return max(n.config.SnapshotBytes, n.snapshots.latest().Size)
}

func (n *Node) compactLog() {
	complain := rate.Sometimes{Interval: time.Minute}
	for n.stopped.Err() == nil {
		if n.store.bytesSinceSnapshot() < n.snapshotThreshold() {
			select {
			case <-n.store.appended:
			case <-n.stopped.Done():
			}
			continue
		}
		before := n.snapshots.latest().Index
		if n.raft.AppliedIndex() <= before {
			pause(n.stopped, retryInterval)
			continue
		}
		if err := n.snapshot(); err != nil && pause(n.stopped, time.Second) {
			complain.Do(func() { n.log.Warn("could not take a snapshot; the Raft log grows until one succeeds", "error", err) })
		} else if n.snapshots.latest().Index == before {
			pause(n.stopped, retryInterval)
		}
	}
}

// snapshot takes a snapshot and trims the log, leaving enough of it that a
// follower which is a little behind needs no snapshot.
func (n *Node) snapshot() error {
	settings := n.raft.ReloadableConfig()
	settings.TrailingLogs = max(1, n.store.newestWithin(n.snapshotThreshold()/4))
	if err := n.raft.ReloadConfig(settings); err != nil {
		return err
	}
	return n.raft.Snapshot().Error()
}
