package mesos

import "slices"

// Has reports whether the framework declared a capability.
func (f *FrameworkInfo) Has(capability FrameworkInfo_Capability_Type) bool {
	return slices.ContainsFunc(f.GetCapabilities(), func(c *FrameworkInfo_Capability) bool {
		return c.GetType() == capability
	})
}

// AllRoles returns the roles that the framework subscribes to, in either of the API's two forms.
func (f *FrameworkInfo) AllRoles() []string {
	if f.Has(FrameworkInfo_Capability_MULTI_ROLE) {
		return f.GetRoles()
	}
	return []string{f.GetRole()}
}

// Seen returns a state as the framework is told of it: one that is not
// partition-aware knows every kind of disappearance as TASK_LOST.
func (f *FrameworkInfo) Seen(state TaskState) TaskState {
	switch state {
	case TaskState_TASK_DROPPED, TaskState_TASK_UNREACHABLE, TaskState_TASK_GONE,
		TaskState_TASK_GONE_BY_OPERATOR, TaskState_TASK_UNKNOWN:
		if !f.Has(FrameworkInfo_Capability_PARTITION_AWARE) {
			return TaskState_TASK_LOST
		}
	default:
	}
	return state
}
