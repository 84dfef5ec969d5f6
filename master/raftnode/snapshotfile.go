package raftnode

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/hashicorp/raft"
)

// A snapshot file, which is also a backup, holds in order: the magic, the
// version and the header's length (4 bytes each), the header as JSON, the
// state, and a CRC-32C of all that.
const (
	snapshotMagic   = "reeve snapshot\n\x00"
	snapshotVersion = 1
	preambleBytes   = len(snapshotMagic) + 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type snapshotHeader struct {
	Index              uint64             `json:"index"`
	Term               uint64             `json:"term"`
	Configuration      raft.Configuration `json:"configuration"`
	ConfigurationIndex uint64             `json:"configuration_index"`
}

func (h snapshotHeader) encode() ([]byte, error) {
	header, err := json.Marshal(h)
	preamble := binary.BigEndian.AppendUint32([]byte(snapshotMagic), snapshotVersion)
	preamble = binary.BigEndian.AppendUint32(preamble, uint32(len(header)))
	return append(preamble, header...), err
}

func (h snapshotHeader) meta(size int64) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: fmt.Sprintf("%d-%d", h.Term, h.Index), Size: size,
		Index: h.Index, Term: h.Term, Configuration: h.Configuration, ConfigurationIndex: h.ConfigurationIndex,
	}
}

// parseSnapshot verifies a whole snapshot file and returns its header and state.
func parseSnapshot(file io.ReaderAt, size int64) (header snapshotHeader, state *io.SectionReader, err error) {
	var preamble [preambleBytes]byte
	if _, err := file.ReadAt(preamble[:], 0); err != nil || string(preamble[:len(snapshotMagic)]) != snapshotMagic {
		return header, nil, errors.New("it does not begin as a reeve snapshot or backup does")
	}
	if version := binary.BigEndian.Uint32(preamble[len(snapshotMagic):]); version > snapshotVersion {
		return header, nil, tooNew(int(version), snapshotVersion)
	}
	headerBytes := int64(binary.BigEndian.Uint32(preamble[len(snapshotMagic)+4:]))
	start, end := int64(preambleBytes)+headerBytes, size-crc32.Size
	if start > end {
		return header, nil, errors.New("it is cut short")
	}
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil {
		return header, nil, err
	}
	var stored [crc32.Size]byte
	if _, err := file.ReadAt(stored[:], end); err != nil {
		return header, nil, err
	}
	if binary.BigEndian.Uint32(stored[:]) != sum.Sum32() {
		return header, nil, errors.New("its checksum is wrong: it was cut short or changed")
	}
	if err := json.NewDecoder(io.NewSectionReader(file, int64(preambleBytes), headerBytes)).Decode(&header); err != nil {
		return header, nil, err
	}
	return header, io.NewSectionReader(file, start, end-start), nil
}

// openedSnapshot reads the state of a verified snapshot file.
type openedSnapshot struct {
	*io.SectionReader
	file *os.File
	meta *raft.SnapshotMeta
}

func (s *openedSnapshot) Close() error { return s.file.Close() }

func openSnapshot(path string) (*openedSnapshot, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	header, state, err := parseSnapshot(file, size)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &openedSnapshot{SectionReader: state, file: file, meta: header.meta(state.Size())}, nil
}

// openBackup is openSnapshot, but reads standard input for the path "-".
func openBackup(path string) (io.ReadCloser, *raft.SnapshotMeta, error) {
	if path != "-" {
		backup, err := openSnapshot(path)
		if errors.Is(err, os.ErrPermission) {
			return nil, nil, fmt.Errorf("%w; give - in its place, and the file on standard input", err)
		}
		if err != nil {
			return nil, nil, adviseOnBackup(err)
		}
		return backup, backup.meta, nil
	}
	data, err := io.ReadAll(os.Stdin)
	if err != nil {
		return nil, nil, err
	}
	header, state, err := parseSnapshot(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, nil, adviseOnBackup(err)
	}
	return io.NopCloser(state), header.meta(state.Size()), nil
}

func adviseOnBackup(err error) error {
	if _, unreadable := errors.AsType[*os.PathError](err); unreadable || errors.Is(err, errTooNew) {
		return err
	}
	return fmt.Errorf("%w. Nothing was changed; unpack it if it is compressed, or else use another backup", err)
}
