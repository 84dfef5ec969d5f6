//go:build linux

package fetcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	workerName = "reeve-fetcher"
	// workerMemory stops an archive that declares a huge dictionary or index.
	workerMemory = 1 << 30
	cachedFD     = 3
)

// job is a worker's input.
type job struct {
	Item    item
	Sandbox string
	Budget  budget
	Stall   time.Duration
	// Env travels here because other processes of the user can read a worker's real environment.
	Env map[string]string
	// DownloadOnly asks for the bytes on stdout. Otherwise stdout gets what is left of Budget.
	DownloadOnly bool
	// Cached says that the bytes are in cachedFD.
	Cached bool
}

// Any program that links this package can be its worker, test binaries included.
// All that a worker uses is imported here, and so is initialised by now.
func init() {
	if os.Args[0] != workerName {
		return
	}
	if err := work(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func work() error {
	err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		limitMemory(),
	)
	if err != nil {
		return fmt.Errorf("confine the fetcher: %w", err)
	}
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("read the fetcher's job: %w", err)
	}
	for name, value := range j.Env {
		os.Setenv(name, value)
	}
	syscall.Umask(0o022)

	source, err := j.open()
	if err != nil {
		return err
	}
	defer source.Close()
	if j.DownloadOnly {
		_, err := io.Copy(os.Stdout, source)
		return err
	}
	root, err := os.OpenRoot(j.Sandbox)
	if err != nil {
		return err
	}
	defer root.Close()
	to := &destination{root: root, budget: j.Budget}
	if err := to.install(j.Item, source); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(to.budget)
}

func (j job) open() (io.ReadCloser, error) {
	if j.Cached {
		return os.NewFile(cachedFD, j.Item.Name), nil
	}
	if j.Item.URL != "" {
		return download(j.Item.URL, j.Stall)
	}
	// Opening a FIFO would otherwise wait for a writer.
	file, err := os.OpenFile(j.Item.Path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w (files are read as the task's user)", err)
	}
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, errors.New("it is not a regular file; pack a directory into an archive")
	}
	return file, nil
}

func limitMemory() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, workerMemory)
	return unix.Setrlimit(unix.RLIMIT_DATA, &limit)
}
