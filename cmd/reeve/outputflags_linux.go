package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/reeve/reeve/agent/logupload"
	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/master/logstore"
)

// addOutputFlags adds an agent's flags for log uploads and sandbox collection, and sets their defaults.
func addOutputFlags(flags *pflag.FlagSet, uploads *logupload.Config, collection *sandbox.Policy) {
	*uploads, *collection = logupload.DefaultConfig(), sandbox.DefaultPolicy()
	flags.Var((*sizeValue)(&uploads.Cap), "log-cap", "how much of a running task's stdout or stderr stays on the agent once the rest is stored")
	flags.Var((*sizeValue)(&uploads.Backlog), "log-backlog", "how much of it may wait for the log store before the oldest part is dropped")
	flags.Var((*sizeValue)(&uploads.BytesPerSecond), "log-upload-rate", "how much to upload in a second, at most")
	flags.Var((*countValue)(&uploads.Concurrency), "log-uploads", "how many frameworks' logs to upload at once")
	durationVar(flags, &collection.MaxAge, "gc-delay", collection.MaxAge, "how long to keep the sandbox of an ended task")
	flags.Var((*shareValue)(&collection.Headroom), "gc-disk-headroom", "the share of the disk to keep free by removing sandboxes early")
}

type logStoreFlags struct{ logstore.Config }

// addLogStoreFlags adds a master's flags for the log store.
func addLogStoreFlags(flags *pflag.FlagSet) *logStoreFlags {
	f := &logStoreFlags{logstore.DefaultConfig()}
	flags.StringVar(&f.Location, "log-store", "", "where to keep tasks' output: a directory, or s3://BUCKET/PREFIX?endpoint=URL (default WORK_DIR/logs)")
	durationVar(flags, &f.MaxAge, "log-retention", f.MaxAge, "how long to keep tasks' output")
	flags.Var((*sizeValue)(&f.MaxBytes), "log-store-size", "how large the log store may grow before its oldest logs are removed")
	flags.Var((*sizeValue)(&f.ReserveBytes), "log-reserve", "how much of the disk the log store leaves free")
	return f
}

func (f *logStoreFlags) config(workDir string) logstore.Config {
	config := f.Config
	if config.Location == "" {
		config.Location = filepath.Join(workDir, "logs")
	}
	return config
}

type sizeValue uint64

func (s *sizeValue) Type() string   { return "size" }
func (s *sizeValue) String() string { return humanize.IBytes(uint64(*s)) }

func (s *sizeValue) Set(text string) error {
	size, err := parseSize(text)
	if err != nil {
		return err
	}
	if size == 0 {
		return errors.New("give a size above zero")
	}
	*s = sizeValue(size)
	return nil
}

type countValue int

func (c *countValue) Type() string   { return "count" }
func (c *countValue) String() string { return strconv.Itoa(int(*c)) }

func (c *countValue) Set(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return errors.New("give a whole number from 1 up")
	}
	*c = countValue(count)
	return nil
}

type shareValue float64

func (s *shareValue) Type() string   { return "share" }
func (s *shareValue) String() string { return fmt.Sprint(float64(*s)) }

func (s *shareValue) Set(text string) error {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0 && share <= 1 {
		*s = shareValue(share)
		return nil
	}
	return errors.New("give a number from 0 to 1, such as 0.1")
}
