package leader

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStreamsWaitForTheLastSliceOfAnAllocationButNotForLong(t *testing.T) {
	l := &Leader{}
	slice := func(more bool, offered *Stream) []*Stream {
		l.effects.Wake = []*Stream{{app: "updated"}, offered}
		l.gatherWakes(1, more)
		assert.Equal(t, "updated", l.effects.Wake[0].app)
		return l.effects.Wake[1:]
	}
	a, b, c := &Stream{app: "a"}, &Stream{app: "b"}, &Stream{app: "c"}
	assert.Empty(t, slice(true, a))
	assert.ElementsMatch(t, []*Stream{a, b}, slice(false, b))

	l.now.Log += gatherTime
	assert.Empty(t, slice(true, a))
	l.now.Log += gatherTime / 2
	assert.Empty(t, slice(true, b))
	l.now.Log += gatherTime / 2
	assert.ElementsMatch(t, []*Stream{a, b, c}, slice(true, c))
}
