// Package logservice takes agents' uploads, and reads a task's log from wherever
// it is: this master's store, another master's, or the task's agent.
package logservice

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"golang.org/x/sync/semaphore"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/master/logstore"
)

const (
	// copies is how many masters' directories hold each upload.
	copies = 2
	// uploadBytesAtOnce bounds the memory of uploads that are being stored.
	uploadBytesAtOnce = 128 << 20
	// leastUploadCharge turns that bound into one on the number of uploads too.
	leastUploadCharge = 256 << 10
)

// The kinds of failure that a caller can act on. Any other may pass with time.
var (
	ErrInvalid   = errors.New("invalid request")
	ErrForbidden = errors.New("forbidden")
	ErrNotFound  = errors.New("not found")
	ErrAmbiguous = errors.New("ambiguous")
)

// failure is a message of one of those kinds.
type failure struct {
	kind    error
	message string
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.kind }

func fail(kind error, format string, args ...any) error {
	return &failure{kind, fmt.Sprintf(format, args...)}
}

// Cluster is what the service needs of its master, leader or not.
type Cluster struct {
	// State gives a recent state that does not change.
	State func() *fsm.State
	// Peek is a cheaper State for a short look.
	Peek func(func(*fsm.State))
	// CheckUploadToken says whom a token was given to, or why it is refused.
	CheckUploadToken func(token string) (node, app string, err error)
	// OtherMasters gives the host:port of every master but this one.
	OtherMasters func() []string
	Network      *transport.Network
}

// Service is safe for concurrent use.
type Service struct {
	store   logstore.Store
	cluster Cluster
	uploads *semaphore.Weighted
}

// New serves logs from a store.
func New(store logstore.Store, cluster Cluster) *Service {
	return &Service{store, cluster, semaphore.NewWeighted(uploadBytesAtOnce)}
}

// Local is this master's own store, for the other masters to read.
func (s *Service) Local() logstore.Source { return s.store }

// Upload stores a body of frames of Part, whose size is negative if it is unknown.
func (s *Service) Upload(ctx context.Context, token string, body io.Reader, size int64) (*logwire.Receipt, error) {
	node, app, err := s.cluster.CheckUploadToken(token)
	if err != nil {
		return nil, fail(ErrForbidden, "%v", err)
	}
	// The stored principal decides who reads the log once the framework's record is gone.
	var framework *mesos.FrameworkInfo
	s.cluster.Peek(func(state *fsm.State) {
		if record := state.App(app); record != nil {
			framework = record.Info
		}
	})
	if framework == nil {
		return nil, fmt.Errorf("this master has not heard of framework %s yet", app)
	}
	if size < 0 {
		size = logwire.MaxUploadBytes
	}
	charge := max(size, leastUploadCharge)
	if !s.uploads.TryAcquire(charge) {
		return nil, errors.New("too many uploads are being stored")
	}
	defer s.uploads.Release(charge)
	parts, err := readParts(body)
	if err != nil {
		return nil, fail(ErrInvalid, "cannot read the upload: %v", err)
	}
	for _, part := range parts {
		part.Run.Agent, part.Run.App, part.Run.Principal = node, app, framework.GetPrincipal()
	}
	if err := s.store.Put(ctx, parts); err != nil {
		return nil, err
	}
	return &logwire.Receipt{StoreId: s.store.ID(), CopiesWanted: uint32(min(copies, 1+len(s.peers())))}, nil
}

func readParts(body io.Reader) ([]*logwire.Part, error) {
	reader := bufio.NewReader(body)
	var parts []*logwire.Part
	for {
		part := &logwire.Part{}
		err := frame.Read(reader, part, logwire.MaxUploadBytes)
		if errors.Is(err, io.EOF) {
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		if parts = append(parts, part); len(parts) > logwire.MaxUploadParts {
			return nil, fmt.Errorf("it has over %d parts", logwire.MaxUploadParts)
		}
		if err := checkPart(part); err != nil {
			return nil, err
		}
	}
}

func checkPart(part *logwire.Part) error {
	if err := mesos.ValidateID(part.Run.GetId()); err != nil {
		return err
	}
	if part.Run.Key.Value().IsZero() || max(part.Run.StdoutSize, part.Run.StderrSize) > math.MaxInt64 {
		return fmt.Errorf("the run of %q has no key, or an impossible size", part.Run.Id)
	}
	for _, c := range part.Chunks {
		if _, known := logwire.Stream_name[int32(c.Stream)]; !known || len(c.Data) == 0 || len(c.Data) > int(c.Length) ||
			c.Length > logwire.MaxChunkBytes || c.Offset > c.End() || c.End() > part.Run.StreamSize(c.Stream) {
			return fmt.Errorf("the run of %q has a malformed chunk at offset %d", part.Run.Id, c.Offset)
		}
	}
	return nil
}
