package codec

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A plan says where a generated struct keeps each field. It is worked out once
// for each type, since reflecting on every value is several times slower.
type plan struct {
	goType   reflect.Type
	fields   []*field // in declared order
	byName   map[string]*field
	required []*field
	// unbounded has the fields through which input can nest without end.
	unbounded map[protoreflect.FieldNumber]*plan
}

// A shape is how a struct field holds its slots. A slot is one Go value of the
// field's kind: a number, a string, a []byte, or a pointer to a message.
type shape uint8

const (
	inline  shape = iota // the struct field is the slot
	pointer              // it points to the slot
	list                 // it is a slice of slots
	table                // it is a map from strings to slots
	variant              // it is an interface, holding a pointer to a struct of one slot
)

type field struct {
	desc   protoreflect.FieldDescriptor
	name   string
	key    string // `"name":`
	offset uintptr
	goType reflect.Type
	shape  shape
	// unset is what is printed for the field when it has no value, if anything.
	unset []byte

	kind     protoreflect.Kind // of a slot
	slotSize uintptr
	wrapper  reflect.Type // a variant's pointer type
	message  *plan
	enum     protoreflect.EnumDescriptor
	names    map[int32]string
	numbers  map[string]int32
}

var plans sync.Map // reflect.Type to *plan

func planOf(m proto.Message) *plan {
	goType := reflect.TypeOf(m)
	if known, ok := plans.Load(goType); ok {
		return known.(*plan)
	}
	built := planner{}
	root := built.plan(goType)
	for _, p := range built {
		for _, f := range p.fields {
			if f.message != nil && f.shape != table && f.message.reachesCycle(map[*plan]bool{}) {
				p.unbounded[f.desc.Number()] = f.message
			}
		}
	}
	plans.Store(goType, root)
	return root
}

func (p *plan) reachesCycle(path map[*plan]bool) bool {
	if path[p] {
		return true
	}
	path[p] = true
	defer delete(path, p)
	for _, f := range p.fields {
		if f.message != nil && f.message.reachesCycle(path) {
			return true
		}
	}
	return false
}

// planner holds plans by their message's pointer type, unfinished ones too.
type planner map[reflect.Type]*plan

func (built planner) plan(goType reflect.Type) *plan {
	if p := built[goType]; p != nil {
		return p
	}
	p := &plan{goType: goType.Elem(), byName: map[string]*field{}, unbounded: map[protoreflect.FieldNumber]*plan{}}
	built[goType] = p
	descs := p.newMessage().Descriptor().Fields()
	for i := range descs.Len() {
		f := built.field(p, descs.Get(i))
		p.fields = append(p.fields, f)
		p.byName[f.name] = f
		if f.desc.Cardinality() == protoreflect.Required {
			p.required = append(p.required, f)
		}
	}
	return p
}

func (p *plan) newMessage() protoreflect.Message {
	return reflect.New(p.goType).Interface().(proto.Message).ProtoReflect()
}

func (built planner) field(p *plan, desc protoreflect.FieldDescriptor) *field {
	home := structField(p.goType, desc)
	f := &field{desc: desc, name: string(desc.Name()), key: `"` + string(desc.Name()) + `":`, offset: home.Offset, goType: home.Type}
	slot, value := home.Type, desc
	switch {
	case desc.IsMap():
		f.shape, slot, value = table, slot.Elem(), desc.MapValue()
	case desc.IsList():
		f.shape, slot = list, slot.Elem()
	case slot.Kind() == reflect.Interface:
		sample := p.newMessage()
		sample.Set(desc, sample.NewField(desc))
		f.wrapper = reflect.ValueOf(sample.Interface()).Elem().FieldByIndex(home.Index).Elem().Type()
		f.shape, slot = variant, f.wrapper.Elem().Field(0).Type
	case slot.Kind() == reflect.Pointer && desc.Message() == nil:
		f.shape, slot = pointer, slot.Elem()
	}
	f.kind, f.slotSize = value.Kind(), slot.Size()
	switch f.kind {
	case protoreflect.MessageKind:
		f.message = built.plan(slot)
	case protoreflect.EnumKind:
		f.enum, f.names, f.numbers = value.Enum(), map[int32]string{}, map[string]int32{}
		for i := range f.enum.Values().Len() {
			v := f.enum.Values().Get(i)
			f.names[int32(v.Number())], f.numbers[string(v.Name())] = string(v.Name()), int32(v.Number())
		}
	case protoreflect.BoolKind, protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Uint32Kind,
		protoreflect.Uint64Kind, protoreflect.DoubleKind, protoreflect.StringKind, protoreflect.BytesKind:
	default:
		panic(fmt.Sprintf("codec: %s has the kind %s, which the API does not use", desc.FullName(), f.kind))
	}
	if desc.HasDefault() && !desc.Options().(*descriptorpb.FieldOptions).GetDeprecated() {
		fallback := reflect.New(slot)
		fallback.Elem().Set(reflect.ValueOf(desc.Default().Interface()).Convert(slot))
		f.unset = f.appendSlot([]byte(f.key), fallback.UnsafePointer())
	}
	return f
}

func structField(goType reflect.Type, desc protoreflect.FieldDescriptor) reflect.StructField {
	number := strconv.Itoa(int(desc.Number()))
	for candidate := range goType.Fields() {
		if oneof := desc.ContainingOneof(); oneof != nil && candidate.Tag.Get("protobuf_oneof") == string(oneof.Name()) {
			return candidate
		}
		if tag := strings.Split(candidate.Tag.Get("protobuf"), ","); len(tag) > 1 && tag[1] == number {
			return candidate
		}
	}
	panic(fmt.Sprintf("codec: %s has no struct field for %s", goType, desc.FullName()))
}

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// value reflects on the struct field, for the shapes that are too rare to need speed.
func (f *field) value(message unsafe.Pointer) reflect.Value {
	return reflect.NewAt(f.goType, unsafe.Add(message, f.offset)).Elem()
}

// isSet reports whether the struct field holds anything. For a variant, that may be a sibling's value.
func (f *field) isSet(message unsafe.Pointer) bool {
	switch {
	case f.shape == list:
		return (*sliceHeader)(unsafe.Add(message, f.offset)).len > 0
	case f.shape == variant, f.shape == inline && f.message == nil:
		return !f.value(message).IsZero()
	default:
		return *(*unsafe.Pointer)(unsafe.Add(message, f.offset)) != nil
	}
}
