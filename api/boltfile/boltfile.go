// Package boltfile finds the damage that bbolt hides or trips over when it opens a file.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// commitRecord begins each of a file's first two pages. It lies within one sector, so no crash tears it.
type commitRecord struct {
	_        [16]byte // the page's header
	_        [8]byte  // magic and version
	PageSize uint32
	_        [28]byte // flags, root and free list
	Pages    uint64
	_        uint64 // the transaction's ID
	Checksum uint64
}

const summedFrom, summedTo = 16, 72

// Check fails unless both commit records are sound, and the file has every page that they count.
// Given one bad record, bbolt would use the other in silence, and so could forget the last commit.
func Check(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var offset int64
	for range 2 {
		var record commitRecord
		raw := make([]byte, binary.Size(record))
		if _, err := file.ReadAt(raw, offset); errors.Is(err, io.EOF) {
			return fmt.Errorf("it was cut to %d bytes", size)
		} else if err != nil {
			return err
		}
		if _, err := binary.Decode(raw, binary.NativeEndian, &record); err != nil {
			return err
		}
		sum := fnv.New64a()
		sum.Write(raw[summedFrom:summedTo])
		if sum.Sum64() != record.Checksum {
			return fmt.Errorf("its commit record at byte %d fails its checksum", offset)
		}
		offset = int64(record.PageSize)
		if size < int64(record.Pages)*offset {
			return fmt.Errorf("it was cut to %d bytes", size)
		}
	}
	return nil
}
