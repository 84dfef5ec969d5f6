package run

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/reeve/reeve/api/mesos"
)

const (
	running = `state:TASK_RUNNING source:SOURCE_EXECUTOR uuid:"1"`
	dropped = `state:TASK_DROPPED source:SOURCE_MASTER reason:REASON_INVALID_OFFERS`
	unknown = `state:TASK_UNKNOWN source:SOURCE_MASTER reason:REASON_RECONCILIATION`
)

func status(t *testing.T, text string) *mesos.TaskStatus {
	s := &mesos.TaskStatus{}
	require.NoError(t, prototext.Unmarshal([]byte(`task_id{value:"true"} `+text), s))
	return s
}

func launched(t *testing.T) *ledger {
	l := &ledger{job: newJob(t, Options{Args: []string{"true"}}), live: map[string]*task{}}
	l.launch()
	return l
}

func TestALaunchThatCameToNothingIsRepeatedOnce(t *testing.T) {
	l := launched(t)
	l.doubt()
	require.Nil(t, l.observe(status(t, dropped)))
	require.Equal(t, 1, l.waiting())
	l.launch()
	require.Nil(t, l.observe(status(t, unknown)))
	require.Zero(t, l.waiting(), "the answer was about the first launch")
	l.doubt()
	require.Nil(t, l.observe(status(t, unknown)))
	require.Equal(t, 1, l.waiting())
}

func TestATaskThatRanIsNeverLaunchedAgain(t *testing.T) {
	for _, end := range []string{unknown, dropped} {
		l := launched(t)
		require.NotNil(t, l.observe(status(t, running)))
		require.Nil(t, l.observe(status(t, running)), "a redelivery is not news")
		l.doubt()
		require.NotNil(t, l.observe(status(t, end)))
		require.True(t, l.done())
		require.Zero(t, l.waiting())
		require.Equal(t, CodeFailure, exitCode(l.blame))
	}
}

func TestReconciliationDoesNotHideTheExitCode(t *testing.T) {
	l := launched(t)
	l.doubt()
	l.observe(status(t, `state:TASK_FAILED source:SOURCE_MASTER reason:REASON_RECONCILIATION`))
	require.False(t, l.done())
	l.observe(status(t, `state:TASK_FAILED source:SOURCE_EXECUTOR uuid:"2" message:"Command exited with status 7"`))
	require.Equal(t, 7, exitCode(l.blame))
}

func TestExitCodes(t *testing.T) {
	for end, want := range map[string]int{
		`state:TASK_FINISHED`: 0,
		`state:TASK_KILLED message:"Command exited with status 0"`:                                                    125,
		`state:TASK_KILLED message:"Command terminated with signal Terminated; killed because x"`:                     143,
		`state:TASK_FAILED message:"Command terminated with signal Segmentation fault"`:                               139,
		`state:TASK_FAILED reason:REASON_MAX_COMPLETION_TIME_REACHED message:"Command terminated with signal Killed"`: 124,
		`state:TASK_FAILED reason:REASON_CONTAINER_LIMITATION_MEMORY`:                                                 137,
		`state:TASK_FAILED message:"Failed to launch container: cannot fetch x: 404 Not Found"`:                       125,
	} {
		assert.Equal(t, want, exitCode(status(t, end)), end)
	}
}

func TestSharedStreamsKeepLinesWhole(t *testing.T) {
	var out strings.Builder
	a := &taskWriter{console: &console{}, stream: &out, byLine: true, tag: "[a] "}
	b := &taskWriter{console: &console{}, stream: &out, byLine: true, tag: "[b] "}
	long := strings.Repeat("x", maxHeldLine+1)
	for _, write := range []struct {
		to   *taskWriter
		text string
	}{{a, "one"}, {b, "two\nthree\n"}, {a, " more\n"}, {a, long}, {a, "last"}} {
		_, err := write.to.Write([]byte(write.text))
		require.NoError(t, err)
		require.LessOrEqual(t, len(a.held), maxHeldLine)
	}
	a.finish()
	b.finish()
	require.Equal(t, "[b] two\n[b] three\n[a] one more\n[a] "+long+"last\n", out.String())
}
