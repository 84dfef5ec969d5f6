package codec

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/frame"
)

func appendProtobuf(buf []byte, m proto.Message) ([]byte, error) {
	generated := m.(frame.Message)
	size := generated.SizeVT()
	buf = slices.Grow(buf, size)
	if _, err := generated.MarshalToSizedBufferVT(buf[len(buf) : len(buf)+size]); err != nil {
		return buf, err
	}
	return buf[:len(buf)+size], nil
}

func unmarshalProtobuf(data []byte, m proto.Message) error {
	err := planOf(m).checkDepth(data, 1)
	if errors.Is(err, ErrTooDeep) {
		return err
	}
	if err == nil {
		err = m.(frame.Message).UnmarshalVT(data)
	}
	if err == nil {
		return nil
	}
	// The slower decoder also names the message that lacks a required field.
	if explained := (proto.UnmarshalOptions{RecursionLimit: MaxDepth}).Unmarshal(data, m); explained != nil {
		err = explained
	}
	return fmt.Errorf("malformed protobuf: %w", err)
}

// checkDepth guards the generated decoder, which would recurse until the stack is full.
func (p *plan) checkDepth(data []byte, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	for len(p.unbounded) > 0 && len(data) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			return protowire.ParseError(tagSize)
		}
		data = data[tagSize:]
		size := protowire.ConsumeFieldValue(number, wireType, data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if nested := p.unbounded[number]; nested != nil && wireType == protowire.BytesType {
			body, _ := protowire.ConsumeBytes(data)
			if err := nested.checkDepth(body, depth+1); err != nil {
				return err
			}
		}
		data = data[size:]
	}
	return nil
}
