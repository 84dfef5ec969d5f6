package core

import (
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/executorpb"
)

// Effect is something that the core wants done. Effects may be carried out
// concurrently and may take any time: where order matters, the core waits for
// an answer before it asks for more. After a crash any may be asked for again.
// The messages in an effect are shared, and must not be changed.
type Effect interface{ effect() }

// Record is one entry of the journal. In a Write, a nil Value deletes it.
type Record struct {
	Key   string
	Value []byte
}

// Write changes the journal, all or nothing. Only one is open at a time.
type Write struct{ Records []Record }

// Send sends a frame to a master, or drops it.
type Send struct {
	Master string
	Frame  *link.Up
}

// Prepare makes what a unit needs before it starts: its sandbox, volumes and
// fetched files, and, if the unit is its container's root, the cgroup and network.
type Prepare struct {
	Spec *Spec
	// Size is set for a root.
	Size *Size
	// Resume means that the unit ran before this agent started. What it has
	// is taken up as it is, and the answer's Failure is ignored.
	Resume bool
}

// CancelPrepare hurries a Prepare, which is still answered.
type CancelPrepare struct{ Key link.UnitKey }

// Resize changes a container's limits, as tasks join and leave it.
type Resize struct {
	Spec *Spec
	Size *Size
}

// Start starts a unit's process, unless that was done before.
type Start struct{ Spec *Spec }

// Terminate sends SIGTERM to all of a unit's processes.
type Terminate struct{ Spec *Spec }

// Sweep kills all of a unit's processes, waits until they are gone, and then
// reads the container's counters. A custom executor's task has no processes.
type Sweep struct {
	Spec *Spec
	// MainAlive means that no exit of the main process has been seen.
	MainAlive bool
}

// Release removes what Prepare and Start made, except the sandbox.
type Release struct {
	Spec *Spec
	// HasOutput means that the unit ran, so its output was queued for upload.
	HasOutput bool
}

// Watch runs a task's health check and plain check until its Terminate or Sweep.
type Watch struct{ Spec *Spec }

// DestroyVolume removes a persistent volume's data.
type DestroyVolume struct{ Volume *link.DestroyVolume }

// Upload says that the journal has logwire.Job records under UploadPrefix(App).
type Upload struct {
	App string
	// Awaited means that the app is finished, so its release waits for them.
	Awaited bool
}

// UseToken gives the token for an app's uploads.
type UseToken struct{ App, Token string }

// DropApp cancels an app's uploads, unanswered, and forgets its token.
type DropApp struct{ App string }

// Tell sends an event on an executor's stream.
type Tell struct {
	Stream CallID
	Event  *executorpb.Event
}

// CloseStream ends an executor's stream, after what it was told.
type CloseStream struct{ Stream CallID }

// Answer ends an ExecutorCall or an Uploaded. Err is nil if it was taken.
type Answer struct {
	Call CallID
	Err  error
}

// Redial drops a connection on which the leader has fallen silent.
type Redial struct{ Master string }

// Retire says that the masters have marked this agent gone. It must stop all
// that it runs, forget its identity and exit.
type Retire struct{ Message string }

// Notice is a line for the agent's log.
type Notice struct {
	Warning bool
	Text    string
}

// Finished tells of an ended task, for the log.
type Finished struct {
	App    string
	Status *mesos.TaskStatus
}

func (Write) effect()         {}
func (Send) effect()          {}
func (Prepare) effect()       {}
func (CancelPrepare) effect() {}
func (Resize) effect()        {}
func (Start) effect()         {}
func (Terminate) effect()     {}
func (Sweep) effect()         {}
func (Release) effect()       {}
func (Watch) effect()         {}
func (Redial) effect()        {}
func (DestroyVolume) effect() {}
func (Upload) effect()        {}
func (UseToken) effect()      {}
func (DropApp) effect()       {}
func (Tell) effect()          {}
func (CloseStream) effect()   {}
func (Answer) effect()        {}
func (Retire) effect()        {}
func (Notice) effect()        {}
func (Finished) effect()      {}
