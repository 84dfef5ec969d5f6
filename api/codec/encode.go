package codec

import (
	"bytes"
	"encoding/base64"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// AppendJSON is JSON.Append, which cannot fail.
func AppendJSON(buf []byte, m proto.Message) []byte {
	return planOf(m).appendMessage(buf, reflect.ValueOf(m).UnsafePointer())
}

func (p *plan) appendMessage(buf []byte, message unsafe.Pointer) []byte {
	if message == nil {
		return append(buf, "{}"...)
	}
	buf = append(buf, '{')
	for _, f := range p.fields {
		before := len(buf)
		if f.isSet(message) {
			buf = f.appendField(buf, message)
		}
		if len(buf) == before {
			if f.unset == nil {
				continue
			}
			buf = append(buf, f.unset...)
		}
		buf = append(buf, ',')
	}
	return closeWith(buf, '}')
}

// closeWith ends an object or array in which every member is followed by a comma.
func closeWith(buf []byte, bracket byte) []byte {
	if last := len(buf) - 1; buf[last] == ',' {
		buf = buf[:last]
	}
	return append(buf, bracket)
}

func (f *field) appendField(buf []byte, message unsafe.Pointer) []byte {
	slot := unsafe.Add(message, f.offset)
	switch f.shape {
	case list:
		return f.appendList(append(buf, f.key...), (*sliceHeader)(slot))
	case table:
		return f.appendTable(buf, f.value(message))
	case variant:
		held := f.value(message).Elem()
		if held.Type() != f.wrapper {
			return buf
		}
		slot = held.UnsafePointer()
	case pointer:
		slot = *(*unsafe.Pointer)(slot)
	case inline:
	}
	if f.isUnknownEnum(slot) {
		return buf
	}
	return f.appendSlot(append(buf, f.key...), slot)
}

// isUnknownEnum finds a number that only a protobuf sender can give. By proto2's rules it counts as unset.
func (f *field) isUnknownEnum(slot unsafe.Pointer) bool {
	return f.enum != nil && f.names[*(*int32)(slot)] == ""
}

func (f *field) appendList(buf []byte, slots *sliceHeader) []byte {
	buf = append(buf, '[')
	for i := range uintptr(slots.len) {
		if slot := unsafe.Add(slots.data, i*f.slotSize); !f.isUnknownEnum(slot) {
			buf = append(f.appendSlot(buf, slot), ',')
		}
	}
	return closeWith(buf, ']')
}

func (f *field) appendTable(buf []byte, entries reflect.Value) []byte {
	keys := entries.MapKeys()
	if len(keys) == 0 {
		return buf
	}
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	slot := reflect.New(f.goType.Elem())
	buf = append(append(buf, f.key...), '{')
	for _, key := range keys {
		slot.Elem().Set(entries.MapIndex(key))
		buf = append(AppendString(buf, key.String()), ':')
		buf = append(f.appendSlot(buf, slot.UnsafePointer()), ',')
	}
	return closeWith(buf, '}')
}

func (f *field) appendSlot(buf []byte, slot unsafe.Pointer) []byte {
	switch f.kind {
	case protoreflect.MessageKind:
		return f.message.appendMessage(buf, *(*unsafe.Pointer)(slot))
	case protoreflect.StringKind:
		return AppendString(buf, *(*string)(slot))
	case protoreflect.EnumKind:
		return append(append(append(buf, '"'), f.names[*(*int32)(slot)]...), '"')
	case protoreflect.DoubleKind:
		return AppendFloat(buf, *(*float64)(slot))
	case protoreflect.BytesKind:
		return appendBase64(buf, *(*[]byte)(slot))
	case protoreflect.BoolKind:
		return strconv.AppendBool(buf, *(*bool)(slot))
	case protoreflect.Int32Kind:
		return strconv.AppendInt(buf, int64(*(*int32)(slot)), 10)
	case protoreflect.Int64Kind:
		return strconv.AppendInt(buf, *(*int64)(slot), 10)
	case protoreflect.Uint32Kind:
		return strconv.AppendUint(buf, uint64(*(*uint32)(slot)), 10)
	default:
		return strconv.AppendUint(buf, *(*uint64)(slot), 10)
	}
}

func appendBase64(buf, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(buf, '"'), data), '"')
}

// AppendFloat adds a double as Mesos prints it: a whole number ends in ".0",
// and an infinity is a string. JSON has no NaN, so that becomes null.
func AppendFloat(buf []byte, number float64) []byte {
	size := math.Abs(number)
	switch {
	case number == math.Trunc(number) && size < 1<<53:
		return append(strconv.AppendInt(buf, int64(number), 10), ".0"...)
	case math.IsNaN(number):
		return append(buf, "null"...)
	case math.IsInf(number, 1):
		return append(buf, `"Infinity"`...)
	case math.IsInf(number, -1):
		return append(buf, `"-Infinity"`...)
	case size < 1e-6 || size >= 1e21:
		return strconv.AppendFloat(buf, number, 'e', -1, 64)
	}
	start := len(buf)
	buf = strconv.AppendFloat(buf, number, 'f', -1, 64)
	if bytes.IndexByte(buf[start:], '.') < 0 {
		buf = append(buf, ".0"...)
	}
	return buf
}

// AppendString adds text as a quoted JSON string of printable ASCII, since some
// clients take a record's length for a count of characters. A byte that is not
// UTF-8 becomes U+FFFD.
func AppendString(buf []byte, text string) []byte {
	buf = append(buf, '"')
	copied := 0
	for i := 0; i < len(text); {
		if unescaped[text[i]] {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		buf = appendEscape(append(buf, text[copied:i]...), r)
		i += size
		copied = i
	}
	return append(append(buf, text[copied:]...), '"')
}

var unescaped = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

func appendEscape(buf []byte, r rune) []byte {
	if i := strings.IndexRune("\"\\\n\r\t", r); i >= 0 {
		return append(buf, '\\', `"\nrt`[i])
	}
	const hex = "0123456789abcdef"
	for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
		buf = append(buf, '\\', 'u', hex[unit>>12], hex[unit>>8&15], hex[unit>>4&15], hex[unit&15])
	}
	return buf
}
