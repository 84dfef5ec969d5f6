//go:build linux

package agent

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/journal"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/pace"
)

// clock tells the host's uptime without a system call.
type clock struct {
	start  time.Time
	uptime time.Duration
}

func newClock() (clock, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return clock{time.Now(), time.Duration(now.Nano())}, err
}

func (c clock) now() core.Instant {
	wall := time.Now()
	return core.Instant{Wall: wall, Uptime: c.uptime + wall.Sub(c.start)}
}

func (a *Agent) post(event core.Event) { a.inbox.put(event) }

// loop feeds the core. Nothing that it calls may block.
func (a *Agent) loop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	queued := backlog{}
	for {
		select {
		case <-a.ctx.Done():
			return
		case <-a.inbox.ready:
		case <-timer.C:
		}
		events := a.inbox.take()
		for _, event := range events {
			queued.answered(event)
		}
		effects, deadline := a.decide(events)
		for _, effect := range effects {
			queued.asked(effect)
			a.carryOut(effect)
		}
		if len(queued) > fewSteps {
			time.Sleep(min(gatheringTime, time.Duration(len(queued))*quickestStep))
		}
		timer.Reset(deadline - a.clock.now().Uptime)
	}
}

func (a *Agent) decide(events []core.Event) ([]core.Effect, time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.clock.now()
	a.core.Handle(now, core.Tick{})
	for _, event := range events {
		a.core.Handle(now, event)
		received, _ := event.(core.Received)
		if lead := received.Frame.GetLead(); lead != nil && a.config.FollowMasters && a.core.Follows(received.Master) {
			a.masters.connect(lead.Masters)
		}
	}
	return a.core.Flush(), a.core.Deadline()
}

func (a *Agent) carryOut(effect core.Effect) {
	switch e := effect.(type) {
	case core.Write:
		a.writes <- e
	case core.Send:
		a.masters.send(e.Master, e.Frame)
	case core.Redial:
		a.masters.hangUp(e.Master)
	case core.Prepare:
		a.beginPrepare(e)
	case core.CancelPrepare:
		a.cancelWork(e.Key)
	case core.Resize:
		go a.setUp.run(func() { a.resize(e) })
	case core.Start:
		a.start(e.Spec)
	case core.Watch:
		a.watchChecks(e.Spec)
	case core.Terminate:
		a.cancelWork(e.Spec.Key)
		go a.tearDown.run(func() { a.terminate(e.Spec) })
	case core.Sweep:
		a.cancelWork(e.Spec.Key)
		go a.tearDown.run(func() { a.sweep(e) })
	case core.Release:
		go a.tearDown.run(func() { a.release(e) })
	case core.DestroyVolume:
		go a.destroyVolume(e.Volume)
	case core.Upload:
		if e.Awaited {
			a.uploader.Hurry(e.App)
		}
		a.uploader.Wake(e.App)
	case core.UseToken:
		a.uploader.SetToken(e.App, e.Token)
	case core.DropApp:
		a.uploader.Forget(e.App)
	case core.Answer:
		a.calls.answer(e.Call, e.Err)
	case core.Tell:
		a.calls.tell(e.Stream, e.Event)
	case core.CloseStream:
		a.calls.tell(e.Stream, nil)
	case core.Retire:
		a.fail(retirement{e.Message})
	case core.Notice:
		if e.Warning {
			a.log.Warn(e.Text)
		} else {
			a.log.Info(e.Text)
		}
	case core.Finished:
		log := a.log.Debug
		if e.Status.GetSource() == mesos.TaskStatus_SOURCE_AGENT && e.Status.GetState() != mesos.TaskState_TASK_KILLED {
			log = a.log.Info
		}
		log("task ended", "framework", e.App, "task", e.Status.GetTaskId().GetValue(), "state", e.Status.GetState(), "message", e.Status.GetMessage())
	}
}

// writeJournal commits one write at a time, while the core gathers the next.
func (a *Agent) writeJournal() {
	for check := pace.Next(time.Second); ; {
		select {
		case <-a.ctx.Done():
			return
		case <-check:
			if check = pace.Next(time.Second); a.journal.Removed() {
				a.fail(journal.ErrRemoved)
			}
			continue
		case write := <-a.writes:
			if !a.commit(write.Records) {
				return
			}
		}
		if a.firstWrite != nil {
			a.firstWrite()
			a.firstWrite = nil
		}
		a.post(core.Written{})
	}
}

// commit waits out a full disk: until then nothing starts, and what runs keeps running.
func (a *Agent) commit(records []core.Record) bool {
	changes := make([]journal.Change, len(records))
	for i, record := range records {
		changes[i] = journal.Change(record)
	}
	for attempt := 0; ; attempt++ {
		err := a.journal.Commit(changes)
		switch {
		case err == nil:
			return true
		case errors.Is(err, journal.ErrRemoved):
			a.fail(err)
			return false
		case attempt%60 == 0:
			a.log.Error("cannot write the journal, so no task starts or is reported until that is fixed", "error", err)
		}
		if !a.pause(time.Second) {
			return false
		}
	}
}
