//go:build linux

package agent

import (
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/resources"
)

// Enforcement is the value of --enforce: which limits hold.
type Enforcement struct{ Memory, Disk, Ports, CPU, Pids bool }

// EnforceAll is the default.
var EnforceAll = Enforcement{true, true, true, true, true}

type namedLimit struct {
	name string
	on   *bool
}

func (e *Enforcement) limits() []namedLimit {
	return []namedLimit{{"memory", &e.Memory}, {"disk", &e.Disk}, {"ports", &e.Ports}, {"cpu", &e.CPU}, {"pids", &e.Pids}}
}

// Type implements pflag.Value.
func (e *Enforcement) Type() string { return "limits" }

func (e *Enforcement) String() string {
	var names []string
	for _, limit := range e.limits() {
		if *limit.on {
			names = append(names, limit.name)
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ",")
}

// Set takes names joined by commas, or "none". The names of resources, mem and cpus, also do.
func (e *Enforcement) Set(text string) error {
	*e = Enforcement{}
	known := map[string]*bool{"mem": &e.Memory, "cpus": &e.CPU, "none": new(bool)}
	for _, limit := range e.limits() {
		known[limit.name] = limit.on
	}
	for name := range strings.SplitSeq(text, ",") {
		on := known[strings.TrimSpace(name)]
		if on == nil {
			return fmt.Errorf("%q is not a limit: give some of %s, or none", name, &EnforceAll)
		}
		*on = true
	}
	return nil
}

// hostResources believes what the flag gives, and detects the rest as Mesos does.
func hostResources(flag, workDir string) (resources.Set, error) {
	set, given, err := resources.Parse(flag)
	if err != nil {
		return set, fmt.Errorf("--resources: %w", err)
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return set, fmt.Errorf("measuring memory: %w", err)
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(workDir, &disk); err != nil {
		return set, fmt.Errorf("measuring the disk of %s: %w", workDir, err)
	}
	for name, detected := range map[string]resources.Set{
		"cpus":  resources.NewScalar("cpus", int64(runtime.NumCPU())*1000),
		"mem":   resources.NewScalar("mem", forTasks(system.Totalram*uint64(system.Unit), 1<<30)),
		"disk":  resources.NewScalar("disk", forTasks(disk.Blocks*uint64(disk.Frsize), 5<<30)),
		"ports": resources.MustParse("ports:[31000-32000]"),
	} {
		if !given[name] {
			set = set.Add(detected)
		}
	}
	return set, nil
}

// forTasks leaves the host a reserve, but at most half, and gives thousandths of a megabyte.
func forTasks(bytes, reserve uint64) int64 { return int64((bytes-min(reserve, bytes/2))>>20) * 1000 }
