// Package codec encodes messages in the two forms of the Mesos v1 API:
// protobuf, and Mesos's own JSON mapping, which is not protojson's.
package codec

import (
	"fmt"
	"mime"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
)

// Codec is a wire encoding. The zero value is JSON.
type Codec int

const (
	JSON Codec = iota
	Protobuf
)

// MaxDepth is how deeply the messages of an input may nest. The API's deepest
// message, nested containers aside, needs fewer than twenty levels.
const MaxDepth = 64

// ErrTooDeep is the cause of a refusal for nesting.
var ErrTooDeep = fmt.Errorf("messages are nested more than %d deep", MaxDepth)

// ContentType returns the codec's media type.
func (c Codec) ContentType() string {
	if c == Protobuf {
		return "application/x-protobuf"
	}
	return "application/json"
}

func (c Codec) String() string {
	if c == Protobuf {
		return "protobuf"
	}
	return "json"
}

// ForContentType returns the codec that a Content-Type header names. Parameters are ignored.
func ForContentType(header string) (Codec, bool) {
	mediaType, _, _ := strings.Cut(header, ";")
	for _, c := range []Codec{JSON, Protobuf} {
		if strings.EqualFold(strings.TrimSpace(mediaType), c.ContentType()) {
			return c, true
		}
	}
	return JSON, false
}

// ForAccept returns a codec that an Accept header allows. As in Mesos, JSON
// wins whenever it is allowed, and an empty header allows it.
func ForAccept(header string) (Codec, bool) {
	if strings.TrimSpace(header) == "" {
		return JSON, true
	}
	for _, c := range []Codec{JSON, Protobuf} {
		if accepts(header, c.ContentType()) {
			return c, true
		}
	}
	return JSON, false
}

// accepts lets the most specific matching range decide.
func accepts(header, mediaType string) bool {
	for _, candidate := range []string{mediaType, "application/*", "*/*"} {
		for item := range strings.SplitSeq(header, ",") {
			name, params, err := mime.ParseMediaType(item)
			if err != nil || name != candidate {
				continue
			}
			quality, err := strconv.ParseFloat(params["q"], 64)
			return err != nil || quality > 0
		}
	}
	return false
}

// Append adds the encoding of m to buf. JSON output is ASCII, on one line.
func (c Codec) Append(buf []byte, m proto.Message) ([]byte, error) {
	if c == Protobuf {
		return appendProtobuf(buf, m)
	}
	return AppendJSON(buf, m), nil
}

// Unmarshal replaces m with the message in data, and keeps no reference to
// data. An error names the field at fault, in words meant for the sender.
func (c Codec) Unmarshal(data []byte, m proto.Message) error {
	proto.Reset(m)
	if c == Protobuf {
		return unmarshalProtobuf(data, m)
	}
	d := newDecoder(data)
	return d.finish(d.message(planOf(m), reflect.ValueOf(m).UnsafePointer()))
}
