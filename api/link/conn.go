package link

import "time"

const (
	// Path is where an agent upgrades an HTTP connection to Protocol. Both
	// sides then exchange frames as package frame writes them.
	Path = "/internal/v1/agent"
	// Protocol names this version of the link in the Upgrade header.
	Protocol = "reeve-agent/1"
	// MaxFrameBytes bounds a frame in either direction.
	MaxFrameBytes = 128 << 20
	// HeartbeatInterval is the longest time between an agent's heartbeats.
	HeartbeatInterval = time.Second
)
