package codec

import (
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Excerpt writes some fields of a message as JSON straight from its protobuf,
// for listings in which decoding each message would be most of the work.
type Excerpt struct{ fields []*field }

// NewExcerpt chooses fields of m's type. Nothing in them may be a map or a packed list.
func NewExcerpt(m proto.Message, names ...string) Excerpt {
	var e Excerpt
	for _, name := range names {
		e.fields = append(e.fields, planOf(m).byName[name])
	}
	e.check(map[*plan]bool{})
	return e
}

func (e Excerpt) check(seen map[*plan]bool) {
	for _, f := range e.fields {
		if f.shape == table || f.desc.IsPacked() {
			panic(fmt.Sprintf("codec: an excerpt cannot write %s", f.desc.FullName()))
		}
		if f.message != nil && !seen[f.message] {
			seen[f.message] = true
			Excerpt{f.message.fields}.check(seen)
		}
	}
}

// Append adds the fields as AppendJSON would, each followed by a comma. Whatever encoded holds, the JSON is well formed.
func (e Excerpt) Append(buf []byte, encoded string) []byte {
	return e.append(buf, unsafe.Slice(unsafe.StringData(encoded), len(encoded)))
}

// wireValue is one occurrence of a field.
type wireValue struct {
	number protowire.Number
	bits   uint64
	bytes  []byte
}

func (e Excerpt) append(buf, encoded []byte) []byte {
	var stack [8]wireValue
	values := wireValues(stack[:0], encoded)
	for _, f := range e.fields {
		count, number := 0, f.desc.Number()
		for _, value := range values {
			if value.number != number || count > 0 && f.shape != list || f.enum != nil && f.names[int32(value.bits)] == "" {
				continue
			}
			if count++; count == 1 {
				if buf = append(buf, f.key...); f.shape == list {
					buf = append(buf, '[')
				}
			}
			buf = append(f.appendWire(buf, value), ',')
		}
		if count > 0 && f.shape == list {
			buf = append(closeWith(buf, ']'), ',')
		} else if count == 0 && f.unset != nil {
			buf = append(append(buf, f.unset...), ',')
		}
	}
	return buf
}

func wireValues(values []wireValue, encoded []byte) []wireValue {
	for len(encoded) > 0 {
		number, wireType, size := protowire.ConsumeTag(encoded)
		if size < 0 {
			break
		}
		value, rest := wireValue{number: number}, encoded[size:]
		switch wireType {
		case protowire.VarintType:
			value.bits, size = protowire.ConsumeVarint(rest)
		case protowire.Fixed64Type:
			value.bits, size = protowire.ConsumeFixed64(rest)
		case protowire.BytesType:
			value.bytes, size = protowire.ConsumeBytes(rest)
		default:
			size = protowire.ConsumeFieldValue(number, wireType, rest)
		}
		if size < 0 {
			break
		}
		values, encoded = append(values, value), rest[size:]
	}
	return values
}

func (f *field) appendWire(buf []byte, value wireValue) []byte {
	switch f.kind {
	case protoreflect.MessageKind:
		return closeWith(Excerpt{f.message.fields}.append(append(buf, '{'), value.bytes), '}')
	case protoreflect.StringKind:
		return AppendString(buf, unsafe.String(unsafe.SliceData(value.bytes), len(value.bytes)))
	case protoreflect.BytesKind:
		return appendBase64(buf, value.bytes)
	case protoreflect.EnumKind:
		return AppendString(buf, f.names[int32(value.bits)])
	case protoreflect.DoubleKind:
		return AppendFloat(buf, math.Float64frombits(value.bits))
	case protoreflect.BoolKind:
		return strconv.AppendBool(buf, value.bits != 0)
	case protoreflect.Int32Kind, protoreflect.Int64Kind:
		return strconv.AppendInt(buf, int64(value.bits), 10)
	default:
		return strconv.AppendUint(buf, value.bits, 10)
	}
}
