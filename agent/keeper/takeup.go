//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/link"
)

// takeUpOutputs opens the pipes of a keeper that died, through the processes that still hold them.
func (s *server) takeUpOutputs() {
	began := time.Now()
	searches, byInode := map[link.UnitKey]*search{}, map[uint64]*pipe{}
	for key, report := range s.records.latest {
		if report.Output == nil {
			continue
		}
		searches[key] = s.findPipes(report, began)
		for _, p := range searches[key].found {
			byInode[p.inode] = p
		}
	}
	s.mover.lanes.completeMoves(byInode)
	for key, search := range searches {
		report := s.records.latest[key]
		o := s.addOutput(key, report.Output.Container.Value(), search.found)
		if o.loss = search.loss(); o.loss != nil {
			report.OutputError = errorText(o.loss)
		}
		s.reportIfWhole(key)
	}
}

// search is for the pipes of one task.
type search struct {
	mover   *mover
	missing []*keeperpb.Output_Pipe
	found   []*pipe
	refusal error
}

func (s *server) findPipes(report *keeperpb.Report, since time.Time) *search {
	search := &search{mover: s.mover, missing: slices.Clone(report.Output.Pipes)}
	if main, alive := cgroups.ReadProcess(int(report.Pid)); alive && main.Born <= time.Duration(report.BornBy) {
		if !s.tree.HasCgroups() {
			search.lookIn(main.Parent) // the subreaper, which never closes or hides them
		}
		search.lookIn(main.Pid)
	}
	if len(search.missing) > 0 {
		pids, _ := s.tree.ListPids(report.Output.Container.Value(), since) // the container may be gone
		for _, pid := range pids {
			search.lookIn(pid)
		}
	}
	return search
}

func (s *search) lookIn(pid int) {
	if len(s.missing) == 0 {
		return
	}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	s.noteRefusal(err)
	for _, entry := range entries {
		target, err := os.Readlink(dir + entry.Name())
		s.noteRefusal(err)
		s.missing = slices.DeleteFunc(s.missing, func(wanted *keeperpb.Output_Pipe) bool {
			if target != fmt.Sprintf("pipe:[%d]", wanted.Inode) {
				return false
			}
			fd, err := reopenPipe(dir+entry.Name(), target)
			if s.noteRefusal(err); err == nil {
				s.found = append(s.found, &pipe{mover: s.mover, inode: wanted.Inode, path: wanted.Path, fd: park(fd)})
			}
			return err == nil
		})
	}
}

func (s *search) loss() error {
	switch {
	case len(s.missing) == 0:
		return nil
	case s.refusal != nil:
		return fmt.Errorf("the new keeper cannot reach the task's pipes, so the task will block when they are full: %w", s.refusal)
	}
	return errors.New("the task's pipes went, with what they held, while no keeper ran")
}

// noteRefusal passes over a process or a descriptor that has just gone.
func (s *search) noteRefusal(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.refusal = err
	}
}

// reopenPipe opens nothing but the pipe with this name, though the task may put any file at path meanwhile.
func reopenPipe(path, name string) (int, error) {
	pinned, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pinned)
	if target, _ := os.Readlink(ownFD(pinned)); target != name {
		return 0, fs.ErrNotExist
	}
	return unix.Open(ownFD(pinned), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}
