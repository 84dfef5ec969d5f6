package overview

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHistoryAveragesASpanAndForgetsAfterADay(t *testing.T) {
	c, now := newCluster(t), time.Unix(1_800_000_000, 0)
	var history History
	assert.Len(t, history.Usage(c.State, now, time.Hour).Points, 1)
	pass := func(span time.Duration) {
		for end := now.Add(span); now.Before(end); now = now.Add(SampleInterval) {
			history.Record(c.State, now)
		}
	}
	pass(30 * time.Hour)
	c.launch("ann", "n0", "a1", "a2")
	pass(time.Minute)
	c.fail("ann", "a1")
	assert.Len(t, history.samples, int(MaxSpan/SampleInterval)+1)

	recent := history.Usage(c.State, now, 70*time.Second).Points
	require.Len(t, recent, 15)
	assert.Equal(t, []int64{0, 2, 2, 1}, []int64{recent[1].Tasks, recent[2].Tasks, recent[13].Tasks, recent[14].Tasks})

	day := history.Usage(c.State, now, MaxSpan).Points
	assert.InDelta(t, maxMeans, len(day), 3)
	assert.WithinDuration(t, now.Add(-MaxSpan), day[0].Time, SampleInterval)
	lastMean := day[len(day)-2]
	assert.InDelta(t, 2000*time.Minute.Seconds()/now.Sub(lastMean.Time).Seconds(), lastMean.Used["cpus"], 1)
	assert.Equal(t, recent[0].Total, lastMean.Total)
}
