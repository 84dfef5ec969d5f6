//go:build linux

package cgroups

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// unified stands for cgroup v2 among the names of v1 controllers, as in /proc/PID/cgroup.
const unified = ""

// mount shows the cgroup root of a hierarchy at the directory point.
type mount struct{ root, point string }

// mountTable has the hierarchies that reeve uses, by controller.
type mountTable map[string]mount

// parentDirs has, by controller, the directory to make a subtree in, or "" if that is out of reach.
type parentDirs map[string]string

func readMounts() (mountTable, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	return parseMounts(string(text)), err
}

func parseMounts(mountinfo string) mountTable {
	table := mountTable{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		place, filesystem := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(filesystem) < 3 {
			continue
		}
		add := func(controller string) {
			if known, ok := table[controller]; !ok || known.point == place[4] {
				table[controller] = mount{root: place[3], point: place[4]}
			}
		}
		switch filesystem[0] {
		case "cgroup2":
			add(unified)
		case "cgroup":
			for option := range strings.SplitSeq(filesystem[2], ",") {
				if option == "memory" || option == "cpu" || option == "pids" || option == "freezer" {
					add(option)
				}
			}
		}
	}
	return table
}

// cgroupsOf returns the directories of a process's cgroups.
func (m mountTable) cgroupsOf(pid int) parentDirs { return m.resolve(readMembership(pid)) }

func (m mountTable) resolve(membership string) parentDirs {
	dirs := parentDirs{}
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			mount, mounted := m[controller]
			if !mounted {
				continue
			}
			dirs[controller] = ""
			// A path outside the cgroup namespace begins with "/..".
			if path, err := filepath.Rel(mount.root, fields[2]); err == nil && filepath.IsLocal(path) && !strings.HasPrefix(fields[2], "/..") {
				dirs[controller] = filepath.Join(mount.point, path)
			}
		}
	}
	return dirs
}

// makeRoot makes the cgroup that --cgroup-root names, wherever it can. The
// name is a path within each hierarchy, or a directory in one of them.
func (m mountTable) makeRoot(root string) parentDirs {
	root = filepath.Join("/", root)
	path := root
	for _, mount := range m {
		if rest, ok := strings.CutPrefix(root+"/", mount.point+"/"); ok && len(rest) < len(path) {
			path = rest
		}
	}
	dirs := parentDirs{}
	for controller, mount := range m {
		dirs[controller] = filepath.Join(mount.point, path)
		if controller != "freezer" {
			_ = os.MkdirAll(dirs[controller], 0o755) // making the subtree reports what is missing
		}
	}
	return dirs
}

// readMembership gives "" for a process that is gone.
func readMembership(pid int) string {
	text, _ := readControl("/proc/" + strconv.Itoa(pid) + "/cgroup")
	return string(text)
}
