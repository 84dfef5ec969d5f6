//go:build linux

package cgroups

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	hybridMounts = `25 1 8:1 / / rw - ext4 /dev/sda1 rw
30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw,nsdelegate
31 25 0:27 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
34 25 0:30 /docker/abc /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
35 25 0:31 / /sys/fs/cgroup/freezer rw - cgroup cgroup rw,freezer
`
	hybridMembership = "6:freezer:/../out\n5:pids:/docker/other\n4:memory:/docker/abc/a:b\n3:cpu,cpuacct:/\n1:name=systemd:/x\n0::/user.slice\n"
)

func TestCgroupsAreFoundThroughTheirMounts(t *testing.T) {
	assert.Equal(t, parentDirs{
		unified:   "/sys/fs/cgroup/unified/user.slice",
		"cpu":     "/sys/fs/cgroup/cpu,cpuacct",
		"memory":  "/sys/fs/cgroup/memory/a:b",
		"pids":    "",
		"freezer": "",
	}, parseMounts(hybridMounts).resolve(hybridMembership))
}

func TestProcessNameCannotForgeFields(t *testing.T) {
	process, ok := parseProcess(9, []byte("9 (a) S 1 1 (b) R 7 8 8 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 600 0 0 0\n"))
	require.True(t, ok)
	assert.Equal(t, Process{Pid: 9, Parent: 7, Group: 8, Born: 6 * time.Second, User: 4 * clockTick, System: 6 * clockTick, Threads: 5}, process)
}

func TestRecordOpensUnlessNewerDamagedOrForeign(t *testing.T) {
	golden, err := os.ReadFile("testdata/record-v1.json")
	require.NoError(t, err)
	r := record{WorkDir: "/var/lib/reeve"}
	require.NoError(t, r.decode(golden))
	assert.Equal(t, "agent-1", r.Identity)
	assert.Equal(t, []string{"/sys/fs/cgroup/batch/" + r.name()}, r.Layout.dirs())

	assert.ErrorContains(t, r.decode([]byte(`{"version": 2, "layout": 1}`)), "run the newer reeve")
	assert.ErrorContains(t, r.decode(golden[:40]), "is damaged")
	assert.ErrorContains(t, r.decode([]byte(strings.Replace(string(golden), "batch/"+r.name(), "batch", 1))), "is damaged")
}

func FuzzKernelText(f *testing.F) {
	f.Add(hybridMounts, hybridMembership)
	f.Fuzz(func(t *testing.T, mountinfo, text string) {
		mounts := parseMounts(mountinfo)
		for controller := range mounts.resolve(text) {
			assert.Contains(t, mounts, controller)
		}
		parseProcess(1, []byte(text))
		counters(text).get("oom_kill")
	})
}
