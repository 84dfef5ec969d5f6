package codec

import (
	"errors"
	"reflect"
	"slices"
	"strconv"
	"unsafe"

	"github.com/go-faster/jx"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// decoder fills generated structs from one JSON text.
type decoder struct {
	tokens jx.Decoder
	data   []byte
	depth  int
	// position is the offset in data of the latest key.
	position int
	// strict refuses what Mesos would ignore. waived lists required fields that may be absent.
	strict bool
	waived []protoreflect.FullName
}

func newDecoder(data []byte) *decoder {
	d := &decoder{data: data}
	d.tokens.ResetBytes(data)
	return d
}

// reach notes the position of a token. One with escapes is a copy, and is passed over.
func (d *decoder) reach(token []byte) {
	if offset := cap(d.data) - cap(token); len(token) > 0 && offset >= 0 && offset < len(d.data) && &d.data[offset] == &token[0] {
		d.position = offset
	}
}

func (d *decoder) message(p *plan, message unsafe.Pointer) error {
	if d.tokens.Next() != jx.Object {
		return d.mismatch("an object")
	}
	if d.depth++; d.depth > MaxDepth {
		return &fieldError{cause: ErrTooDeep, position: d.position}
	}
	members, err := d.tokens.ObjIter()
	if err != nil {
		return err
	}
	start := -1
	for members.Next() {
		d.reach(members.Key())
		if start < 0 {
			start = d.position
		}
		if err := d.member(p, members.Key(), message); err != nil {
			return err
		}
	}
	if err := members.Err(); err != nil {
		return err
	}
	d.depth--
	for _, f := range p.required {
		if !f.isSet(message) && !slices.Contains(d.waived, f.desc.FullName()) {
			if start >= 0 {
				d.position = start
			}
			return within(f.name, d.refuse("this required field is missing"))
		}
	}
	return nil
}

func (d *decoder) member(p *plan, key []byte, message unsafe.Pointer) error {
	f := p.byName[string(key)]
	switch {
	case f == nil && d.strict:
		return d.unknownField(p, string(key))
	case f == nil, d.tokens.Next() == jx.Null:
		return d.tokens.Skip()
	case f.isSet(message) && d.strict:
		return within(f.name, d.refuse("given twice, or along with a field that excludes it"))
	case f.isSet(message):
		f.value(message).SetZero()
	}
	return within(f.name, d.field(f, message))
}

func (d *decoder) field(f *field, message unsafe.Pointer) error {
	home := unsafe.Add(message, f.offset)
	switch f.shape {
	case list:
		return d.list(f, home)
	case table:
		return d.table(f, f.value(message))
	case variant:
		held := reflect.New(f.wrapper.Elem())
		err := d.slot(f, held.UnsafePointer(), inline)
		if err == nil {
			f.value(message).Set(held)
		}
		return forgiveDropped(err)
	default:
		return forgiveDropped(d.slot(f, home, f.shape))
	}
}

// errDropped says that an unknown enum name left its slot unset.
var errDropped = errors.New("dropped")

func forgiveDropped(err error) error {
	if errors.Is(err, errDropped) {
		return nil
	}
	return err
}

func (d *decoder) list(f *field, home unsafe.Pointer) error {
	if d.tokens.Next() != jx.Array {
		return forgiveDropped(d.slot(f, home, list))
	}
	elements, err := d.tokens.ArrIter()
	if err != nil {
		return err
	}
	for i := 0; elements.Next(); i++ {
		if d.tokens.Next() == jx.Null {
			err = d.tokens.Null()
		} else {
			err = forgiveDropped(d.slot(f, home, list))
		}
		if err != nil {
			return within("["+strconv.Itoa(i)+"]", err)
		}
	}
	return elements.Err()
}

func (d *decoder) table(f *field, entries reflect.Value) error {
	if d.tokens.Next() != jx.Object {
		return d.mismatch("an object")
	}
	entries.Set(reflect.MakeMap(f.goType))
	return d.tokens.ObjBytes(func(_ *jx.Decoder, name []byte) error {
		d.reach(name)
		if d.tokens.Next() == jx.Null {
			return d.tokens.Null()
		}
		key, slot := reflect.ValueOf(string(name)), reflect.New(f.goType.Elem())
		err := d.slot(f, slot.UnsafePointer(), inline)
		if err == nil && d.strict && entries.MapIndex(key).IsValid() {
			err = d.refuse("given twice")
		}
		if err != nil {
			return within("["+quote(key.String())+"]", err)
		}
		entries.SetMapIndex(key, slot.Elem())
		return nil
	})
}

// slot reads one value into home, which has the given shape.
func (d *decoder) slot(f *field, home unsafe.Pointer, s shape) error {
	switch f.kind {
	case protoreflect.MessageKind:
		message := reflect.New(f.message.goType).UnsafePointer()
		return store(home, s, message, d.message(f.message, message))
	case protoreflect.StringKind:
		text, err := d.text("a string")
		return store(home, s, string(text), err)
	case protoreflect.EnumKind:
		number, err := d.enum(f)
		return store(home, s, number, err)
	case protoreflect.DoubleKind:
		number, err := d.double()
		return store(home, s, number, err)
	case protoreflect.BytesKind:
		data, err := d.bytes()
		return store(home, s, data, err)
	case protoreflect.BoolKind:
		truth, err := d.bool()
		return store(home, s, truth, err)
	case protoreflect.Int32Kind:
		number, err := integer[int32](d, f)
		return store(home, s, number, err)
	case protoreflect.Int64Kind:
		number, err := integer[int64](d, f)
		return store(home, s, number, err)
	case protoreflect.Uint32Kind:
		number, err := integer[uint32](d, f)
		return store(home, s, number, err)
	default:
		number, err := integer[uint64](d, f)
		return store(home, s, number, err)
	}
}

// store puts a value in its home, unless reading it failed.
func store[T any](home unsafe.Pointer, s shape, value T, err error) error {
	switch {
	case err != nil:
	case s == list:
		*(*[]T)(home) = append(*(*[]T)(home), value)
	case s == pointer:
		*(**T)(home) = new(value)
	default:
		*(*T)(home) = value
	}
	return err
}
