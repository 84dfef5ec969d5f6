//go:build linux

package cgroups

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const recordVersion = 1

// record is what an agent keeps outside its work dir, until the host reboots.
type record struct {
	Version  int    `json:"version"`
	WorkDir  string `json:"work_dir"`
	Identity string `json:"identity"`
	// Root is the Config.Root that led to Layout.
	Root   string `json:"root"`
	Layout layout `json:"layout"`

	path string
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// name is unique to the work dir, and valid for a cgroup and a systemd unit.
func (r record) name() string {
	hash := sha256.Sum256([]byte(r.WorkDir))
	return fmt.Sprintf("reeve-%.24s-%x", unsafeInName.ReplaceAllString(filepath.Base(r.WorkDir), "_"), hash[:8])
}

func (r record) plainDir() string { return filepath.Join(filepath.Dir(r.path), r.name()) }

// loadRecord returns a record with no layout if the work dir has none.
func loadRecord(workDir string) (record, error) {
	absolute, err := filepath.Abs(workDir)
	if err != nil {
		return record{}, err
	}
	dir, err := runtimeDir()
	if err != nil {
		return record{}, err
	}
	r := record{Version: recordVersion, WorkDir: resolveExisting(absolute)}
	r.path = filepath.Join(dir, r.name()+".json")
	text, err := os.ReadFile(r.path)
	if err != nil {
		return r, ignoreMissing(err)
	}
	return r, r.decode(text)
}

func (r *record) decode(text []byte) error {
	var stored record
	err := json.Unmarshal(text, &stored)
	if stored.Version > recordVersion {
		return fmt.Errorf("%s has version %d and this reeve reads %d: run the newer reeve that wrote it", r.path, stored.Version, recordVersion)
	}
	if err == nil && !stored.Layout.isNamed(r.name()) {
		err = errors.New("it names no subtree of this work dir")
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w): delete it, and start the agent as it was started before, so that it finds its tasks", r.path, err)
	}
	r.Identity, r.Root, r.Layout = stored.Identity, stored.Root, stored.Layout
	return nil
}

func (r record) save() error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(r.path, append(text, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(r.path)))
}

// inUse reports whether the recorded subtree has containers.
func (r record) inUse() (bool, error) {
	keys, err := newTree(r.Layout).List()
	return len(keys) > 0, err
}

// retire removes an unused subtree, with any idle keeper in it, so that it can be made anew.
func (r record) retire() error {
	if r.Layout.Name == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return newTree(r.Layout).remove(ctx, "")
}

// resolveExisting resolves the symlinks in as much of path as exists, so that a deleted work dir keeps its name.
func resolveExisting(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
}

// runtimeDir makes the directory of this user's records.
func runtimeDir() (string, error) {
	uid := os.Geteuid()
	dir := "/run/reeve"
	if uid != 0 {
		dir = "/tmp/reeve-" + strconv.Itoa(uid)
		if session := sessionDir(); session != "" {
			dir = filepath.Join(session, "reeve")
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("the agent records its cgroups in %s: %w", dir, err)
	}
	if !isPrivateDir(dir) {
		return "", fmt.Errorf("%s must be a directory that only user %d can write: remove it", dir, uid)
	}
	return dir, nil
}

// sessionDir is XDG_RUNTIME_DIR, which su and sudo leave unset or pointing at another user's.
func sessionDir() string {
	for _, dir := range []string{os.Getenv("XDG_RUNTIME_DIR"), "/run/user/" + strconv.Itoa(os.Geteuid())} {
		if isPrivateDir(dir) {
			return dir
		}
	}
	return ""
}

func isPrivateDir(dir string) bool {
	var stat unix.Stat_t
	return unix.Lstat(dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR && int(stat.Uid) == os.Geteuid() && stat.Mode&0o022 == 0
}
