package sim

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
)

// agent is the shell around one run of the production Core. What it has not done when it crashes is never done.
type agent struct {
	*host
	core     *core.Core
	wires    map[string]*wire
	flushing bool
	tickAt   time.Duration
	// leading is the epoch and term of the Lead that the core last took.
	leading   link.UnitKey
	tokens    map[string]bool
	uploading []string
	calls     map[core.CallID]*executor
	lastCall  core.CallID
}

func (a *agent) soon(delay time.Duration, do func()) {
	a.w.after(delay, func() {
		if a.agent == a {
			do()
		}
	})
}

// post hands in an event. A nil agent is one that is down.
func (a *agent) post(event core.Event) {
	if a == nil || a.agent != a {
		return
	}
	a.core.Handle(a.instant(), event)
	if !a.flushing {
		a.flushing = true
		a.soon(a.w.between(0, ms/5), a.flush)
	}
}

func (a *agent) receive(m *master, frame *link.Down) {
	if a.w.tracing {
		a.w.note("%s <- %s %s", a.name, m.name, describeDown(frame))
	}
	for _, id := range frame.GetOrders().GetHardStop() {
		if app := a.w.app(id); a.w.now < app.earliestHardStop() {
			a.w.fail("P2: the hard stop of %s was ordered %v early", app.name, app.earliestHardStop()-a.w.now)
		}
	}
	followed := a.core.Follows(m.name)
	a.post(core.Received{Master: m.name, Frame: frame})
	sender := link.UnitKey{Epoch: frame.Epoch, Seq: frame.Term}
	if frame.GetLead() == nil || !a.core.Follows(m.name) {
		return
	}
	if !followed && sender.Compare(a.served) < 0 {
		a.w.fail("P2: %s follows the stale leader %s of term %d, after it served term %d", a.name, m.name, frame.Term, a.served.Seq)
	}
	if sender.Compare(a.leading) > 0 {
		a.leading = sender
	}
}

func (a *agent) flush() {
	a.flushing = false
	a.core.Handle(a.instant(), core.Tick{})
	for _, effect := range a.core.Flush() {
		if a.crashIn--; a.crashIn == 0 {
			a.crash(a.w.between(ms, 500*ms))
		}
		if a.agent != a {
			return
		}
		a.carryOut(effect)
	}
	if at := a.core.Deadline() + a.bootedAt; at < a.tickAt || a.tickAt <= a.w.now {
		a.tickAt = at
		a.soon(max(at-a.w.now, 0), func() {
			if a.tickAt == at {
				a.flush()
			}
		})
	}
}

func (a *agent) carryOut(effect core.Effect) {
	switch e := effect.(type) {
	case core.Write:
		a.soon(a.work(), func() { a.write(e.Records) })
	case core.Send:
		a.served = a.leading
		a.wires[e.Master].sendUp(e.Frame)
	case core.Redial:
		a.wires[e.Master].close()
	case core.Prepare:
		a.soon(a.work(), func() { a.prepare(e) })
	case core.Resize:
		a.soon(a.work(), func() { a.post(core.Resized{Container: e.Spec.Key}) })
	case core.Start:
		a.soon(ms/10, func() { a.askKeeper(e.Spec) })
	case core.Terminate:
		a.soon(a.work(), func() {
			a.terminate(e.Spec)
			a.post(core.Terminated{Key: e.Spec.Key})
		})
	case core.Sweep:
		a.soon(a.work(), func() { a.sweep(e.Spec) })
	case core.Release:
		a.soon(a.work(), func() { a.release(e.Spec) })
	case core.Upload:
		if !slices.Contains(a.uploading, e.App) {
			a.uploading = append(a.uploading, e.App)
		}
		a.upload(e.App)
	case core.UseToken:
		a.tokens[e.App] = true
		a.upload(e.App)
	case core.DropApp:
		delete(a.tokens, e.App)
		a.stopUploading(e.App)
	case core.Tell:
		a.soon(ms/10, func() { a.calls[e.Stream].hear(e.Event) })
	case core.Retire:
		if !a.condemned {
			a.w.fail("P2: %s was retired, and nobody asked for that: %s", a.name, e.Message)
		}
		a.wipe(a.w.between(ms, 100*ms))
	case core.Answer:
		if e.Err != nil {
			a.w.note("%s refuses a call: %v", a.name, e.Err)
		}
	}
}

// write becomes durable a moment before the core hears so.
func (a *agent) write(records []core.Record) {
	for _, record := range records {
		if record.Value == nil {
			delete(a.journal, record.Key)
		} else {
			a.journal[record.Key] = record.Value
		}
	}
	a.soon(ms/10, func() { a.post(core.Written{}) })
}

func (a *agent) stopUploading(app string) {
	a.uploading = slices.DeleteFunc(a.uploading, func(other string) bool { return other == app })
}

// upload is tried again with each token while the store hangs.
func (a *agent) upload(app string) {
	if !a.tokens[app] || !slices.Contains(a.uploading, app) || a.w.now < a.storeHangsUntil {
		return
	}
	a.stopUploading(app)
	done := core.Uploaded{App: app}
	for _, key := range slices.Sorted(maps.Keys(a.journal)) {
		if strings.HasPrefix(key, core.UploadPrefix(app)) {
			job := &logwire.Job{}
			a.w.must(job.UnmarshalVT(a.journal[key]))
			done.Keys = append(done.Keys, job.Key.Value())
		}
	}
	a.soon(a.w.between(ms, 30*ms), func() { a.post(done) })
}

// takeUpContainers tells the core what the keeper knows, and removes what the journal lacks.
func (a *agent) takeUpContainers() {
	for _, p := range a.kept {
		if p.pid != 0 || p.failure != "" {
			a.core.Handle(a.instant(), p.report())
		}
	}
	held := map[link.UnitKey]bool{}
	for _, unit := range a.core.Held() {
		held[unit.Key] = true
	}
	for _, p := range slices.Concat(a.kept, a.processes) {
		if !held[p.spec.Key] {
			a.w.checkKill(p, true)
			a.forget(p)
		}
	}
	a.containers = slices.DeleteFunc(a.containers, func(c *container) bool { return !held[c.key] })
	for _, c := range a.containers {
		a.detect(c)
	}
	for _, p := range a.processes {
		p.executor.subscribeSoon()
	}
}
