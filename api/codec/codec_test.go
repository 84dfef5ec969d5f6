package codec

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/agentpb"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// fill sets m from protobuf's text format.
func fill(t testing.TB, m proto.Message, text string) proto.Message {
	filled := m.ProtoReflect().New().Interface()
	require.NoError(t, prototext.UnmarshalOptions{AllowPartial: true}.Unmarshal([]byte(text), filled))
	return filled
}

func TestHeaders(t *testing.T) {
	name := func(c Codec, ok bool) string { return map[bool]string{true: c.String()}[ok] }
	for header, want := range map[string]string{
		"application/json": "json", "Application/JSON ; charset=utf-8": "json", "application/x-protobuf": "protobuf",
		"": "", "text/plain": "", "application/jsonp": "",
	} {
		assert.Equal(t, want, name(ForContentType(header)), header)
	}
	for header, want := range map[string]string{
		"": "json", "*/*": "json", "application/*": "json", "application/x-protobuf": "protobuf",
		"application/x-protobuf, application/json;q=0.1": "json", "application/json;q=0, */*": "protobuf",
		"text/html": "", "*/*;q=0": "",
	} {
		assert.Equal(t, want, name(ForAccept(header)), header)
	}
}

func TestJSONOutput(t *testing.T) {
	for _, c := range []struct {
		m          proto.Message
		text, want string
	}{
		{&mesos.FrameworkInfo{}, `user:"" name:"é😀\n\"\x01\xff"`,
			`{"user":"","name":"\u00e9\ud83d\ude00\n\"\u0001\ufffd","failover_timeout":0.0,"checkpoint":false}`},
		{&mesos.Value_Range{}, `begin:0 end:18446744073709551615`, `{"begin":0,"end":18446744073709551615}`},
		{&mesos.TaskStatus{}, `state:TASK_FAILED uuid:"\xfb\xff" timestamp:1.5`, `{"state":"TASK_FAILED","timestamp":1.5,"uuid":"+/8="}`},
		{&mesos.Environment{}, `variables{name:"A"}`, `{"variables":[{"name":"A","type":"VALUE"}]}`},
		{&mesos.Environment{}, ``, `{}`},
		{&mesos.TaskInfo{}, `limits{key:"mem" value{value:inf}} limits{key:"cpus" value{value:2}}`,
			`{"limits":{"cpus":{"value":2.0},"mem":{"value":"Infinity"}}}`},
		{&schedulerpb.AttributeConstraint_Selector{}, `attribute_name:"rack"`, `{"attribute_name":"rack"}`},
		{&mesos.TaskStatus{}, `reason:9999`, `{}`},
	} {
		assert.Equal(t, c.want, string(AppendJSON(nil, fill(t, c.m, c.text))))
	}
}

func TestJSONInput(t *testing.T) {
	for _, c := range []struct {
		m          proto.Message
		json, want string
	}{
		{&mesos.FrameworkInfo{}, `{"user":"","name":"\u00e9","failoverTimeout":[{}],"id":null,"checkpoint":"true","failover_timeout":"1.5"} `,
			`user:"" name:"é" checkpoint:true failover_timeout:1.5`},
		{&mesos.CommandInfo{}, `{"arguments":"a","uris":{"value":"u"}}`, `arguments:"a" uris{value:"u"}`},
		{&mesos.CommandInfo{}, `{"arguments":["a"],"arguments":["b",null]}`, `arguments:"b"`},
		{&schedulerpb.Call{}, `{"type":"NEWER"}`, ``},
		{&mesos.CapabilityInfo{}, `{"capabilities":["NEWER","KILL"]}`, `capabilities:KILL`},
		{&mesos.Value_Range{}, `{"begin":8080.0,"end":"18446744073709551615"}`, `begin:8080 end:18446744073709551615`},
		{&mesos.Address{}, `{"port":-2147483648}`, `port:-2147483648`},
		{&mesos.DurationInfo{}, `{"nanoseconds":3e9}`, `nanoseconds:3000000000`},
		{&mesos.DurationInfo{}, `{"nanoseconds":9223372036854775808}`, fmt.Sprint("nanoseconds:", math.MaxInt64)},
		{&mesos.DurationInfo{}, `{"nanoseconds":-1e999}`, fmt.Sprint("nanoseconds:", math.MinInt64)},
		{&mesos.Value_Scalar{}, `{"value":"Infinity"}`, `value:inf`},
		{&mesos.UUID{}, `{"value":""}`, `value:""`},
		{&mesos.UUID{}, `{"value":"+/8"}`, `value:"\xfb\xff"`},
	} {
		require.NoError(t, JSON.Unmarshal([]byte(c.json), c.m), c.json)
		assert.True(t, proto.Equal(fill(t, c.m, c.want), c.m), "%s gave %v", c.json, c.m)
	}
}

func TestJSONErrors(t *testing.T) {
	for json, want := range map[string]string{
		``:                 "expected JSON, found nothing",
		`[]`:               "expected an object, found an array",
		`{"type":"KILL"`:   "malformed JSON at line 1, column 14: unexpected end of JSON input",
		"{\n\"type\" 1}":   "malformed JSON at line 2, column 8: invalid character '1' after object key",
		`{"type":"KILL",}`: "malformed JSON at line 1, column 16",
		`{} x`:             "after top-level value",
		`{}{}`:             "after top-level value",
		`{} "`:             "after top-level value",
		`{"type":6}`:       "type: expected a name in quotes, found a number",
		`{"kill":{}}`:      "kill.task_id: this required field is missing",
		`{"kill":[{}]}`:    "kill: expected an object, found an array",

		`{"acknowledge":{"uuid":"!"}}`:                                               `acknowledge.uuid: expected base64, found "!"`,
		`{"decline":{"offer_ids":[{"value":"a"},{"value":1}]}}`:                      "decline.offer_ids[1].value: expected a string, found a number",
		`{"decline":{"filters":{"refuse_seconds":"NaN"}}}`:                           `expected a number, found "NaN"`,
		`{"request":{"requests":{"resources":{"type":"scalar"}}}}`:                   `type: unknown value "scalar"; did you mean "SCALAR"?`,
		`{"request":{"requests":{"resources":{"ranges":{"range":[{"begin":-1}]}}}}}`: `range[0].begin: "-1" is out of range for uint64`,
	} {
		assert.ErrorContains(t, JSON.Unmarshal([]byte(json), &schedulerpb.Call{}), want, json)
	}
	for _, port := range []string{"2147483648", "-2147483649", "4294967297", "1e30"} {
		assert.ErrorContains(t, JSON.Unmarshal([]byte(`{"port":`+port+`}`), &mesos.Address{}), "out of range for int32")
	}
}

func TestProtobufNamesAMissingField(t *testing.T) {
	data, err := proto.MarshalOptions{AllowPartial: true}.Marshal(fill(t, &schedulerpb.Call{}, `kill{}`))
	require.NoError(t, err)
	require.ErrorContains(t, Protobuf.Unmarshal(data, &schedulerpb.Call{}), "Call.Kill.task_id")
}

func TestNestingIsLimited(t *testing.T) {
	for _, c := range []Codec{JSON, Protobuf} {
		for depth, want := range map[int]error{MaxDepth: nil, MaxDepth + 1: ErrTooDeep, 2000: ErrTooDeep} {
			var id *mesos.ContainerID
			for range depth - 2 {
				id = &mesos.ContainerID{Value: new("c"), Parent: id}
			}
			data, err := c.Append(nil, &agentpb.Call{WaitContainer: &agentpb.Call_WaitContainer{ContainerId: id}})
			require.NoError(t, err)
			require.ErrorIs(t, c.Unmarshal(data, &agentpb.Call{}), want, "%s at depth %d", c, depth)
		}
	}
	require.ErrorContains(t, JSON.Unmarshal([]byte(`{"unknown":`+strings.Repeat("[", 1e6)), &agentpb.Call{}), "depth")
}

func TestStrict(t *testing.T) {
	const task = "{\r\n\"name\": \"é\",\r\n\"task_id\": {\"value\": \"t\"},\r\n%s\r\n}\r\n"
	const agentID = "mesos.v1.TaskInfo.agent_id"
	clean := fmt.Sprintf(task, `"command": {"value": "true"}`)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{clean, "\ufeff" + clean, utf16} {
		var info mesos.TaskInfo
		require.NoError(t, UnmarshalStrict([]byte(text), &info, agentID))
		require.Equal(t, "é", info.GetName())
	}
	require.EqualError(t, UnmarshalStrict([]byte(clean), &mesos.TaskInfo{}), "line 2: agent_id: this required field is missing")
	for member, want := range map[string]string{
		`"comand": {}`:                  `line 4: unknown field "comand"; did you mean "command"?`,
		`"healthCheck": {}`:             `did you mean "health_check"?`,
		"\"check\": {\n\"type\":\"x\"}": `line 5: check.type: unknown value "x"; the choices are UNKNOWN, COMMAND, HTTP, TCP`,
		`"name": "again"`:               `line 4: name: given twice`,
		`"check":{"tcp":{"port":1.5}}`:  `line 4: check.tcp.port: expected a whole number`,
		"\"data\": \"\xe9\"":            `line 4: the text is not UTF-8`,
	} {
		assert.ErrorContains(t, UnmarshalStrict(fmt.Appendf(nil, task, member), &mesos.TaskInfo{}, agentID), want)
	}
	labels, err := UnmarshalStrictList[*mesos.Label]([]byte(`[{"key":"a"},{"key":"b"}]`))
	require.NoError(t, err)
	require.Equal(t, "b", labels[1].GetKey())
}

func BenchmarkLaunchOf1000Tasks(b *testing.B) {
	const task = `task_infos{name:"task" task_id{value:"task-000123"} agent_id{value:"4f6e0c1a-agent"} command{value:"sleep 1000"}
		resources{name:"cpus" type:SCALAR scalar{value:0.1}} resources{name:"mem" type:SCALAR scalar{value:32}}
		labels{labels{key:"team" value:"search"}}}`
	call := fill(b, &schedulerpb.Call{}, `type:ACCEPT accept{operations{type:LAUNCH launch{`+strings.Repeat(task, 1000)+`}}}`)
	for _, c := range []Codec{JSON, Protobuf} {
		data, err := c.Append(nil, call)
		require.NoError(b, err)
		b.Run(c.String()+"/append", func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				data, err = c.Append(data[:0], call)
			}
			require.NoError(b, err)
		})
		b.Run(c.String()+"/unmarshal", func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				err = c.Unmarshal(data, &schedulerpb.Call{})
			}
			require.NoError(b, err)
		})
	}
}
