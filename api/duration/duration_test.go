package duration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "10s": 10 * time.Second, "10secs": 10 * time.Second, " 10 secs\r\n": 10 * time.Second,
		"1h30m": 90 * time.Minute, "5mins": 5 * time.Minute, "0.5hrs": 30 * time.Minute,
		"1.5days": 36 * time.Hour, "1weeks": 168 * time.Hour, "250ms": 250 * time.Millisecond,
		"99999999999weeks": mesos.MaxDuration,
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "10", "secs", "-1s", "-1secs", "NaNsecs", "Infdays", "1.2.3secs", "1fortnight"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

func TestFormatMesos(t *testing.T) {
	assert.Equal(t, "90secs", FormatMesos(90*time.Second))
	assert.Equal(t, "10days", FormatMesos(240*time.Hour))
	assert.Equal(t, "0ns", FormatMesos(0))
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1h30m", "1.5days", "99999999999weeks", "7ns"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Parse(text)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, d, time.Duration(0))
		again, err := Parse(FormatMesos(d))
		require.NoError(t, err)
		require.InDelta(t, float64(d), float64(again), float64(d)/1e15)
	})
}
