// Package redact copies messages without what may hold a secret: environments, data and parts of URLs.
package redact

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
)

// Executor returns nil for nil.
func Executor(e *mesos.ExecutorInfo) *mesos.ExecutorInfo {
	if e = proto.CloneOf(e); e != nil {
		e.Data = nil
		strip(e.Command)
	}
	return e
}

// HealthCheck returns nil for nil.
func HealthCheck(h *mesos.HealthCheck) *mesos.HealthCheck {
	h = proto.CloneOf(h)
	strip(h.GetCommand())
	return h
}

func strip(c *mesos.CommandInfo) {
	if c == nil {
		return
	}
	c.Environment = nil
	for _, uri := range c.Uris {
		uri.Value = new(URI(uri.GetValue()))
	}
}

// URI leaves out a URL's user, password and query.
func URI(value string) string {
	value, _, _ = strings.Cut(value, "?")
	if scheme, rest, ok := strings.Cut(value, "://"); ok {
		authority, _, _ := strings.Cut(rest, "/")
		return scheme + "://" + rest[strings.LastIndexByte(authority, '@')+1:]
	}
	return value
}
