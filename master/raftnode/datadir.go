package raftnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/google/uuid"
	"github.com/hashicorp/raft"
)

const (
	dataVersion  = 1
	identityFile = "identity.json"
	logFile      = "log.db"
	snapshotFile = "snapshot"
)

// identity says which server a data dir belongs to. That server's log and
// snapshot lie in a subdirectory named after its ID, so replacing this one
// file switches from one history to another atomically.
type identity struct {
	Version int           `json:"version"`
	ID      raft.ServerID `json:"server_id"`
	// Creating is set until the log exists. After that, a missing log is damage.
	Creating bool `json:"creating,omitempty"`
	// Supersedes lists the servers of the history that a recovery or restore ended.
	Supersedes []raft.ServerID `json:"supersedes,omitempty"`
	RebuiltAt  time.Time       `json:"rebuilt_at,omitzero"`
	// SupersededBy is the address of a master that ended this server's history.
	SupersededBy string `json:"superseded_by,omitempty"`
}

func newIdentity() identity {
	return identity{Version: dataVersion, ID: raft.ServerID(uuid.NewString())}
}

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path string
	lock *flock.Flock
}

func lockDataDir(path string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the data dir: %w", err)
	}
	lock := flock.New(filepath.Join(path, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock the data dir: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("%s is in use by a running master: stop it, or give this one its own --work-dir", path)
	}
	return &dataDir{path: path, lock: lock}, nil
}

func (d *dataDir) unlock() { _ = d.lock.Close() }

func (d *dataDir) serverDir(id raft.ServerID) string { return filepath.Join(d.path, string(id)) }

// readIdentity returns fs.ErrNotExist for a dir that no master has used.
func (d *dataDir) readIdentity() (identity, error) {
	var self identity
	path := filepath.Join(d.path, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if logs, _ := fs.Glob(os.DirFS(d.path), "*/"+logFile); len(logs) > 0 {
			return self, damaged(path, errors.New("it is missing, beside a Raft log"))
		}
	}
	if err != nil {
		return self, err
	}
	if err := json.Unmarshal(data, &self); err != nil {
		return self, damaged(path, err)
	}
	if self.Version > dataVersion {
		return self, fmt.Errorf("%s: %w", path, tooNew(self.Version, dataVersion))
	}
	if self.Version < 1 || uuid.Validate(string(self.ID)) != nil {
		return self, damaged(path, errors.New("it has no version or no server ID"))
	}
	return self, nil
}

func (d *dataDir) writeIdentity(self identity) error {
	data, err := json.Marshal(self)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(d.path, identityFile), append(data, '\n'), 0o600, renameio.WithTempDir(d.path)); err != nil {
		return err
	}
	return syncDir(d.path)
}

// identify returns the dir's identity, and makes one if the dir is new.
func (d *dataDir) identify() (identity, error) {
	self, err := d.readIdentity()
	if errors.Is(err, fs.ErrNotExist) {
		self = newIdentity()
		self.Creating = true
		err = d.writeIdentity(self)
	}
	if err != nil || !self.Creating {
		return self, err
	}
	if err := createLog(d.serverDir(self.ID), 0); err != nil {
		return self, err
	}
	self.Creating = false
	return self, d.writeIdentity(self)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

var errTooNew = errors.New("written by a newer reeve")

func tooNew(found, known int) error {
	return fmt.Errorf("%w (format %d; this one reads up to %d) and left untouched: upgrade reeve", errTooNew, found, known)
}

func damaged(path string, cause error) error {
	if errors.Is(cause, errTooNew) || errors.Is(cause, fs.ErrPermission) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return fmt.Errorf("%s is damaged (%v) and was left untouched. If the other masters have a leader, "+
		"move this work dir away and start the master again, to have it rejoin; otherwise use `reeve restore` with a backup", path, cause)
}
