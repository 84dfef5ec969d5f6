package leader_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
)

func TestOnlyAResubscriptionThatWasNeverUsedCanHaveTimedOut(t *testing.T) {
	for name, c := range map[string]struct{ returns, calls, mayHaveTimedOut, survives bool }{
		"timed out":        {returns: true, mayHaveTimedOut: true, survives: true},
		"answered at once": {returns: true},
		"slow, then used":  {returns: true, calls: true, mayHaveTimedOut: true},
		"new":              {mayHaveTimedOut: true},
	} {
		t.Run(name, func(t *testing.T) {
			b, id := newBench(t), &mesos.FrameworkID{Value: new(benchApp)}
			subscribe := func() {
				b.call(&schedulerpb.Call{Type: schedulerpb.Call_SUBSCRIBE.Enum(), FrameworkId: id, Subscribe: &schedulerpb.Call_Subscribe{
					FrameworkInfo: &mesos.FrameworkInfo{Id: id, User: new(""), Name: new("app")},
				}})
				b.pass(0)
				require.True(t, b.leader.Subscribed(benchApp))
			}
			if subscribe(); c.returns {
				b.elect()
				subscribe()
			}
			if c.calls {
				b.call(&schedulerpb.Call{Type: schedulerpb.Call_REVIVE.Enum(), FrameworkId: id})
			}
			b.leader.HungUp(b.stream.ID, c.mayHaveTimedOut)
			b.pass(time.Minute)
			require.Equal(t, c.survives, b.state.App(benchApp).Live())
		})
	}
}
