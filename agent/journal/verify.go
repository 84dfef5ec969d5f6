package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"

	"github.com/cespare/xxhash/v2"
	"go.etcd.io/bbolt"

	"github.com/reeve/reeve/api/boltfile"
)

// version covers the layout of the file and the meaning of its records.
const version = 1

const checksumBytes = 8

var (
	// ErrDamaged means that records may be missing or wrong.
	ErrDamaged = errors.New("the journal is damaged")
	// ErrRemoved means that the file was deleted while it was open.
	ErrRemoved = errors.New("the journal was deleted")
	// ErrNewer means that a later release wrote the journal.
	ErrNewer = errors.New("the journal was written by a newer reeve")
)

// header shows what the records' own checksums cannot: that none is missing.
type header struct {
	version uint64
	// The file never shrinks below this size.
	fileBytes uint64
	// The sum of the records' checksums.
	sum uint64
}

func (h header) encode() []byte {
	var fields []byte
	for _, field := range []uint64{h.version, h.fileBytes, h.sum} {
		fields = binary.BigEndian.AppendUint64(fields, field)
	}
	return seal(headerKey, fields)
}

func decodeHeader(sealed []byte) (header, error) {
	fields, err := unseal(headerKey, sealed)
	if err != nil {
		return header{}, err
	}
	if len(fields) >= 8 && binary.BigEndian.Uint64(fields) > version {
		return header{}, fmt.Errorf("%w: its format is %d, and this release reads up to %d",
			ErrNewer, binary.BigEndian.Uint64(fields), version)
	}
	if len(fields) != 24 {
		return header{}, fmt.Errorf("%w: its header has %d bytes", ErrDamaged, len(fields))
	}
	return header{binary.BigEndian.Uint64(fields), binary.BigEndian.Uint64(fields[8:]), binary.BigEndian.Uint64(fields[16:])}, nil
}

func checksum(key, value []byte) uint64 { return xxhash.Sum64(key)*31 + xxhash.Sum64(value) }

func seal(key, value []byte) []byte {
	sealed := make([]byte, 0, checksumBytes+len(value))
	return append(binary.BigEndian.AppendUint64(sealed, checksum(key, value)), value...)
}

// storedChecksum is zero for an absent record.
func storedChecksum(sealed []byte) uint64 {
	if len(sealed) < checksumBytes {
		return 0
	}
	return binary.BigEndian.Uint64(sealed)
}

func unseal(key, sealed []byte) ([]byte, error) {
	if len(sealed) < checksumBytes || storedChecksum(sealed) != checksum(key, sealed[checksumBytes:]) {
		return nil, fmt.Errorf("%w: record %.64q fails its checksum", ErrDamaged, key)
	}
	return sealed[checksumBytes:], nil
}

// verify reads the whole file without writing to it.
func verify(path string, size int64) (err error) {
	if size < reservedBytes {
		return fmt.Errorf("%w: it was cut to %d bytes", ErrDamaged, size)
	}
	// bbolt trusts its pages: a bad one panics, or points outside the mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, fault)
		}
	}()
	var db *bbolt.DB
	if err = boltfile.Check(path); err == nil {
		db, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true})
	}
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if err := verifyRecords(tx, size); err != nil {
			return err
		}
		return verifyPages(tx)
	})
}

// verifyPages checks what only a later commit would use: the free list, the
// pages' lengths and the order of keys. It must follow verifyRecords, since
// bbolt's own check runs where a fault cannot be recovered.
func verifyPages(tx *bbolt.Tx) (err error) {
	pages, free := int(tx.Size())/tx.DB().Info().PageSize, 0
	for id := 2; id < pages; id++ {
		page, err := tx.Page(id)
		if err != nil {
			return err
		}
		if page.Type == "free" {
			free++
			continue
		}
		// bbolt's check would take memory for each page that this one claims.
		if id += page.OverflowCount; id >= pages {
			return fmt.Errorf("%w: page %d runs past the end", ErrDamaged, page.ID)
		}
	}
	for fault := range tx.Check(bbolt.WithKVStringer(lengthsOnly{})) {
		err = fmt.Errorf("%w: %w", ErrDamaged, fault)
	}
	if stats := tx.DB().Stats(); err == nil && stats.FreePageN != free {
		err = fmt.Errorf("%w: its free list names pages that it lacks", ErrDamaged)
	}
	return err
}

// lengthsOnly describes keys and values without reading them, since a damaged one may end outside the file.
type lengthsOnly struct{}

func (lengthsOnly) KeyToString(key []byte) string     { return fmt.Sprint(len(key), " bytes") }
func (lengthsOnly) ValueToString(value []byte) string { return fmt.Sprint(len(value), " bytes") }

func verifyRecords(tx *bbolt.Tx, size int64) error {
	records, headers := tx.Bucket(recordsBucket), tx.Bucket(headerBucket)
	if records == nil || headers == nil {
		return fmt.Errorf("%w: it has no header", ErrDamaged)
	}
	head, err := decodeHeader(headers.Get(headerKey))
	if err != nil {
		return err
	}
	if want := max(int64(head.fileBytes), tx.Size()); size < want {
		return fmt.Errorf("%w: it was cut from %d to %d bytes", ErrDamaged, want, size)
	}
	var sum uint64
	err = records.ForEach(func(key, sealed []byte) error {
		sum += storedChecksum(sealed)
		if !bytes.Equal(records.Get(key), sealed) {
			return fmt.Errorf("%w: record %.64q cannot be found by its key", ErrDamaged, key)
		}
		_, err := unseal(key, sealed)
		return err
	})
	if err == nil && sum != head.sum {
		return fmt.Errorf("%w: records are missing", ErrDamaged)
	}
	return err
}
