package main

import (
	"errors"
	"regexp"

	"github.com/dustin/go-humanize"
)

var sizeSyntax = regexp.MustCompile(`(?i)^([0-9]*\.?[0-9]+) *(?:([KMGTP])(?:I?B)?|B)$`)

// parseSize reads a size with its unit. As in Mesos, a GB is 1,024 MB. A bare number is
// refused: memory and disk count in MB elsewhere, and a store of 10240 bytes would drop every log.
func parseSize(text string) (uint64, error) {
	if text == "0" {
		return 0, nil
	}
	match := sizeSyntax.FindStringSubmatch(text)
	if match == nil {
		return 0, errors.New("give a size with its unit, such as 64MB or 10GB")
	}
	if match[2] != "" {
		text = match[1] + match[2] + "iB"
	}
	size, err := humanize.ParseBytes(text)
	if err != nil || size > 1<<60 {
		return 0, errors.New("give a size of at most 1024PB")
	}
	return size, nil
}

// cacheSizeValue is a size that may be zero.
type cacheSizeValue int64

func (s *cacheSizeValue) Type() string   { return "size" }
func (s *cacheSizeValue) String() string { return humanize.IBytes(uint64(*s)) }

func (s *cacheSizeValue) Set(text string) error {
	size, err := parseSize(text)
	*s = cacheSizeValue(size)
	return err
}
