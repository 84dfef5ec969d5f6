package fsm

import (
	"errors"
	"fmt"
	"time"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// FormatVersion is the version of the log entries and snapshots that this build writes.
const FormatVersion = 1

// DecodeEntry reads one entry of the log. A master that gets an error must
// stop: skipping the entry would leave it with a state that no other has.
func DecodeEntry(data []byte) (*fsmpb.Entry, error) {
	entry := &fsmpb.Entry{}
	if err := entry.UnmarshalVT(data); err != nil {
		return nil, fmt.Errorf("a log entry is damaged (%w): %s", err, damageRemedy)
	}
	return entry, checkVersion("a log entry", entry.Version)
}

const damageRemedy = "move this master's work dir aside so that it rejoins from its peers, or use `reeve restore`"

func checkVersion(what string, version uint32) error {
	switch {
	case version == 0:
		return fmt.Errorf("%s is damaged (it has no format version): %s", what, damageRemedy)
	case version > FormatVersion:
		return fmt.Errorf("%s has format version %d, and this reeve reads up to %d: upgrade reeve", what, version, FormatVersion)
	}
	return nil
}

// Apply runs an entry's commands in order. A command that makes no sense is
// refused in its Result; none can make Apply panic.
func (s *State) Apply(entry *fsmpb.Entry) *Changes {
	s.Time = max(s.Time, time.Duration(entry.Time))
	s.Wall = WallTime(entry.Wall)
	s.changes = Changes{Results: reuse(s.changes.Results), Events: reuse(s.changes.Events), Nodes: reuse(s.changes.Nodes)}
	for _, command := range entry.Commands {
		var result Result
		result.Err = s.apply(command, &result)
		s.changes.Results = append(s.changes.Results, result)
	}
	return &s.changes
}

// reuse empties a buffer, and lets go of a large one once the entries are small again.
func reuse[T any](buffer []T) []T {
	if cap(buffer) > 8192 && len(buffer) < 64 {
		return nil
	}
	clear(buffer)
	return buffer[:0]
}

func (s *State) apply(command *fsmpb.Command, result *Result) error {
	if init := command.GetInitCluster(); init != nil {
		return s.initCluster(init)
	}
	if s.ClusterID == "" {
		return errors.New("the cluster has no ID yet")
	}
	switch c := command.GetKind().(type) {
	case *fsmpb.Command_PutApp:
		return s.putApp(c.PutApp, result)
	case *fsmpb.Command_FinishApp:
		return s.finishApp(c.FinishApp)
	case *fsmpb.Command_Accept:
		return s.accept(c.Accept, result)
	case *fsmpb.Command_KillTask:
		return s.killTask(c.KillTask)
	case *fsmpb.Command_ShutdownExecutor:
		s.shutdownExecutor(c.ShutdownExecutor)
	case *fsmpb.Command_Acknowledge:
		s.acknowledge(c.Acknowledge)
	case *fsmpb.Command_AcknowledgeOperation:
		s.acknowledgeOperation(c.AcknowledgeOperation)
	case *fsmpb.Command_RegisterNode:
		return s.registerNode(c.RegisterNode)
	case *fsmpb.Command_Report:
		s.report(c.Report)
	case *fsmpb.Command_MarkUnreachable:
		return s.markUnreachable(c.MarkUnreachable)
	case *fsmpb.Command_MarkGone:
		return s.markGone(c.MarkGone)
	case *fsmpb.Command_LoseUnits:
		s.loseUnits(c.LoseUnits)
	case *fsmpb.Command_Release:
		return s.release(c.Release)
	case *fsmpb.Command_BookStray:
		return s.bookStray(c.BookStray)
	case *fsmpb.Command_RecordHardStop:
		return s.recordHardStop(c.RecordHardStop)
	case *fsmpb.Command_Tidy:
		s.tidy()
	case *fsmpb.Command_ConvertResources:
		return s.convertResources(c.ConvertResources)
	case *fsmpb.Command_SetNodeMode:
		return s.setNodeMode(c.SetNodeMode)
	case *fsmpb.Command_SetRoles:
		s.setRoles(c.SetRoles)
	default:
		return errors.New("the command is of no known kind")
	}
	return nil
}

func (s *State) initCluster(c *fsmpb.InitCluster) error {
	if s.ClusterID != "" || c.ClusterId == "" {
		return errors.New("a cluster gets its ID once")
	}
	s.ClusterID, s.secret, s.Epoch = c.ClusterId, c.Secret, 1
	s.prefixes = []idPrefix{{text: c.ClusterId}}
	return nil
}

func (s *State) setRoles(c *fsmpb.SetRoles) {
	for _, weight := range c.GetWeights() {
		if weight.GetWeight() == 1 {
			s.weights.delete(weight.GetRole())
		} else {
			s.weights.set(weight.GetRole(), weight)
		}
	}
	for _, quota := range c.GetQuotas() {
		if len(quota.GetLimits())+len(quota.GetGuarantees()) == 0 {
			s.quotas.delete(quota.GetRole())
		} else {
			s.quotas.set(quota.GetRole(), quota)
		}
	}
	s.emit(Event{Kind: RolesChanged})
}

// span converts a command's duration so that adding it to a log time cannot overflow.
func span(nanos int64) time.Duration { return min(max(time.Duration(nanos), 0), mesos.MaxDuration) }
