package listing

import (
	"io"
	"iter"
	"net"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/masterpb"
	"github.com/reeve/reeve/fsm"
)

// part is a field that is too large to build: a message of further parts, or a list that is made as it is written.
type part struct {
	name     protoreflect.Name
	parts    []part
	elements iter.Seq[proto.Message]
}

func list[T any, M proto.Message](name protoreflect.Name, all iter.Seq[T], message func(T) M) part {
	return part{name: name, elements: func(yield func(proto.Message) bool) {
		for element := range all {
			if !yield(message(element)) {
				return
			}
		}
	}}
}

// ofEveryApp walks some units of each app that the caller may see.
func (v *View) ofEveryApp(units func(*fsm.App) iter.Seq[*fsm.Unit]) iter.Seq[*fsm.Unit] {
	return func(yield func(*fsm.Unit) bool) {
		for app := range v.apps() {
			for unit := range units(app) {
				if !yield(unit) {
					return
				}
			}
		}
	}
}

func (v *View) statePart() part {
	tasks := func(name protoreflect.Name, wanted standing) part {
		return list(name, v.ofEveryApp(func(app *fsm.App) iter.Seq[*fsm.Unit] { return v.tasks(app, wanted) }),
			func(task *fsm.Unit) *mesos.Task { return taskMessage(task, v.stateOf(task), &v.written.tasks) })
	}
	executor := func(unit *fsm.Unit) *masterpb.Response_GetExecutors_Executor {
		return &masterpb.Response_GetExecutors_Executor{ExecutorInfo: executorInfo(unit), AgentId: &mesos.AgentID{Value: &unit.Node}}
	}
	return part{name: "get_state", parts: []part{
		{name: "get_tasks", parts: []part{tasks("tasks", active), tasks("unreachable_tasks", unreachable), tasks("completed_tasks", completed)}},
		{name: "get_executors", parts: []part{list("executors", v.ofEveryApp(v.executors), executor)}},
		{name: "get_frameworks", parts: []part{
			list("frameworks", v.liveApps(), v.frameworkMessage), list("completed_frameworks", v.finishedApps(), v.frameworkMessage),
		}},
		{name: "get_agents", parts: []part{list("agents", v.nodes(), v.agentMessage)}},
	}}
}

// WriteResponse answers GET_STATE, or the GET_TASKS, GET_EXECUTORS, GET_FRAMEWORKS or GET_AGENTS that it consists of.
func (v *View) WriteResponse(out io.Writer, encoding codec.Codec, kind masterpb.Response_Type) error {
	body := v.statePart()
	for _, section := range body.parts {
		if strings.EqualFold(string(section.name), kind.String()) {
			body = section
		}
	}
	if encoding == codec.Protobuf {
		return writeProtobuf(out, &masterpb.Response{Type: &kind}, body)
	}
	w := newWriter(out)
	w.open("", '{')
	w.text("type", kind.String())
	w.part(body)
	w.close('}')
	return w.finish()
}

// WriteSubscribed writes the first event of the operators' stream.
func (v *View) WriteSubscribed(out io.Writer, encoding codec.Codec, heartbeatSeconds float64) error {
	kind := masterpb.Event_SUBSCRIBED
	if encoding == codec.Protobuf {
		head := &masterpb.Event{Type: &kind, Subscribed: &masterpb.Event_Subscribed{HeartbeatIntervalSeconds: &heartbeatSeconds}}
		return writeProtobuf(out, head, part{name: "subscribed", parts: []part{v.statePart()}})
	}
	w := newWriter(out)
	w.open("", '{')
	w.text("type", kind.String())
	w.open("subscribed", '{')
	w.number("heartbeat_interval_seconds", heartbeatSeconds)
	w.part(v.statePart())
	w.close('}')
	w.close('}')
	return w.finish()
}

func (w *writer) part(p part) {
	if p.elements == nil {
		w.open(string(p.name), '{')
		for _, inner := range p.parts {
			w.part(inner)
		}
		w.close('}')
		return
	}
	opened := false // Mesos leaves an empty list out
	for element := range p.elements {
		if !opened {
			w.open(string(p.name), '[')
			opened = true
		}
		if w.message("", element); !w.flush() {
			return
		}
	}
	if opened {
		w.close(']')
	}
}

// writeProtobuf writes head, and then the body in pieces, each nested as the
// whole would be. A reader merges the occurrences of an embedded message, so no
// length has to be known in advance.
func writeProtobuf(out io.Writer, head proto.Message, body part) error {
	encoded, err := codec.Protobuf.Append(nil, head)
	if err != nil {
		return err
	}
	if _, err := out.Write(encoded); err != nil {
		return err
	}
	return writePieces(out, head.ProtoReflect().Descriptor(), nil, body)
}

func writePieces(out io.Writer, parent protoreflect.MessageDescriptor, path []protowire.Number, p part) error {
	field := parent.Fields().ByName(p.name)
	for _, inner := range p.parts {
		if err := writePieces(out, field.Message(), append(path, field.Number()), inner); err != nil {
			return err
		}
	}
	if p.elements == nil {
		return nil
	}
	var piece, element []byte
	for message := range p.elements {
		var err error
		if element, err = codec.Protobuf.Append(element[:0], message); err != nil {
			return err
		}
		if piece = appendField(piece, field.Number(), element); len(piece) >= flushBytes {
			if err := writeNested(out, path, piece); err != nil {
				return err
			}
			piece = piece[:0]
		}
	}
	return writeNested(out, path, piece)
}

func appendField(out []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), content)
}

func writeNested(out io.Writer, path []protowire.Number, piece []byte) error {
	var head []byte
	for _, number := range slices.Backward(path) {
		head = append(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(len(head)+len(piece))), head...)
	}
	_, err := (&net.Buffers{head, piece}).WriteTo(out)
	return err
}
