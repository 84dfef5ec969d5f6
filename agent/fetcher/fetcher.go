//go:build linux

// Package fetcher puts a command's URIs into its sandbox.
//
// Each is fetched and unpacked by a short-lived copy of this program that runs as the task's user,
// so the kernel decides what it may read and write, and no archive is parsed inside the agent.
package fetcher

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/redact"
)

// Defaults of Config and Request.
const (
	DefaultCacheBytes   = 2 << 30
	DefaultStallTimeout = time.Minute
	DefaultMaxBytes     = 32 << 30
)

const (
	maxEntries = 1_000_000
	// maxWorkers bounds one user's workers, and so the memory that a large launch takes.
	maxWorkers = 32
)

// Config describes an agent's fetcher.
type Config struct {
	// CacheDir is the fetcher's own. It is emptied by New.
	CacheDir string
	// CacheBytes bounds the cache, downloads under way included. Zero turns it off.
	CacheBytes int64
	// StallTimeout fails a download that receives nothing for so long. Zero is DefaultStallTimeout.
	StallTimeout time.Duration
}

// Request is one command's URIs.
type Request struct {
	URIs []*mesos.CommandInfo_URI
	// Sandbox is a directory that the user can write to.
	Sandbox string
	// Credential is the task's user, or nil for the agent's own.
	Credential *syscall.Credential
	// MaxBytes bounds all that is written to the sandbox: the container's disk limit, or zero for DefaultMaxBytes.
	MaxBytes int64
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	stall   time.Duration
	cache   *cache
	workers *gates[string]
}

// New empties the cache.
func New(config Config) (*Fetcher, error) {
	cache, err := newCache(config.CacheDir, config.CacheBytes)
	if err != nil {
		return nil, fmt.Errorf("empty the fetcher's cache: %w", err)
	}
	return &Fetcher{stall: cmp.Or(config.StallTimeout, DefaultStallTimeout), cache: cache, workers: newGates[string](maxWorkers)}, nil
}

// Fetch fetches the URIs in order. When it returns, because ctx ended or otherwise, nothing of it still runs.
// It may be repeated on the same sandbox. Its error is fit for a task's status.
func (f *Fetcher) Fetch(ctx context.Context, request Request) error {
	total := cmp.Or(request.MaxBytes, DefaultMaxBytes)
	left := budget{Total: total, Bytes: total, Entries: maxEntries}
	for _, uri := range request.URIs {
		if err := f.fetch(ctx, request, uri, &left); err != nil {
			return fmt.Errorf("fetch %s: %w", redact.URI(uri.GetValue()), err)
		}
	}
	return nil
}

func (f *Fetcher) fetch(ctx context.Context, request Request, uri *mesos.CommandInfo_URI, left *budget) error {
	item, err := plan(uri)
	if err != nil {
		return err
	}
	j := job{Item: item, Sandbox: request.Sandbox, Budget: *left, Stall: f.stall, Env: inheritedEnvironment()}
	var cached *os.File
	if uri.GetCache() && item.URL != "" && f.cache.limit > 0 {
		// Each user has entries of its own, since one user can tamper with its own worker.
		cached, err = f.cache.open(ctx, cacheKey{user(request.Credential), item.URL}, func(file io.Writer) error {
			download := j
			download.DownloadOnly = true
			return f.run(ctx, request.Credential, download, nil, file)
		})
		if err != nil && !errors.Is(err, errNoRoom) {
			return err
		}
		if j.Cached = err == nil; j.Cached {
			defer cached.Close()
		}
	}
	var answer boundedBuffer
	if err := f.run(ctx, request.Credential, j, cached, &answer); err != nil {
		return err
	}
	return json.Unmarshal(answer.data, left)
}

func user(credential *syscall.Credential) uint32 {
	if credential == nil {
		return uint32(os.Geteuid())
	}
	return credential.Uid
}

// run has a worker do one job.
func (f *Fetcher) run(ctx context.Context, credential *syscall.Credential, j job, cached *os.File, stdout io.Writer) error {
	// Workers are counted for each user and server, so that one server that hangs holds up only its own downloads.
	leave, err := f.workers.enter(ctx, fmt.Sprint(user(credential), " ", j.Item.Host))
	if err != nil {
		return err
	}
	defer leave()
	input, err := json.Marshal(j)
	if err != nil {
		return err
	}
	var stderr boundedBuffer
	worker := exec.CommandContext(ctx, "/proc/self/exe")
	worker.Args, worker.Env, worker.Dir = []string{workerName}, []string{"GOMAXPROCS=2"}, "/"
	worker.Stdin, worker.Stdout, worker.Stderr = bytes.NewReader(input), stdout, &stderr
	worker.SysProcAttr = &syscall.SysProcAttr{Credential: credential, Setsid: true, Pdeathsig: syscall.SIGKILL}
	worker.WaitDelay = f.stall
	if cached != nil {
		worker.ExtraFiles = []*os.File{cached}
	}

	// The signal for a parent's death follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = worker.Run()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(stderr.data) > 0:
		firstLine, _, _ := strings.Cut(string(stderr.data), "\n")
		return errors.New(strings.ToValidUTF8(firstLine, "?"))
	}
	return err
}

// inheritedEnvironment is what a worker needs of the agent's variables.
func inheritedEnvironment() map[string]string {
	env := map[string]string{}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, set := os.LookupEnv(name); set {
			env[name] = value
		}
	}
	return env
}

// boundedBuffer keeps the start of what a worker says.
type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), 1024-len(b.data))]...)
	return len(p), nil
}
