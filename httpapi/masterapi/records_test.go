package masterapi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAClosedStreamMayHaveTimedOutOnlyAroundASlowAnswer(t *testing.T) {
	asked := time.Now()
	at := func(seconds float64) time.Time { return asked.Add(time.Duration(seconds * float64(time.Second))) }
	assert.True(t, opening{asked: asked}.timedOut(at(1)), "it was never answered")
	assert.True(t, opening{asked, at(9.9)}.timedOut(at(10)), "its answer crossed the client's timeout")
	assert.False(t, opening{asked, at(9.9)}.timedOut(at(60)), "it was slow, and then used")
	assert.False(t, opening{asked, at(0.01)}.timedOut(at(0.02)), "it was answered at once")
}
