package admit

import (
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

// MaxMessageBytes bounds a MESSAGE to an executor.
const MaxMessageBytes = 4 << 20

// Call checks that a scheduler's call has what its type needs.
func Call(call *schedulerpb.Call) error {
	if call.Type == nil {
		return errors.New("Expecting 'type' to be present, and to be a known call type")
	}
	if call.GetType() != schedulerpb.Call_SUBSCRIBE && call.FrameworkId == nil {
		return errors.New("Expecting 'framework_id' to be present")
	}
	if field, present := payload(call); !present {
		return fmt.Errorf("Expecting '%s' to be present", field)
	}
	switch call.GetType() {
	case schedulerpb.Call_SUBSCRIBE:
		if call.FrameworkId.GetValue() != call.Subscribe.FrameworkInfo.Id.GetValue() {
			return errors.New("'framework_id' differs from 'subscribe.framework_info.id'")
		}
	case schedulerpb.Call_UPDATE_FRAMEWORK:
		if call.FrameworkId.GetValue() != call.UpdateFramework.FrameworkInfo.Id.GetValue() {
			return errors.New("'framework_id' differs from 'update_framework.framework_info.id'")
		}
	case schedulerpb.Call_ACKNOWLEDGE:
		return checkUUID(call.Acknowledge.Uuid)
	case schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS:
		return checkUUID(call.AcknowledgeOperationStatus.Uuid)
	case schedulerpb.Call_KILL:
		if call.Kill.KillPolicy.GetGracePeriod().GetNanoseconds() < 0 {
			return errors.New("'kill_policy.grace_period' must be non-negative")
		}
	case schedulerpb.Call_MESSAGE:
		if size := len(call.Message.Data); size > MaxMessageBytes {
			return fmt.Errorf("%w: the message has %d bytes, and the limit is %d", ErrTooLarge, size, MaxMessageBytes)
		}
	default:
	}
	return nil
}

func checkUUID(raw []byte) error {
	if id, err := uuid.FromBytes(raw); err != nil || id.Version() == 0 {
		return errors.New("'uuid' is not a valid UUID: send back the one in the update, unchanged")
	}
	return nil
}

// payload names the field that a call's type needs, and says whether it is there.
func payload(call *schedulerpb.Call) (field string, present bool) {
	switch call.GetType() {
	case schedulerpb.Call_SUBSCRIBE:
		return "subscribe", call.Subscribe != nil
	case schedulerpb.Call_ACCEPT:
		return "accept", call.Accept != nil
	case schedulerpb.Call_DECLINE:
		return "decline", call.Decline != nil
	case schedulerpb.Call_KILL:
		return "kill", call.Kill != nil
	case schedulerpb.Call_SHUTDOWN:
		return "shutdown", call.Shutdown != nil
	case schedulerpb.Call_ACKNOWLEDGE:
		return "acknowledge", call.Acknowledge != nil
	case schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS:
		return "acknowledge_operation_status", call.AcknowledgeOperationStatus != nil
	case schedulerpb.Call_RECONCILE:
		return "reconcile", call.Reconcile != nil
	case schedulerpb.Call_RECONCILE_OPERATIONS:
		return "reconcile_operations", call.ReconcileOperations != nil
	case schedulerpb.Call_MESSAGE:
		return "message", call.Message != nil
	case schedulerpb.Call_REQUEST:
		return "request", call.Request != nil
	case schedulerpb.Call_UPDATE_FRAMEWORK:
		return "update_framework", call.UpdateFramework != nil
	default:
		return "", true
	}
}
