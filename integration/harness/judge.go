package harness

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Marker finds a test's processes in /proc, without asking reeve. Its text is a
// unique number of seconds, about ten minutes, so that `sleep` can carry it.
type Marker struct {
	t    testing.TB
	text string
}

// NewMarker returns a new marker. What still carries it when the test ends is killed.
func NewMarker(t testing.TB) Marker {
	m := Marker{t, fmt.Sprintf("600.%012d", rand.Int64N(1e12))}
	t.Cleanup(func() {
		for _, pid := range m.PIDs() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return m
}

func (m Marker) String() string { return m.text }

// Sleep is a shell command that becomes one long-lived marked process.
func (m Marker) Sleep() string { return "exec sleep " + m.text }

// PIDs lists, in order, the live processes whose command line has the marker, other than reeve itself.
func (m Marker) PIDs() []int {
	return m.find(func(args []byte) bool { return !bytes.HasPrefix(args, []byte(Binary(m.t)+"\x00")) })
}

// Sleepers lists those that are `sleep`, and so leaves out shells and their passing forks.
func (m Marker) Sleepers() []int {
	return m.find(func(args []byte) bool {
		program, _, _ := bytes.Cut(args, []byte{0})
		return filepath.Base(string(program)) == "sleep"
	})
}

func (m Marker) find(match func(args []byte) bool) []int {
	entries, err := os.ReadDir("/proc")
	require.NoError(m.t, err)
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process that has just ended has no command line, or no file.
		args, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		if bytes.Contains(args, []byte(m.text)) && match(args) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// WaitSleepers waits until there are exactly count Sleepers, and returns them.
func (m Marker) WaitSleepers(count int) []int {
	m.t.Helper()
	var pids []int
	Eventually(m.t, fmt.Sprint(count, " marked sleeps"), func() error {
		if pids = m.Sleepers(); len(pids) != count {
			return fmt.Errorf("there are %d: %v", len(pids), pids)
		}
		return nil
	})
	return pids
}

// WaitGone waits until no process has the marker.
func (m Marker) WaitGone() {
	m.t.Helper()
	Eventually(m.t, "the marked processes to end", func() error {
		if pids := m.PIDs(); len(pids) > 0 {
			return fmt.Errorf("these are left: %v", pids)
		}
		return nil
	})
}

// Cgroups returns the directories of the cgroups, in every hierarchy, that hold
// one of the processes and not the test itself. It is empty for a rootless agent that has none.
func Cgroups(t testing.TB, pids ...int) []string {
	t.Helper()
	own := cgroupsOf(t, os.Getpid())
	var dirs []string
	for _, pid := range pids {
		dirs = append(dirs, slices.DeleteFunc(cgroupsOf(t, pid), func(dir string) bool { return slices.Contains(own, dir) })...)
	}
	slices.Sort(dirs)
	for _, dir := range dirs {
		require.DirExists(t, dir)
	}
	return slices.Compact(dirs)
}

func cgroupsOf(t testing.TB, pid int) []string {
	t.Helper()
	const root = "/sys/fs/cgroup"
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	require.NoError(t, err)
	var dirs []string
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if _, err := os.Stat(root + "/unified"); err == nil && hierarchy == "" {
			hierarchy = "unified"
		}
		dirs = append(dirs, filepath.Join(root, hierarchy, fields[2]))
	}
	return dirs
}

// WaitRemoved waits until none of the paths exists.
func WaitRemoved(t testing.TB, paths ...string) {
	t.Helper()
	Eventually(t, "paths to be removed", func() error {
		for _, path := range paths {
			if _, err := os.Lstat(path); !os.IsNotExist(err) {
				return fmt.Errorf("%s is left", path)
			}
		}
		return nil
	})
}

// WaitFile waits until a file ends in a newline, as one does after `echo`, and returns its text.
func WaitFile(t testing.TB, path string) string {
	t.Helper()
	var text []byte
	Eventually(t, path, func() (err error) {
		if text, err = os.ReadFile(path); err == nil && !bytes.HasSuffix(text, []byte("\n")) {
			return fmt.Errorf("it holds %q", text)
		}
		return err
	})
	return string(text)
}
