//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/reeve/reeve/agent/core"
	"github.com/reeve/reeve/agent/keeper"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
)

const volumeRetry = 10 * time.Second

// volumeDir is laid out as in Mesos, where a space stands for the slash of a nested role.
func (a *Agent) volumeDir(role, id string) (string, error) {
	role = strings.ReplaceAll(role, "/", " ")
	for _, name := range []string{role, id} {
		if !filepath.IsLocal(name) || name != filepath.Base(name) || name == "." {
			return "", fmt.Errorf("%q cannot name the directory of a volume", name)
		}
	}
	return filepath.Join(a.config.WorkDir, "volumes", "roles", role, id), nil
}

// eachVolume gives each of a unit's volumes with its data and the name of its
// link under root. The sandbox is its user's, so no path may lead out of it.
func (a *Agent) eachVolume(spec *core.Spec, visit func(data string, root *os.Root, name string) error) error {
	volumes := spec.Resources.Volumes()
	if len(volumes) == 0 {
		return nil
	}
	container := a.directory(spec.Root)
	root, err := os.OpenRoot(container)
	if err != nil {
		return err
	}
	defer root.Close()
	inner := "." + strings.TrimPrefix(a.directory(spec), container)
	for _, volume := range volumes {
		data, err := a.volumeDir(volume.Role, volume.ID)
		if err == nil {
			err = visit(data, root, filepath.Join(inner, volume.ContainerPath))
		}
		if err != nil {
			return fmt.Errorf("volume %q at %q: %w", volume.ID, volume.ContainerPath, err)
		}
	}
	return nil
}

// linkVolumes makes each volume's directory at its first use, and hands it to the unit's user.
func (a *Agent) linkVolumes(spec *core.Spec, account *keeper.User) error {
	return a.eachVolume(spec, func(data string, root *os.Root, name string) error {
		if err := os.MkdirAll(filepath.Dir(data), 0o755); err != nil {
			return err
		}
		if err := os.Mkdir(data, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		uid, gid := ownerIDs(account)
		if err := errors.Join(os.Lchown(data, uid, gid), root.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
			return err
		}
		if target, _ := root.Readlink(name); target == data {
			return nil
		}
		return root.Symlink(data, name)
	})
}

// unlinkVolumes lets an executor's next task use the same path. A link that is left does no harm.
func (a *Agent) unlinkVolumes(spec *core.Spec) {
	_ = a.eachVolume(spec, func(data string, root *os.Root, name string) error {
		if target, _ := root.Readlink(name); target == data {
			return root.Remove(name)
		}
		return nil
	})
}

// destroyVolume keeps trying, since the volume's next user must not find the old data.
func (a *Agent) destroyVolume(volume *link.DestroyVolume) {
	// No data can lie under a name that is refused.
	if data, err := a.volumeDir(volume.Role, volume.PersistenceId); err == nil {
		for err := sandbox.RemoveAll(data); err != nil; err = sandbox.RemoveAll(data) {
			a.log.Warn("cannot remove a destroyed volume; will try again", "path", data, "error", err)
			if !a.pause(volumeRetry) {
				return
			}
		}
	}
	a.post(core.VolumeDestroyed{Key: volume.GetKey().Value()})
}
