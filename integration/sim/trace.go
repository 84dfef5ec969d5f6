package sim

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// kindOf names the field that is set in a message's only oneof.
func kindOf(m proto.Message) string {
	message := m.ProtoReflect()
	return string(message.WhichOneof(message.Descriptor().Oneofs().Get(0)).Name())
}

func describeEntry(entry *fsmpb.Entry) string {
	kinds := make([]string, len(entry.Commands))
	for i, command := range entry.Commands {
		kinds[i] = kindOf(command)
	}
	return strings.Join(kinds, ", ")
}

func describeUp(up *link.Up) string {
	text := kindOf(up)
	if beat := up.GetHeartbeat(); beat != nil {
		text += fmt.Sprint(" at ", beat.Watermark.Value())
		for _, entry := range beat.List.GetApps() {
			text += fmt.Sprintf(", %s %s with %d", entry.App, entry.Phase, entry.Units)
		}
	}
	for _, update := range up.GetUpdates().GetUpdates() {
		text += fmt.Sprintf(" %v#%d", update.Unit(), update.Number)
		if update.Status != nil {
			text += ":" + mesos.TaskState(update.State).String()
		}
	}
	return text
}

func describeDown(down *link.Down) string {
	text := fmt.Sprintf("(epoch %d, term %d) %s", down.Epoch, down.Term, kindOf(down))
	if launches := down.GetLaunches(); launches != nil {
		text += fmt.Sprintf(" %d..%d", launches.After+1, launches.Through)
	}
	if orders := down.GetOrders(); orders != nil {
		text += fmt.Sprintf(" kills %d, stop %v, hard stop %v, list %v", len(orders.Kills), orders.Stop, orders.HardStop, orders.ListTasks)
	}
	return text
}
