//go:build linux

package fetcher

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/reeve/reeve/api/mesos"
)

// item is one URI, understood.
type item struct {
	// Either URL and Host, or Path, name the source.
	URL, Host, Path string
	// Name is the file's path in the sandbox.
	Name       string
	Executable bool
	// Format is the suffix by which to unpack the file, or empty.
	Format string
	// Keep says whether the file itself goes into the sandbox.
	Keep bool
}

func plan(uri *mesos.CommandInfo_URI) (item, error) {
	value := strings.TrimSpace(uri.GetValue())
	it := item{Executable: uri.GetExecutable()}
	scheme, rest, hasScheme := strings.Cut(value, "://")
	switch scheme = strings.ToLower(scheme); {
	case strings.HasPrefix(value, "/"):
		it.Path = value
	case hasScheme && scheme == "file":
		it.Path = strings.TrimPrefix(rest, "localhost")
	case hasScheme && (scheme == "http" || scheme == "https"):
		parsed, err := url.Parse(value)
		if err != nil {
			return item{}, errors.Unwrap(err) // the outer error repeats the URL, password and all
		}
		it.URL, it.Host = value, parsed.Host
	case hasScheme:
		return item{}, fmt.Errorf("the scheme %q is not supported; use http, https or file", scheme)
	}
	if it.URL == "" && !filepath.IsAbs(it.Path) {
		return item{}, errors.New("it is neither an http or https URL nor an absolute path, such as file:///srv/app.tgz")
	}

	it.Name = filepath.Clean(cmp.Or(uri.GetOutputFile(), value[strings.LastIndexByte(value, '/')+1:]))
	if it.Name == "." {
		return item{}, errors.New("it does not end in a file's name; set output_file")
	}
	if !filepath.IsLocal(it.Name) {
		return item{}, fmt.Errorf("the name %q is outside the sandbox; set output_file to a relative path", it.Name)
	}
	if uri.GetExtract() && !it.Executable {
		it.Format = formatOf(it.Name)
	}
	it.Keep = it.Format == "" || !uri.GetCache()
	return it, nil
}
