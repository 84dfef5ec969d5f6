package codec

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/api/mesos/executorpb"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// randomise sets every field that is required or has a default, since JSON
// prints the latter whether set or not, and about half of the others.
func randomise(random *rand.Rand, m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		switch {
		case f.Cardinality() != protoreflect.Required && !f.HasDefault() && random.IntN(2) == 0:
		case f.Message() != nil && f.Message().ParentFile().Package() == "google.protobuf":
			// protojson, the judge, has a form of its own for these.
		case f.IsMap():
			entries := m.Mutable(f).Map()
			entries.Set(randomValue(random, f.MapKey(), protoreflect.Value{}).MapKey(), randomValue(random, f.MapValue(), entries.NewValue()))
		case f.IsList():
			list := m.Mutable(f).List()
			for range 1 + random.IntN(2) {
				list.Append(randomValue(random, f, list.NewElement()))
			}
		default:
			m.Set(f, randomValue(random, f, m.NewField(f)))
		}
	}
}

func randomValue(random *rand.Rand, f protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	bits := random.Uint64() >> (8 * random.IntN(8))
	text := string([]rune{rune(random.IntN(128)), rune(random.IntN(0x3000)), '😀'}[:random.IntN(4)])
	switch f.Kind() {
	case protoreflect.MessageKind:
		randomise(random, blank.Message())
		return blank
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(f.Enum().Values().Get(random.IntN(f.Enum().Values().Len())).Number())
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf([]float64{float64(bits), math.Inf(1), math.Ldexp(random.NormFloat64(), random.IntN(200)-100)}[random.IntN(3)])
	default:
		return protoreflect.ValueOf(map[protoreflect.Kind]any{
			protoreflect.StringKind: text, protoreflect.BytesKind: []byte(text), protoreflect.BoolKind: bits&1 == 0,
			protoreflect.Int32Kind: int32(bits), protoreflect.Int64Kind: int64(bits), protoreflect.Uint32Kind: uint32(bits), protoreflect.Uint64Kind: bits,
		}[f.Kind()])
	}
}

func TestEveryMessageRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, root := range []proto.Message{
		&schedulerpb.Call{}, &schedulerpb.Event{}, &executorpb.Call{}, &executorpb.Event{},
		&masterpb.Call{}, &masterpb.Response{}, &masterpb.Event{}, &agentpb.Call{}, &agentpb.Response{},
	} {
		for range 60 {
			want := root.ProtoReflect().New().Interface()
			randomise(random, want.ProtoReflect())
			for _, c := range []Codec{JSON, Protobuf} {
				data, err := c.Append([]byte("prefix"), want)
				require.NoError(t, err)
				require.NoError(t, c.Unmarshal(data[len("prefix"):], root))
				clear(data)
				require.True(t, proto.Equal(want, root), "%s changed %v", c, want)
			}
			// protojson prints another form, but reads ours, and so is an independent judge.
			text := AppendJSON(nil, want)
			require.Regexp(t, `^[ -~]*$`, string(text))
			require.NoError(t, protojson.Unmarshal(text, root), "%s", text)
			require.True(t, proto.Equal(want, root), "%s", text)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		call := &schedulerpb.Call{}
		randomise(random, call.ProtoReflect())
		binary, err := Protobuf.Append(nil, call)
		require.NoError(f, err)
		f.Add(binary)
		f.Add(AppendJSON(nil, call))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		call := &schedulerpb.Call{}
		if Protobuf.Unmarshal(data, call) == nil || UnmarshalStrict(data, call) == nil {
			require.True(t, json.Valid(AppendJSON(nil, call)))
		}
		if JSON.Unmarshal(data, call) == nil {
			require.True(t, json.Valid(data))
			require.NoError(t, proto.CheckInitialized(call))
			require.NoError(t, JSON.Unmarshal(AppendJSON(nil, call), call))
		}
	})
}
