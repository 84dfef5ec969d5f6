//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/pace"
)

const (
	pressureCheck = time.Second
	longestPause  = time.Hour
	// restFactor keeps the collector's walks to a small share of one core, however many sandboxes there are.
	restFactor = 20
	// victimsAtOnce bounds the memory of a walk under disk pressure.
	victimsAtOnce = 16384
)

// Policy says when the sandboxes of ended tasks are removed.
type Policy struct {
	// MaxAge counts from the task's end.
	MaxAge time.Duration
	// Headroom is the share of the file system's blocks and inodes to keep free.
	Headroom float64
}

// DefaultPolicy is Mesos's.
func DefaultPolicy() Policy { return Policy{MaxAge: 7 * 24 * time.Hour, Headroom: 0.1} }

// FreeShare gives the free share of the work dir's blocks or inodes, whichever is less.
func (t *Tree) FreeShare() float64 {
	var stat unix.Statfs_t
	if unix.Statfs(t.workDir, &stat) != nil || stat.Blocks == 0 {
		return 1
	}
	// As df does, leave out the blocks that are reserved.
	share := float64(stat.Bavail) / float64(max(stat.Blocks-stat.Bfree+stat.Bavail, 1))
	if stat.Files > 0 {
		share = min(share, float64(stat.Ffree)/float64(stat.Files))
	}
	return share
}

// Collect removes sandboxes until ctx ends. Call it once every live sandbox is adopted.
func (t *Tree) Collect(ctx context.Context, policy Policy, log hclog.Logger) {
	c := collector{Tree: t, policy: policy, log: log, freeShare: t.FreeShare}
	var rested, due time.Time
	for {
		if start := time.Now(); start.After(rested) && (start.After(due) || c.pressed()) {
			walked := c.collect(ctx, start)
			rested = time.Now().Add(restFactor * walked)
			due = start.Add(min(policy.MaxAge/10, longestPause))
		}
		select {
		case <-ctx.Done():
			return
		case <-pace.Next(pressureCheck):
		}
	}
}

type collector struct {
	*Tree
	policy    Policy
	log       hclog.Logger
	freeShare func() float64
	// warned is when each of the last few failures was logged.
	warned map[string]time.Time
}

// rank orders what goes first under disk pressure.
type rank int

const (
	savedSandbox rank = iota
	unsavedSandbox
	unsavedOutput
)

// garbage is a sandbox or an output file of a unit that has ended.
type garbage struct {
	path  string
	rank  rank
	ended time.Time
}

func compareGarbage(a, b garbage) int {
	if a.rank != b.rank {
		return int(a.rank - b.rank)
	}
	if order := a.ended.Compare(b.ended); order != 0 {
		return order
	}
	return strings.Compare(a.path, b.path)
}

func (c *collector) pressed() bool { return c.freeShare() < c.policy.Headroom }

// collect removes what is too old and then, while the disk is short, the rest
// in order. It returns the cpu time that it spent on garbage that it kept. A rest
// that followed the time waited, or the backlog, would lengthen the next walk and
// so the next rest.
func (c *collector) collect(ctx context.Context, now time.Time) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var after garbage
	for {
		start, removing, seen, expired := threadCPU(), time.Duration(0), 0, 0
		pressed := c.pressed()
		var victims []garbage
		trim := func() {
			slices.SortFunc(victims, compareGarbage)
			victims = victims[:min(len(victims), victimsAtOnce)]
		}
		c.walk(ctx, pressed, func(g garbage) {
			if seen++; now.Sub(g.ended) >= c.policy.MaxAge {
				began := threadCPU()
				c.remove(ctx, g)
				removing += threadCPU() - began
				expired++
			} else if pressed && compareGarbage(g, after) > 0 && (g.rank == savedSandbox || now.Sub(g.ended) >= uploadChance) {
				if victims = append(victims, g); len(victims) == 2*victimsAtOnce {
					trim()
				}
			}
		})
		walked := (threadCPU() - start - removing) / time.Duration(max(seen, 1)) * time.Duration(seen-expired)
		trim()
		removed := 0
		for ; removed < len(victims) && c.pressed() && ctx.Err() == nil; removed++ {
			after = victims[removed]
			c.remove(ctx, after)
		}
		if removed > 0 {
			c.log.Info("the disk is short, so sandboxes were removed early", "count", removed, "unsaved_logs_too", after.rank == unsavedOutput)
		}
		if removed < victimsAtOnce {
			return walked
		}
	}
}

func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // fails only for an unknown clock
	return time.Duration(used.Nano())
}

// uploadChance is how long output is safe from disk pressure, so that a full
// disk does not take logs that a healthy store is about to get.
const uploadChance = time.Minute

// walk visits all garbage. A directory that cannot be listed has none. It
// also finishes any removeParents that an earlier agent process did not.
func (c *collector) walk(ctx context.Context, ranked bool, visit func(garbage)) {
	each := func(dir string, visit func(name string)) {
		file, err := os.Open(dir)
		if err == nil {
			defer file.Close()
			err = eachName(file, func(name string) bool {
				visit(name)
				return ctx.Err() == nil
			})
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.warn("cannot list sandboxes", dir, err)
		}
	}
	consider := func(path, keyText string, mine bool, r rank) {
		key, err := link.ParseKey(keyText)
		if err != nil || mine && c.unit(key) != nil {
			return
		}
		info, err := os.Lstat(path)
		if err != nil {
			return
		}
		if ranked && r == savedSandbox && hasUnsavedOutput(path) {
			r = unsavedSandbox
		}
		visit(garbage{path, r, info.ModTime()})
	}
	agents := filepath.Join(c.workDir, agentsDir)
	each(agents, func(agent string) {
		apps := filepath.Join(agents, agent, "frameworks")
		each(apps, func(app string) {
			executors, unused := filepath.Join(apps, app, "executors"), true
			each(executors, func(executor string) {
				unused = false
				runs, empty := filepath.Join(executors, executor, "runs"), true
				each(runs, func(run string) {
					empty = empty && run == latestLink
					consider(filepath.Join(runs, run), run, agent == c.agentID, savedSandbox)
				})
				if empty {
					c.removeParents(runs)
				}
			})
			if unused {
				c.removeIfEmpty(executors, filepath.Dir(executors))
			}
		})
	})
	each(c.outputDir(), func(name string) {
		consider(filepath.Join(c.outputDir(), name), strings.TrimSuffix(name, filepath.Ext(name)), true, unsavedOutput)
	})
}

// hasUnsavedOutput looks for output that still has its name in the output
// directory. A task that misleads it changes only its own sandbox's turn.
func hasUnsavedOutput(sandbox string) bool {
	dir, err := os.Open(sandbox)
	if err != nil {
		return false
	}
	defer dir.Close()
	linked := func(parent *os.File) bool {
		return slices.ContainsFunc(logwire.Streams[:], func(s logwire.Stream) bool {
			var stat unix.Stat_t
			return unix.Fstatat(int(parent.Fd()), s.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Nlink > 1 && stat.Size > 0
		})
	}
	found := linked(dir)
	members, err := openDir(int(dir.Fd()), membersDir)
	if err != nil {
		return found
	}
	defer members.Close()
	_ = eachName(members, func(name string) bool {
		if member, err := openDir(int(members.Fd()), name); err == nil {
			found = found || linked(member)
			member.Close()
		}
		return !found
	})
	return found
}

func (c *collector) remove(ctx context.Context, g garbage) {
	switch err := removeTree(ctx, g.path); {
	case ctx.Err() != nil:
	case err != nil:
		// The attempt must not make the sandbox young again.
		_ = os.Chtimes(g.path, g.ended, g.ended)
		c.warn("cannot remove a sandbox", g.path, err)
	case g.rank != unsavedOutput:
		c.removeParents(filepath.Dir(g.path))
	}
}

// removeParents removes what leads to no run any more, from an executor's runs up to its framework's directory.
func (c *collector) removeParents(runs string) {
	c.layout.Lock()
	defer c.layout.Unlock()
	latest := filepath.Join(runs, latestLink)
	if errors.Is(unix.Access(latest, unix.F_OK), unix.ENOENT) {
		_ = unix.Unlink(latest)
	}
	executors := filepath.Dir(filepath.Dir(runs))
	removeWhileEmpty(runs, filepath.Dir(runs), executors, filepath.Dir(executors))
}

func (c *collector) removeIfEmpty(dirs ...string) {
	c.layout.Lock()
	defer c.layout.Unlock()
	removeWhileEmpty(dirs...)
}

func removeWhileEmpty(dirs ...string) {
	for _, dir := range dirs {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			return
		}
	}
}

// warn logs a failure, but not each time that it recurs.
func (c *collector) warn(message, path string, err error) {
	if time.Since(c.warned[path]) < longestPause {
		return
	}
	if c.warned == nil || len(c.warned) >= namesAtOnce {
		c.warned = map[string]time.Time{}
	}
	c.warned[path] = time.Now()
	c.log.Warn(message, "path", path, "error", err)
}
