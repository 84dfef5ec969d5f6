package logstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/errgroup"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/logwire"
)

const (
	// s3Layout carries the format's version. A later format takes another name, so neither misreads the other.
	s3Layout = "reeve-logs-v1"
	// inlineBytes is the most output that shares its run's object, so that a small task costs one request.
	inlineBytes    = 64 << 10
	requestsAtOnce = 16
	runningSuffix  = "running"
	// ageSteps is how finely the size limit divides the logs by age.
	ageSteps = 10_000
)

// s3Store needs no index, so its logs outlive every master. Its objects are
//
//	runs/ID/APP/RUN.TIME   a Part: the run and, if it is small, all its output
//	chunks/RUN/STREAM/END  a Chunk
//
// where ID, APP and RUN are digests.
type s3Store struct {
	config         Config
	client         *minio.Client
	bucket, prefix string
}

func openS3(config Config) (Store, error) {
	location, err := url.Parse(config.Location)
	if err != nil || location.User != nil {
		return nil, errors.New("write the log store as s3://BUCKET/PREFIX, and put its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if err := s3utils.CheckValidBucketName(location.Host); err != nil {
		return nil, fmt.Errorf("the log store's bucket %q: %w", location.Host, err)
	}
	options := location.Query()
	for name := range options {
		if name != "endpoint" && name != "region" && name != "credentials" {
			return nil, fmt.Errorf("the log store has no option %q; it takes endpoint, region and credentials", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(options.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("write the log store's endpoint as https://HOST[:PORT] or http://HOST[:PORT]")
	}
	keys, err := s3Credentials(options.Get("credentials"))
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: options.Get("region"),
		MaxRetries: 2, // Agents retry.
	})
	if err != nil {
		return nil, fmt.Errorf("the log store's endpoint: %w", err)
	}
	return &s3Store{config, client, location.Host, path.Join(strings.Trim(location.Path, "/"), s3Layout) + "/"}, nil
}

func s3Credentials(source string) (*credentials.Credentials, error) {
	switch source {
	case "", "env":
		if os.Getenv("AWS_ACCESS_KEY_ID") == "" || os.Getenv("AWS_SECRET_ACCESS_KEY") == "" {
			return nil, errors.New("an S3 log store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the option credentials=file or credentials=iam")
		}
		return credentials.NewEnvAWS(), nil
	case "file":
		return credentials.NewFileAWSCredentials("", ""), nil
	case "iam":
		return credentials.NewIAM(""), nil
	}
	return nil, fmt.Errorf("the log store's credentials must be env, file or iam, not %q", source)
}

func (s *s3Store) ID() string   { return s.bucket + "/" + s.prefix }
func (s *s3Store) Shared() bool { return true }
func (s *s3Store) Close() error { return nil }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// runsPrefix covers the runs that have as much in common with like as it gives.
func (s *s3Store) runsPrefix(like *logwire.Run) string {
	prefix := s.prefix + "runs/" + digest(like.GetId()) + "/"
	if like.GetApp() == "" {
		return prefix
	}
	if prefix += digest(like.App) + "/"; like.Key == nil {
		return prefix
	}
	return prefix + digest(like.Name()) + "."
}

// runObject names a run's end apart from its earlier words, which may arrive after it.
func (s *s3Store) runObject(run *logwire.Run) string {
	if !run.GetEnded() {
		return s.runsPrefix(run) + runningSuffix
	}
	return s.runsPrefix(run) + strconv.FormatInt(run.UnixNanos, 10)
}

func (s *s3Store) chunksPrefix(run *logwire.Run, stream logwire.Stream) string {
	return s.prefix + "chunks/" + digest(run.Name()) + "/" + stream.Name() + "/"
}

func chunkName(end uint64) string { return fmt.Sprintf("%020d", end) }

func (s *s3Store) Put(ctx context.Context, parts []*logwire.Part) error {
	chunks, runs := map[string]frame.Message{}, map[string]frame.Message{}
	for _, part := range parts {
		if !part.Run.Ended || part.SizeVT() > inlineBytes {
			for _, chunk := range part.Chunks {
				chunks[s.chunksPrefix(part.Run, chunk.Stream)+chunkName(chunk.End())] = chunk
			}
			part = &logwire.Part{Run: part.Run}
		}
		runs[s.runObject(part.Run)] = part
	}
	// Whoever sees that a run has ended must find its chunks.
	if err := s.putAll(ctx, chunks); err != nil {
		return err
	}
	return s.putAll(ctx, runs)
}

func (s *s3Store) putAll(ctx context.Context, objects map[string]frame.Message) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for name, message := range objects {
		group.Go(func() error {
			body := make([]byte, message.SizeVT())
			if _, err := message.MarshalToSizedBufferVT(body); err != nil {
				return err
			}
			_, err := s.client.PutObject(ctx, s.bucket, name, bytes.NewReader(body), int64(len(body)), minio.PutObjectOptions{})
			return err
		})
	}
	return group.Wait()
}

// get leaves message empty if the object is not there.
func (s *s3Store) get(ctx context.Context, name string, message frame.Message) error {
	object, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, name, minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil
	}
	if err != nil {
		return err
	}
	defer object.Close()
	body, err := io.ReadAll(io.LimitReader(object, logwire.MaxUploadBytes))
	if err != nil {
		return err
	}
	if err := message.UnmarshalVT(body); err != nil {
		return fmt.Errorf("the object %s is damaged: %w", name, err)
	}
	return nil
}

// list visits objects in order of name until visit returns false.
func (s *s3Store) list(ctx context.Context, options minio.ListObjectsOptions, visit func(minio.ObjectInfo) bool) error {
	options.Recursive = true
	for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
		if object.Err != nil || !visit(object) {
			return object.Err
		}
	}
	return ctx.Err()
}

func (s *s3Store) Runs(ctx context.Context, like *logwire.Run) ([]*logwire.Run, error) {
	// Names say enough to pick each app's newest run without reading the others.
	byName := Newest{}
	err := s.list(ctx, minio.ListObjectsOptions{Prefix: s.runsPrefix(like)}, func(object minio.ObjectInfo) bool {
		app, file := path.Split(object.Key)
		name, when, _ := strings.Cut(file, ".")
		nanos, err := strconv.ParseInt(when, 10, 64)
		if err != nil {
			nanos = object.LastModified.UnixNano()
		}
		if like.Key == nil || name == digest(like.Name()) {
			byName.Add(&logwire.Run{Id: object.Key, App: app, Agent: name, UnixNanos: nanos, Ended: err == nil})
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	objects := byName.Runs()
	parts := make([]logwire.Part, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for i, object := range objects {
		group.Go(func() error { return s.get(ctx, object.Id, &parts[i]) })
	}
	err = group.Wait()
	newest := Newest{}
	for i := range parts {
		if parts[i].Run != nil {
			newest.Add(parts[i].Run)
		}
	}
	return newest.Runs(), err
}

func (s *s3Store) Chunk(ctx context.Context, query *logwire.ChunkQuery) (*logwire.Chunk, error) {
	// What came with the run's end goes first: a chunk object at the same offset is from before a truncation.
	inline, err := s.inlineChunk(ctx, query)
	if err != nil || inline != nil && inline.Offset <= query.Offset {
		return inline, err
	}
	prefix := s.chunksPrefix(query.Run, query.Stream)
	var first string
	options := minio.ListObjectsOptions{Prefix: prefix, StartAfter: prefix + chunkName(query.Offset), MaxKeys: 1}
	if err := s.list(ctx, options, func(object minio.ObjectInfo) bool { first = object.Key; return false }); err != nil {
		return nil, err
	}
	if first == "" {
		return inline, nil
	}
	chunk := &logwire.Chunk{}
	if err := s.get(ctx, first, chunk); err != nil || chunk.End() <= query.Offset {
		return nil, err
	}
	return chunk, nil
}

// inlineChunk is Chunk over what an ended run's own object holds.
func (s *s3Store) inlineChunk(ctx context.Context, query *logwire.ChunkQuery) (*logwire.Chunk, error) {
	if !query.Run.GetEnded() {
		return nil, nil
	}
	part := &logwire.Part{}
	if err := s.get(ctx, s.runObject(query.Run), part); err != nil {
		return nil, err
	}
	for _, chunk := range part.Chunks {
		if chunk.Stream == query.Stream && chunk.End() > query.Offset {
			return chunk, nil
		}
	}
	return nil, nil
}

func (s *s3Store) Prune(ctx context.Context, now time.Time) error {
	step := max(s.config.MaxAge/ageSteps, time.Second)
	cutoff := now.Add(-s.config.MaxAge)
	bytesByAge := map[time.Duration]uint64{}
	expired := false
	all := minio.ListObjectsOptions{Prefix: s.prefix}
	err := s.list(ctx, all, func(object minio.ObjectInfo) bool {
		if object.LastModified.After(cutoff) {
			bytesByAge[now.Sub(object.LastModified).Truncate(step)] += uint64(object.Size)
		} else {
			expired = true
		}
		return true
	})
	if err != nil {
		return err
	}
	var kept uint64
	for _, age := range slices.Sorted(maps.Keys(bytesByAge)) {
		if kept += bytesByAge[age]; kept > s.config.MaxBytes {
			cutoff, expired = now.Add(-age), true
			break
		}
	}
	if !expired {
		return nil
	}
	var listErr error
	results, err := s.client.RemoveObjectsWithIter(ctx, s.bucket, func(yield func(minio.ObjectInfo) bool) {
		listErr = s.list(ctx, all, func(object minio.ObjectInfo) bool { return object.LastModified.After(cutoff) || yield(object) })
	}, minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		err = cmp.Or(err, result.Err)
	}
	return errors.Join(listErr, err)
}
