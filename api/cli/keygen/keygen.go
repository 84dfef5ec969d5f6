// Package keygen writes key files.
package keygen

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/reeve/reeve/api/transport"
)

// Cluster writes a new cluster key to path, and its public certificate to path.crt.
func Cluster(out io.Writer, path string) error {
	key, err := transport.NewKey()
	if err != nil {
		return err
	}
	if err := write(key, path); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, `Wrote the cluster key %[1]s (%[2]s). Keep it secret.
  masters: --cluster-key %[1]s
  agents:  --cluster-key with a key from: reeve keygen --agent --cluster-key %[1]s FILE
  clients: --ca-file %[1]s.crt (curl: --cacert), which is public
`, path, key.Fingerprint())
	return err
}

// Agent writes the agent key of a cluster key to path, and the agents' public certificate to path.crt.
func Agent(out io.Writer, clusterKey, path string) error {
	key, err := transport.ReadKey(clusterKey)
	if err != nil {
		return err
	}
	if err := write(key.ForAgents(), path); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, `Wrote the agent key %[1]s (%[2]s). Keep it secret.
  agents: --cluster-key %[1]s
  clients that call agents directly: curl --cacert %[1]s.crt
`, path, key.Fingerprint())
	return err
}

func write(key *transport.Key, path string) error {
	text, err := key.Marshal()
	if err != nil {
		return err
	}
	if err := create(path, text, 0o600); err != nil {
		return err
	}
	if err := create(path+".crt", key.CA(key.Role()), 0o644); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// create never replaces a file: a cluster whose key is lost takes no new node.
func create(path string, text []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a cluster may depend on it: choose another name, or remove it first", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
