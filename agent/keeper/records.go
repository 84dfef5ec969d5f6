//go:build linux

package keeper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
)

const (
	recordsPrefix  = "records-"
	recordsMagic   = "reeve keeper records "
	recordsVersion = 1
	maxRecord      = 3*maxErrorText + 2*unix.PathMax
	// The file is written anew once it has this many records beyond twice those that count.
	recordsSlack = 1 << 14
)

// records has the latest report of each task. Its file is a line with the
// version, and then each report in turn, as a frame.
type records struct {
	latest map[link.UnitKey]*keeperpb.Report
	path   string
	// file is nil after a failed write, which may have left part of a record.
	file    *os.File
	written int
}

// openRecords opens this boot's file in dir, and deletes those of earlier boots.
func openRecords(dir, boot string) (*records, error) {
	r := &records{latest: map[link.UnitKey]*keeperpb.Report{}, path: filepath.Join(dir, recordsPrefix+boot)}
	content, err := os.ReadFile(r.path)
	if err == nil {
		err = r.decode(content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, recordsPrefix) && name != recordsPrefix+boot {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
	return r, nil
}

func (r *records) decode(content []byte) error {
	damaged := func(why string) error {
		return fmt.Errorf("%s is damaged (%s): delete it to carry on, at the cost of the running tasks, which will be reported as failed", r.path, why)
	}
	header, body, whole := bytes.Cut(content, []byte("\n"))
	versionText, hasMagic := strings.CutPrefix(string(header), recordsMagic)
	version, err := strconv.Atoi(versionText)
	if !whole || !hasMagic || err != nil {
		return damaged("it has no header")
	}
	if version != recordsVersion {
		return fmt.Errorf("%s has version %d and this reeve reads %d: run the reeve that wrote it", r.path, version, recordsVersion)
	}
	for len(body) > 0 {
		size, width := binary.Uvarint(body)
		if width < 0 || size > maxRecord {
			return damaged("a record is too long")
		}
		// A keeper that was killed in the middle of a write had not yet acted on it.
		if width == 0 || int(size) > len(body)-width {
			return nil
		}
		report := &keeperpb.Report{}
		if err := report.UnmarshalVT(body[width : width+int(size)]); err != nil {
			return damaged(err.Error())
		}
		body = body[width+int(size):]
		if report.Key == nil {
			return damaged("a record names no task")
		}
		r.apply(report)
	}
	return nil
}

func (r *records) apply(report *keeperpb.Report) {
	if report.State == keeperpb.Report_FORGOTTEN {
		delete(r.latest, report.Key.Value())
	} else {
		r.latest[report.Key.Value()] = report
	}
}

// add keeps the report in memory even if it cannot be written.
func (r *records) add(report *keeperpb.Report) error {
	r.apply(report)
	if r.file == nil || r.written > 2*len(r.latest)+recordsSlack {
		return r.rewrite()
	}
	framed, err := frame.Append(nil, report)
	if err == nil {
		_, err = r.file.Write(framed)
	}
	if r.written++; err != nil {
		r.close()
	}
	return err
}

func (r *records) rewrite() (err error) {
	r.close()
	content := fmt.Appendf(nil, "%s%d\n", recordsMagic, recordsVersion)
	for _, report := range r.latest {
		if content, err = frame.Append(content, report); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(r.path, content, 0o600, renameio.WithTempDir(filepath.Dir(r.path))); err != nil {
		return err
	}
	r.written = len(r.latest)
	r.file, err = os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (r *records) close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}
