//go:build linux

package keeper

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/link"
)

// output is a task's pipes. The server's lock guards it.
type output struct {
	record    *keeperpb.Output
	pipes     []*pipe
	open      int
	finishing bool
	// loss is the first that has not been reported.
	loss error
}

func (s *server) addOutput(key, container link.UnitKey, pipes []*pipe) *output {
	o := &output{record: &keeperpb.Output{Container: container.Proto()}, pipes: pipes, open: len(pipes)}
	s.outputs[key] = o
	for _, p := range pipes {
		o.record.Pipes = append(o.record.Pipes, &keeperpb.Output_Pipe{Inode: p.inode, Path: p.path})
		p.watch(func(loss error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			o.open, o.loss = o.open-1, cmp.Or(o.loss, loss)
			if s.outputs[key] == o {
				s.reportIfWhole(key)
			}
		})
	}
	return o
}

// reportIfWhole repeats a task's end once its last pipe is closed.
func (s *server) reportIfWhole(key link.UnitKey) {
	if s.outputs[key].open > 0 {
		return
	}
	if latest := s.records.latest[key]; hasEnded(latest) {
		again := proto.CloneOf(latest)
		s.describeOutput(key, again)
		_ = s.records.add(again) // if this is not written, the next keeper finds no pipes
		s.agent.send(again)
	} else if latest == nil && s.jobs[jobID{key: key}] == nil {
		delete(s.outputs, key) // it was forgotten
	}
	s.noteIdle()
}

// describeOutput completes a report, and drops an output of which this is the last.
func (s *server) describeOutput(key link.UnitKey, report *keeperpb.Report) {
	o := s.outputs[key]
	if o == nil {
		return
	}
	report.Output, report.OutputError = o.record, ""
	if o.loss != nil {
		report.OutputError, o.loss = errorText(o.loss), nil
	}
	if o.open == 0 && hasEnded(report) {
		report.Output = nil
		delete(s.outputs, key)
	}
}

// finish does nothing on a nil output.
func (o *output) finish() {
	if o == nil || o.finishing {
		return
	}
	o.finishing = true
	for _, p := range o.pipes {
		go p.finish()
	}
}
