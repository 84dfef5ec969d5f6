// Package journal is the agent's durable store: checksummed records in one
// bbolt file. It knows nothing of what the records mean.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
)

// reservedBytes of disk are claimed up front, so that an agent whose tasks
// have filled the disk can still record why it stops them.
const reservedBytes = 4 << 20

var (
	recordsBucket = []byte("records")
	headerBucket  = []byte("header")
	headerKey     = []byte("header")
)

// Change sets one record, or deletes it if Value is nil.
type Change struct {
	Key   string
	Value []byte
}

// Journal is safe for concurrent use.
type Journal struct {
	db   *bbolt.DB
	file fs.FileInfo
}

// Open opens the journal at path, and makes it if there is none. A file that
// cannot be trusted gives ErrDamaged or ErrNewer, and is left untouched.
func Open(path string) (*Journal, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
	} else if err == nil {
		err = verify(path, info.Size())
	}
	if err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{FreelistType: bbolt.FreelistMapType, NoStatistics: true})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if info, err = os.Stat(path); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Journal{db, info}, nil
}

// create makes the file under another name first, so an empty journal is never a new one.
func create(path string) error {
	draft := path + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	db, err := bbolt.Open(draft, 0o600, nil)
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		if _, err := tx.CreateBucket(recordsBucket); err != nil {
			return err
		}
		bucket, err := tx.CreateBucket(headerBucket)
		if err != nil {
			return err
		}
		return bucket.Put(headerKey, header{version: version, fileBytes: reservedBytes}.encode())
	})
	if err = errors.Join(err, db.Close()); err == nil {
		err = reserve(draft)
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func reserve(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// Written blocks, unlike merely allocated ones, make later syncs cheap.
	if _, err := file.Write(make([]byte, max(reservedBytes-size, 0))); err != nil {
		return err
	}
	return file.Sync()
}

// Removed reports whether the file has lost its name, so that no restart would find it.
func (j *Journal) Removed() bool {
	_, err := j.stat()
	return errors.Is(err, ErrRemoved)
}

func (j *Journal) stat() (fs.FileInfo, error) {
	info, err := os.Stat(j.db.Path())
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !os.SameFile(info, j.file)) {
		return nil, ErrRemoved
	}
	return info, err
}

// Commit makes all the changes durable, or none. One call costs the same
// syncs however many changes it has, so callers gather what they can.
func (j *Journal) Commit(changes []Change) error {
	info, err := j.stat()
	if err != nil {
		return err
	}
	return j.db.Update(func(tx *bbolt.Tx) error {
		records, headers := tx.Bucket(recordsBucket), tx.Bucket(headerBucket)
		head, err := decodeHeader(headers.Get(headerKey))
		if err != nil {
			return err
		}
		for _, change := range changes {
			key := []byte(change.Key)
			head.sum -= storedChecksum(records.Get(key))
			if change.Value == nil {
				err = records.Delete(key)
			} else {
				sealed := seal(key, change.Value)
				head.sum += storedChecksum(sealed)
				err = records.Put(key, sealed)
			}
			if err != nil {
				return err
			}
		}
		head.fileBytes = uint64(info.Size())
		return headers.Put(headerKey, head.encode())
	})
}

// Scan visits, in key order, the records whose keys start with prefix,
// until visit returns false. A value is valid only during its visit.
func (j *Journal) Scan(prefix string, visit func(key string, value []byte) bool) error {
	return j.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(recordsBucket).Cursor()
		for key, sealed := cursor.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, sealed = cursor.Next() {
			value, err := unseal(key, sealed)
			if err != nil {
				return err
			}
			if !visit(string(key), value) {
				break
			}
		}
		return nil
	})
}

// Close waits for calls in progress.
func (j *Journal) Close() error { return j.db.Close() }
