//go:build linux

package fetcher

import (
	"archive/tar"
	"bufio"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zip"
	"github.com/ulikunitz/xz"
)

// maxDepth bounds the directories in an entry's name.
const maxDepth = 256

func formatOf(name string) string {
	for _, suffix := range []string{".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".zip", ".gz"} {
		if strings.HasSuffix(name, suffix) {
			return suffix
		}
	}
	return ""
}

func (d *destination) extract(it item, file *os.File) error {
	switch it.Format {
	case ".zip":
		return d.unzip(file)
	case ".gz":
		content, err := gzip.NewReader(file)
		if err != nil {
			return err
		}
		return d.writeFile(strings.TrimSuffix(filepath.Base(it.Name), ".gz"), 0o644, content)
	}
	content, err := decompress(bufio.NewReaderSize(file, 64<<10))
	if err != nil {
		return err
	}
	// Headers and padding write nothing, so the stream needs a bound of its own.
	stream := &io.LimitedReader{R: content, N: d.budget.Bytes + int64(d.budget.Entries)*2048}
	if err = d.untar(stream); err == nil {
		_, err = io.Copy(io.Discard, stream) // the checksum lies past the last entry
	}
	if stream.N == 0 {
		return d.budget.exceeded()
	}
	return err
}

// decompress goes by content, as tar does: many a .tar.gz is something else.
func decompress(archive *bufio.Reader) (io.Reader, error) {
	start, _ := archive.Peek(10)
	switch magic := string(start); {
	case strings.HasPrefix(magic, "\x1f\x8b"):
		return gzip.NewReader(archive)
	case strings.HasPrefix(magic, "BZh") && strings.HasSuffix(magic, "1AY&SY"):
		return bzip2.NewReader(archive), nil
	case strings.HasPrefix(magic, "\xfd7zXZ\x00"):
		return xz.NewReader(archive)
	}
	return archive, nil
}

func (d *destination) untar(stream io.Reader) error {
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		e := entry{name: header.Name, mode: header.FileInfo().Mode(), modified: header.ModTime, target: header.Linkname, content: archive}
		if e.hardLink = header.Typeflag == tar.TypeLink; header.Typeflag != tar.TypeXGlobalHeader {
			if err := d.add(e); err != nil {
				return err
			}
		}
	}
}

func (d *destination) unzip(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil {
		return err
	}
	for _, member := range archive.File {
		if err := d.addZipped(member); err != nil {
			return err
		}
	}
	return nil
}

func (d *destination) addZipped(member *zip.File) error {
	content, err := member.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	e := entry{name: member.Name, mode: member.Mode(), modified: member.Modified, content: content}
	if e.mode.Perm() == 0 { // the tool that made it recorded no permissions
		e.mode |= 0o644
	}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(content, syscall.PathMax))
		if err != nil {
			return err
		}
		e.target = string(target)
	}
	return d.add(e)
}

// entry is a member of an archive of either kind.
type entry struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	target   string
	hardLink bool
	content  io.Reader
}

func (d *destination) add(e entry) error {
	name, err := local(e.name)
	if err != nil {
		return err
	}
	switch {
	case strings.Count(name, "/") > maxDepth:
		return fmt.Errorf("an entry lies more than %d directories deep", maxDepth)
	case e.hardLink:
		target, err := local(e.target)
		if err != nil || target == name {
			return err
		}
		return d.place(name, func() error { return d.root.Link(target, name) })
	case e.mode.IsDir():
		return d.mkdir(name)
	case e.mode&fs.ModeSymlink != 0:
		return d.symlink(name, e.target)
	case !e.mode.IsRegular():
		return fmt.Errorf("the entry %q is a device, a pipe or a socket; leave it out of the archive", e.name)
	}
	if err := d.writeFile(name, e.mode, e.content); err != nil {
		return err
	}
	return d.root.Chtimes(name, time.Time{}, e.modified)
}
