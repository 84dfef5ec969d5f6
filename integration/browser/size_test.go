//go:build browser

package browser

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/api/resources"
	"github.com/reeve/reeve/fsm"
	"github.com/reeve/reeve/fsm/fsmpb"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/httpapi/overview"
	"github.com/reeve/reeve/httpapi/ui"
)

// bookedState has 100 tasks on each agent. They never start, since no test machine could run them.
func bookedState(t *testing.T, agents int) *fsm.State {
	state := fsm.New()
	apply := func(command *fsmpb.Command) {
		require.NoError(t, state.Apply(&fsmpb.Entry{Wall: time.Now().UnixNano(), Commands: []*fsmpb.Command{command}}).Results[0].Err)
	}
	apply(&fsmpb.Command{Kind: &fsmpb.Command_InitCluster{InitCluster: &fsmpb.InitCluster{ClusterId: "large"}}})
	apply(&fsmpb.Command{Kind: &fsmpb.Command_PutApp{PutApp: &fsmpb.PutApp{Info: &mesos.FrameworkInfo{User: new(""), Name: new("batch")}}}})
	for app := range state.Copy().Apps() {
		for agent := range agents {
			id, total := fmt.Sprint("node-", agent), resources.MustParse("cpus:100")
			info := &mesos.AgentInfo{Id: &mesos.AgentID{Value: &id}, Hostname: &id, Resources: total.Proto(resources.Format{})}
			apply(&fsmpb.Command{Kind: &fsmpb.Command_RegisterNode{RegisterNode: &fsmpb.RegisterNode{Register: &link.Register{Info: info, Address: id + ":5051", WorkDir: id}}}})
			accept := &fsmpb.Accept{App: app.ID, Node: id, Role: "*", Offered: total.Encode()}
			for i := range 100 {
				task := &fsmpb.PackedUnit{Id: fmt.Sprintf("Task-%06d", agent*100+i), Resources: resources.NewScalar("cpus", 1000).Encode()}
				accept.Steps = append(accept.Steps, &fsmpb.Accept_Step{Kind: &fsmpb.Accept_Step_Launch{Launch: &fsmpb.Launch{Tasks: []*fsmpb.PackedUnit{task}}}})
			}
			apply(&fsmpb.Command{Kind: &fsmpb.Command_Accept{Accept: accept}})
		}
	}
	return state
}

func TestTheBrowsersWorkIsOnePageOfAHundredThousandTasks(t *testing.T) {
	state, router := bookedState(t, 1000), guard.New(guard.Config{})
	ui.Mount(router)
	router.Handle(guard.Route{Path: report.StatusPath, Level: guard.Client, Handler: func(w http.ResponseWriter, r *http.Request) {
		query, err := report.ParseStatusQuery(r.URL.Query())
		assert.NoError(t, err)
		exchange.JSON(w, overview.Status(overview.View{State: state, Now: time.Now()}, query, access.Local()))
	}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { assert.NoError(t, router.Serve(listener)) }()
	t.Cleanup(func() { router.Close() })

	b := open(t, "http://"+listener.Addr().String()+"/#/tasks")
	b.see(".pager", "^1–50 of 100,000")
	b.screenshot("large")
	b.activate("^Last$")
	b.see("tbody", "Task-000099 staging [^T]*$")
	assert.Less(t, b.count("*"), 1000)
	b.search("task-07777")
	b.see(".choices", "^all 10 ")

	const answers = `performance.getEntriesByType("resource").filter(e => e.initiatorType === "fetch")`
	assert.Less(t, run(b, chromedp.Evaluate[int](`Math.max(...`+answers+`.map(e => e.decodedBodySize))`)), 32<<10)
	t.Log("milliseconds for each answer:", run(b, chromedp.Evaluate[[]int](answers+`.map(e => Math.round(e.duration))`)))
}
