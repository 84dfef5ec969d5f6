package fsm

import (
	"errors"
	"fmt"

	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm/fsmpb"
)

// acceptance is one Accept command on its way through its steps.
type acceptance struct {
	*State
	app, node, role string
	result          *Result
	// dropped is set if the offers cannot be used.
	dropped *Refusal
	// before is the agent's last key before this command. A task above it is a duplicate, never a retry.
	before link.UnitKey
}

func (s *State) accept(c *fsmpb.Accept, result *Result) error {
	offered, err := resources.Decode(c.Offered)
	if err != nil {
		return err
	}
	result.Unused = offered
	if !s.apps.get(c.App).Live() {
		return ErrAppFinished
	}
	a := acceptance{State: s, app: c.App, node: c.Node, role: shared(c.Role), result: result, dropped: s.checkOffers(c, offered)}
	if node := s.nodes.get(c.Node); node != nil {
		a.before = node.Last
	}
	for _, step := range c.Steps {
		switch step := step.GetKind().(type) {
		case *fsmpb.Accept_Step_Launch:
			a.launch(step.Launch)
		case *fsmpb.Accept_Step_Operation:
			a.operate(step.Operation)
		}
	}
	return nil
}

// checkOffers repeats on committed state what the leader checked on its own.
func (s *State) checkOffers(c *fsmpb.Accept, offered resources.Set) *Refusal {
	reason, why := mesos.TaskStatus_REASON_INVALID_OFFERS, c.InvalidOffers
	switch node := s.nodes.get(c.Node); {
	case why != "":
	case node == nil || node.Status == Gone:
		reason, why = mesos.TaskStatus_REASON_AGENT_REMOVED, "the agent was removed"
	case node.Status == Unreachable || node.Last.Epoch != s.Epoch:
		reason, why = mesos.TaskStatus_REASON_AGENT_DISCONNECTED, "the agent is disconnected"
	case node.Deactivated:
		why = "the agent was deactivated"
	case !node.Free().Contains(offered):
		why = "the agent no longer has the offered resources"
	default:
		return nil
	}
	return &Refusal{State: mesos.TaskState_TASK_DROPPED, Reason: reason, Message: "Task launched with invalid offers: " + why}
}

func (a *acceptance) launch(launch *fsmpb.Launch) {
	tasks, err := a.unpackTasks(launch)
	switch {
	case err == nil && a.isRetry(tasks):
		for _, task := range tasks {
			a.result.Retries = append(a.result.Retries, task.ID)
		}
	case a.dropped != nil:
		a.refuse(launch, *a.dropped)
	default:
		if launch.Invalid != "" {
			err = errors.New(launch.Invalid)
		} else if err == nil {
			err = a.start(launch, tasks)
		}
		if err != nil {
			a.refuse(launch, Refusal{State: mesos.TaskState_TASK_ERROR, Reason: invalidReason(launch), Message: err.Error()})
		}
	}
}

func invalidReason(launch *fsmpb.Launch) mesos.TaskStatus_Reason {
	switch {
	case launch.Group && launch.Unauthorized:
		return mesos.TaskStatus_REASON_TASK_GROUP_UNAUTHORIZED
	case launch.Group:
		return mesos.TaskStatus_REASON_TASK_GROUP_INVALID
	case launch.Unauthorized:
		return mesos.TaskStatus_REASON_TASK_UNAUTHORIZED
	}
	return mesos.TaskStatus_REASON_TASK_INVALID
}

func (a *acceptance) refuse(launch *fsmpb.Launch, refusal Refusal) {
	for _, task := range launch.Tasks {
		refusal.Task = task.GetId()
		a.result.Refusals = append(a.result.Refusals, refusal)
	}
}

func (s *State) unpackTasks(launch *fsmpb.Launch) ([]*Unit, error) {
	if len(launch.Tasks) == 0 {
		return nil, errors.New("the launch has no tasks")
	}
	tasks := make([]*Unit, len(launch.Tasks))
	for i, packed := range launch.Tasks {
		task, err := s.unpackUnit(packed)
		if err != nil {
			return nil, err
		}
		if launch.Executor != nil {
			task.Membership = &Membership{ExecutorID: launch.Executor.Id}
		}
		tasks[i] = task
	}
	return tasks, nil
}

// isRetry reports whether an earlier call launched these very tasks.
func (a *acceptance) isRetry(tasks []*Unit) bool {
	for _, task := range tasks {
		known := a.Task(a.app, task.ID)
		if known == nil || !known.sameWork(task) || known.ExecutorID() != task.ExecutorID() ||
			known.Node == a.node && known.Key.Compare(a.before) > 0 {
			return false
		}
	}
	return true
}

// start books a launch whole, or returns why none of it may run.
func (a *acceptance) start(launch *fsmpb.Launch, tasks []*Unit) error {
	need, err := a.checkTasks(tasks)
	if err != nil {
		return err
	}
	executor, isNew, err := a.executorFor(launch)
	if err != nil {
		return err
	}
	units := tasks
	if isNew {
		need, units = need.Add(executor.Resources), append([]*Unit{executor}, tasks...)
	}
	if err := a.take(launch, units, need); err != nil {
		return err
	}

	node := a.editNode(a.node)
	for i, unit := range units {
		node.Last.Seq++
		unit.App, unit.Node, unit.Role, unit.Key = a.app, a.node, a.role, node.Last
		unit.Continues, unit.Launched = i > 0, a.Wall
		if member := unit.Membership; member != nil {
			member.Executor, member.ExecutorID = executor.Key, executor.ID
			if launch.Group {
				member.Group = tasks[0].Key
			}
		}
		a.addUnit(unit)
	}
	return nil
}

// checkTasks refuses IDs that are in use, and returns the tasks' resources together.
func (a *acceptance) checkTasks(tasks []*Unit) (resources.Set, error) {
	var need resources.Set
	seen := map[string]bool{}
	for _, task := range tasks {
		if known := a.Task(a.app, task.ID); known != nil && known.Ended() {
			return need, fmt.Errorf("Task has duplicate ID: %s (the task with that ID has ended, but its end is not acknowledged)", task.ID)
		} else if known != nil || seen[task.ID] {
			return need, fmt.Errorf("Task has duplicate ID: %s", task.ID)
		}
		seen[task.ID] = true
		need = need.Add(task.Resources)
	}
	return need, nil
}

// take removes the units' resources from the offer one by one, since a sum would hide a port that two of them name.
func (a *acceptance) take(launch *fsmpb.Launch, units []*Unit, need resources.Set) error {
	left := a.result.Unused
	for _, unit := range units {
		if !left.Contains(unit.Resources) {
			what := "task and its executor"
			if launch.Group {
				what = "task group and its executor"
			}
			return fmt.Errorf("Total resources %s required by %s is more than available %s", need, what, a.result.Unused)
		}
		left = left.Sub(unit.Resources)
	}
	a.result.Unused = left
	return nil
}

// executorFor returns the running executor that a launch names, or a new one, or nil for a command task.
func (a *acceptance) executorFor(launch *fsmpb.Launch) (executor *Unit, isNew bool, err error) {
	if launch.Executor == nil {
		return nil, false, nil
	}
	wanted, err := a.unpackUnit(launch.Executor)
	if err != nil {
		return nil, false, err
	}
	wanted.IsExecutor = true
	running := a.Executor(a.app, a.node, wanted.ID)
	switch {
	case running == nil:
		return wanted, true, nil
	case !running.sameWork(wanted):
		return nil, false, fmt.Errorf("ExecutorInfo is not compatible with the running executor of the same ID, %s", wanted.ID)
	case running.Role != a.role:
		return nil, false, fmt.Errorf("Executor %s runs under role %s, and the offer is for role %s", wanted.ID, running.Role, a.role)
	}
	return running, false, nil
}
