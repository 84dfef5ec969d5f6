package harness

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
)

// State is the part of /master/state that tests look at.
type State struct {
	Agents              []AgentState     `json:"slaves"`
	Frameworks          []FrameworkState `json:"frameworks"`
	CompletedFrameworks []FrameworkState `json:"completed_frameworks"`
}

type AgentState struct {
	ID, Hostname, PID string
	Active            bool
}

type FrameworkState struct {
	ID, Name       string
	Connected      bool
	Tasks          []TaskState
	CompletedTasks []TaskState `json:"completed_tasks"`
}

type TaskState struct {
	ID, Name, State string
	AgentID         string `json:"slave_id"`
}

// State reads the cluster's state from any master.
func (c *Cluster) State() State {
	c.t.Helper()
	var state State
	Eventually(c.t, "/master/state", func() (err error) {
		state, err = client.JSON[State](c.t.Context(), c.Client, client.Request{Path: "/master/state"})
		if !client.Temporary(err) {
			require.NoError(c.t, err)
		}
		return err
	})
	return state
}

// AgentID waits until the leader lists the agent as active, and returns its ID.
func (n *Node) AgentID() *mesos.AgentID {
	t := n.cluster.t
	t.Helper()
	id := &mesos.AgentID{}
	Eventually(t, n.Name+" to register", func() error {
		require.True(t, n.Running(), "%s exited", n.Name)
		for _, agent := range n.cluster.State().Agents {
			if agent.Active && (agent.Hostname == n.Name || agent.PID == "slave(1)@"+n.Address) {
				id.Value = &agent.ID
				return nil
			}
		}
		return errors.New("it is not listed as active")
	})
	return id
}
