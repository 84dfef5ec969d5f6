//go:build linux

package agentapi

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"os"
	"os/user"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
)

// maxRead is Mesos's 16 pages.
const maxRead = 16 * 4096

// writeError takes an error that is no refusal for one about a path.
func writeError(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	if refused, ok := errors.AsType[*refusal](err); ok {
		status = refused.status
	} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		status = http.StatusNotFound
	}
	http.Error(w, err.Error(), status)
}

// place resolves a path that the caller may read.
func (s *server) place(r *http.Request, name string) (sandbox.Place, error) {
	if name == "" {
		return sandbox.Place{}, refuse(http.StatusBadRequest, "Expecting a 'path', such as /frameworks/F/executors/E/runs/latest/stdout")
	}
	place, err := s.agent.Sandboxes().Resolve(name)
	caller := access.From(r.Context())
	if err != nil || caller.Operator {
		return place, err
	}
	for _, c := range s.visibleState(r).Containers {
		if appOf(c) == place.App {
			return place, nil
		}
	}
	return sandbox.Place{}, refuse(http.StatusForbidden,
		"Principal %q has no framework %q running on this agent; ask an operator, or read an ended task's output with `reeve logs`", caller.Name, place.App)
}

func (s *server) open(r *http.Request, name string) (*os.File, error) {
	place, err := s.place(r, name)
	if err != nil {
		return nil, err
	}
	return place.Open()
}

func (s *server) readFile(r *http.Request, call *agentpb.Call_ReadFile) (*agentpb.Response_ReadFile, error) {
	file, err := s.open(r, call.GetPath())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := uint64(info.Size())
	offset := min(call.GetOffset(), size)
	length := min(size-offset, maxRead)
	if call.Length != nil {
		length = min(length, call.GetLength())
	}
	data := make([]byte, length)
	n, err := file.ReadAt(data, int64(offset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &agentpb.Response_ReadFile{Size: &size, Data: data[:n]}, nil
}

func (s *server) list(r *http.Request, name string) ([]fs.FileInfo, error) {
	place, err := s.place(r, name)
	if err != nil {
		return nil, err
	}
	return place.List()
}

// describer turns a directory's entries into FileInfo, and looks each owner up once.
type describer struct {
	dir           string
	users, groups map[uint32]string
}

func newDescriber(dir string) describer {
	return describer{dir, map[uint32]string{}, map[uint32]string{}}
}

func (d describer) describe(entry fs.FileInfo) *mesos.FileInfo {
	stat := entry.Sys().(*syscall.Stat_t)
	if d.users[stat.Uid] == "" {
		d.users[stat.Uid] = strconv.FormatUint(uint64(stat.Uid), 10)
		if owner, err := user.LookupId(d.users[stat.Uid]); err == nil {
			d.users[stat.Uid] = owner.Username
		}
	}
	if d.groups[stat.Gid] == "" {
		d.groups[stat.Gid] = strconv.FormatUint(uint64(stat.Gid), 10)
		if group, err := user.LookupGroupId(d.groups[stat.Gid]); err == nil {
			d.groups[stat.Gid] = group.Name
		}
	}
	return &mesos.FileInfo{
		Path: new(path.Join(d.dir, entry.Name())), Nlink: new(int32(stat.Nlink)), Size: new(uint64(stat.Size)),
		Mtime: &mesos.TimeInfo{Nanoseconds: new(entry.ModTime().UnixNano())}, Mode: new(stat.Mode),
		Uid: new(d.users[stat.Uid]), Gid: new(d.groups[stat.Gid]),
	}
}

func (s *server) listFiles(r *http.Request, name string) (*agentpb.Response_ListFiles, error) {
	entries, err := s.list(r, name)
	listing, describer := &agentpb.Response_ListFiles{}, newDescriber(name)
	for _, entry := range entries {
		listing.FileInfos = append(listing.FileInfos, describer.describe(entry))
	}
	return listing, err
}

type legacyFile struct {
	Path  string `json:"path"`
	Nlink int32  `json:"nlink"`
	Size  uint64 `json:"size"`
	Mtime int64  `json:"mtime"`
	Mode  string `json:"mode"`
	UID   string `json:"uid"`
	GID   string `json:"gid"`
}

var typeLetters = map[uint32]string{
	syscall.S_IFDIR: "d", syscall.S_IFLNK: "l", syscall.S_IFIFO: "p", syscall.S_IFSOCK: "s", syscall.S_IFCHR: "c", syscall.S_IFBLK: "b",
}

func (s *server) legacyBrowse(w http.ResponseWriter, r *http.Request) {
	listing, err := s.listFiles(r, r.URL.Query().Get("path"))
	if err != nil {
		writeError(w, err)
		return
	}
	files := []legacyFile{}
	for _, info := range listing.FileInfos {
		mode := cmp.Or(typeLetters[info.GetMode()&syscall.S_IFMT], "-") + fs.FileMode(info.GetMode()).Perm().String()[1:]
		mtime := info.Mtime.GetNanoseconds() / int64(time.Second)
		files = append(files, legacyFile{info.GetPath(), info.GetNlink(), info.GetSize(), mtime, mode, info.GetUid(), info.GetGid()})
	}
	exchange.JSON(w, files)
}

// optionalCount reads a parameter for which -1 means the same as leaving it out.
func optionalCount(r *http.Request, name string) (*uint64, error) {
	text := r.URL.Query().Get(name)
	if text == "" || text == "-1" {
		return nil, nil
	}
	count, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "Failed to parse %s: %q is neither a count of bytes nor -1", name, text)
	}
	return &count, nil
}

func (s *server) legacyRead(w http.ResponseWriter, r *http.Request) {
	offset, badOffset := optionalCount(r, "offset")
	length, badLength := optionalCount(r, "length")
	if err := cmp.Or(badOffset, badLength); err != nil {
		writeError(w, err)
		return
	}
	if offset == nil { // the caller asks for the size
		length = new(uint64(0))
	}
	piece, err := s.readFile(r, &agentpb.Call_ReadFile{Path: new(r.URL.Query().Get("path")), Offset: offset, Length: length})
	if err != nil {
		writeError(w, err)
		return
	}
	exchange.JSON(w, struct {
		Data   string `json:"data"`
		Offset uint64 `json:"offset"`
	}{string(piece.Data), *cmp.Or(offset, piece.Size)})
}

func (s *server) legacyDownload(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("path")
	file, err := s.open(r, name)
	if err != nil {
		writeError(w, err)
		return
	}
	defer file.Close()
	if !guard.Streaming(w, r) {
		return
	}
	// A task's page must not run in a browser with this origin's rights.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	http.ServeContent(w, r, "", time.Time{}, file)
}
