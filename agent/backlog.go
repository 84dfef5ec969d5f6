//go:build linux

package agent

import (
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
)

// While more than a few steps are queued, the host is busy whatever the loop
// does. It then lets events gather, so that many tasks share each journal
// write, each frame and each of the masters' commits.
const (
	fewSteps      = 16
	quickestStep  = 100 * time.Microsecond
	gatheringTime = 15 * time.Millisecond
)

// backlog has the units with a step under way that needs only the cpu.
type backlog map[link.UnitKey]struct{}

func (b backlog) asked(effect core.Effect) {
	switch e := effect.(type) {
	case core.Prepare:
		if len(e.Spec.Command().GetUris()) == 0 {
			b[e.Spec.Key] = struct{}{}
		}
	case core.Start:
		b[e.Spec.Key] = struct{}{}
	case core.Terminate:
		b[e.Spec.Key] = struct{}{}
	case core.Sweep:
		b[e.Spec.Key] = struct{}{}
	case core.Release:
		b[e.Spec.Key] = struct{}{}
	}
}

func (b backlog) answered(event core.Event) {
	switch e := event.(type) {
	case core.Prepared:
		delete(b, e.Key)
	case core.Started:
		delete(b, e.Key)
	case core.Exited:
		delete(b, e.Key)
	case core.Terminated:
		delete(b, e.Key)
	case core.Swept:
		delete(b, e.Key)
	case core.Released:
		delete(b, e.Key)
	}
}
