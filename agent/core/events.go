package core

import (
	"github.com/reeve/reeve/agent/checks"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
)

// Event is something that happened outside the core. Events about a unit that
// the core no longer has are ignored.
type Event interface{ applyTo(*Core) }

// Received is a frame from the master at an address.
type Received struct {
	Master string
	Frame  *link.Down
}

// Disconnected says that the connection to a master broke.
type Disconnected struct{ Master string }

// Written answers Write, once all of it is durable.
type Written struct{}

// Prepared answers Prepare.
type Prepared struct {
	Key link.UnitKey
	// Failure, if set, says in words for users why the unit cannot start.
	Failure string
	// Network and Address are set if the container was given a network of its own.
	Network []byte
	Address string
}

// Resized answers Resize.
type Resized struct{ Container link.UnitKey }

// Started answers Start. It may repeat. After Recover and before the first
// Flush, it tells of each process that the keeper has.
type Started struct {
	Key link.UnitKey
	Pid int
}

// LostStatus stands for a wait status that nobody knows.
const LostStatus = -1

// Exited says that a unit's main process has ended, or could not be started.
// It may repeat, and may come without Started.
type Exited struct {
	Key link.UnitKey
	Pid int
	// WaitStatus is as wait(2) gives it, or LostStatus.
	WaitStatus int32
	// StartFailure, if set, says why the process never ran.
	StartFailure string
}

// Limitation is a limit that a container broke.
type Limitation struct {
	Reason    mesos.TaskStatus_Reason
	Message   string
	Resources []*mesos.Resource
}

// Limited says that a running container was seen to break a limit.
type Limited struct {
	Container  link.UnitKey
	Limitation Limitation
}

// Terminated answers Terminate.
type Terminated struct{ Key link.UnitKey }

// Swept answers Sweep.
type Swept struct {
	Key link.UnitKey
	// Limitation is what the container's counters show, read after the kill.
	Limitation      *Limitation
	PeakMemoryBytes uint64
	CPUNanos        uint64
}

// Released answers Release. One that failed is asked for again.
type Released struct {
	Key    link.UnitKey
	Failed bool
}

// Probed is a result of the health check, or the plain check, that Watch began.
type Probed struct {
	Key    link.UnitKey
	Health bool
	Result checks.Result
}

// VolumeDestroyed answers DestroyVolume.
type VolumeDestroyed struct{ Key link.UnitKey }

// Uploaded says that some of an app's uploads are over. It gets an Answer
// once their records are gone from the journal.
type Uploaded struct {
	ID   CallID
	App  string
	Keys []link.UnitKey
	// Lost means that some of the output was given up for good.
	Lost bool
}

// Spilling says whether a running task of an app has output to upload.
type Spilling struct {
	App string
	Now bool
}

// Tick only passes time. It is due at Core.Deadline.
type Tick struct{}

func (Tick) applyTo(*Core) {}
