package fsm

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/fsm/fsmpb"
)

func TestAFinishedAppListsJustTheTasksThatAreLeft(t *testing.T) {
	s, left := New(), []string{}
	for _, command := range []*fsmpb.Command{initCluster(), putApp(""), registerNode("n1", "cpus:4;mem:1024"), registerNode("n2", "cpus:4;mem:1024")} {
		require.NoError(t, do(s, command).Err)
	}
	for i := range 4 * staleRowsPerTask {
		id := fmt.Sprintf("t%03d", i)
		require.Empty(t, do(s, acceptAll(s, firstApp, []string{"n1", "n2"}[i%2], launchStep("", taskInfo(id, "cpus:0.01")))).Refusals)
		left = append(left, id)
	}
	do(s, finishApp(firstApp, 0, false))
	for len(left) > 0 {
		if len(left)%3 == 0 {
			s.Copy()
		}
		at := len(left) / 2
		do(s, report(s.Task(firstApp, left[at]), mesos.TaskState_TASK_KILLED))
		require.Nil(t, s.Task(firstApp, left[at]))
		left = slices.Delete(left, at, at+1)
		listed := []string{}
		for task := range s.Tasks(firstApp, "") {
			listed = append(listed, task.ID)
		}
		require.Equal(t, left, listed)
		checkConserved(t, s)
	}
}
