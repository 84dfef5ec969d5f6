//go:build linux

package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/cgroups"
)

const (
	firstTaskPort, lastTaskPort = 31000, 32000
	enoughOpenFiles             = 16384
	enoughDiskBytes             = 1 << 30
)

// checkCgroups does what an agent does at its start, in a scratch subtree.
func checkCgroups(ctx context.Context, root string) []Finding {
	const check = "cgroups"
	const fix = "run the agent as root, or in a systemd unit with Delegate=yes, or name a writable cgroup with --cgroup-root"
	scratch, err := os.MkdirTemp("", "reeve-doctor")
	if err != nil {
		return []Finding{{check, Fail, err.Error(), "set TMPDIR to a writable directory"}}
	}
	defer os.RemoveAll(scratch)
	tree, err := cgroups.Open(cgroups.Config{WorkDir: scratch, Root: root})
	if err != nil {
		return []Finding{{check, Fail, err.Error(), fix}}
	}
	var findings []Finding
	for _, warning := range tree.Warnings() {
		findings = append(findings, Finding{check, Warn, warning, fix})
	}
	if err := tree.Remove(ctx); err != nil {
		findings = append(findings, Finding{check, Fail, "cannot remove a cgroup: " + err.Error(), fix})
	}
	if len(findings) == 0 {
		return []Finding{{check, OK, "tasks can be contained, with memory, cpu and pids limits", ""}}
	}
	return findings
}

func checkTaskPorts() Finding {
	var low, high int
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		_, err = fmt.Sscan(string(text), &low, &high)
	}
	if err != nil {
		return Finding{"task ports", Warn, "cannot read the kernel's ephemeral ports: " + err.Error(), "mount /proc"}
	}
	return judgeEphemeralPorts(low, high)
}

func judgeEphemeralPorts(low, high int) Finding {
	if low <= lastTaskPort && high >= firstTaskPort {
		return Finding{"task ports", Warn,
			fmt.Sprintf("the kernel's ephemeral ports %d-%d overlap the default task ports %d-%d, so a task may find its port taken", low, high, firstTaskPort, lastTaskPort),
			"sysctl -w net.ipv4.ip_local_port_range='32768 60999', or give the agent other ports in --resources"}
	}
	return Finding{"task ports", OK, fmt.Sprintf("%d-%d are clear of the kernel's ephemeral ports", firstTaskPort, lastTaskPort), ""}
}

func checkClock() Finding {
	if state, err := unix.Adjtimex(&unix.Timex{}); err != nil || state == unix.TIME_ERROR {
		return Finding{"clock", Warn, "the kernel does not report a synchronised clock; no deadline depends on it, but the times shown do", "timedatectl set-ntp true"}
	}
	return Finding{"clock", OK, "synchronised", ""}
}

func checkOpenFiles() Finding {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil || limit.Max < enoughOpenFiles {
		return Finding{"open files", Warn, fmt.Sprintf("the limit is %d, and a master needs one for each agent and client, an agent three for each task", limit.Max), "set LimitNOFILE=1048576 in the unit"}
	}
	return Finding{"open files", OK, fmt.Sprintf("the limit is %d", limit.Max), ""}
}

func checkWorkDir(dir string) Finding {
	const check = "work dir"
	// The daemons make a missing work dir, so its nearest ancestor decides.
	existing := filepath.Clean(dir)
	for _, err := os.Stat(existing); errors.Is(err, fs.ErrNotExist) && existing != filepath.Dir(existing); _, err = os.Stat(existing) {
		existing = filepath.Dir(existing)
	}
	var disk unix.Statfs_t
	err := unix.Access(existing+"/.", unix.W_OK)
	if err == nil {
		err = unix.Statfs(existing, &disk)
	}
	free := disk.Bavail * uint64(disk.Bsize)
	switch {
	case err != nil:
		return Finding{check, Fail, fmt.Sprintf("cannot write in %s: %v", existing, err), "choose a directory that this user owns"}
	case disk.Type == unix.TMPFS_MAGIC:
		return Finding{check, Warn, dir + " is in memory, and is lost in a reboot", "choose a directory on a disk"}
	case free < enoughDiskBytes:
		return Finding{check, Warn, fmt.Sprintf("%s has only %s free", dir, humanize.IBytes(free)), "free some space, or choose a larger disk"}
	}
	return Finding{check, OK, fmt.Sprintf("%s has %s free", dir, humanize.IBytes(free)), ""}
}
