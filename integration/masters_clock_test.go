package integration

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

// skewedReeve copies the binary with its wall clock moved. Linux has no
// namespace for that clock, and a static binary loads no libfaketime, so it
// changes the constant by which time.Now converts from the Unix epoch.
func skewedReeve(t *testing.T, skew time.Duration) string {
	if runtime.GOARCH != "amd64" {
		t.Skip("the constant is found only in amd64 code")
	}
	image, err := os.ReadFile(harness.Binary(t))
	require.NoError(t, err)
	file, err := elf.NewFile(bytes.NewReader(image))
	require.NoError(t, err)
	text := file.Section(".text")
	lines, err := file.Section(".gopclntab").Data()
	require.NoError(t, err)
	table, err := gosym.NewTable(nil, gosym.NewLineTable(lines, text.Addr))
	require.NoError(t, err)
	now := table.LookupFunc("time.Now")
	require.NotNil(t, now)
	code := image[text.Offset+now.Entry-text.Addr:][:now.End-now.Entry]

	const secondsFrom1885To1970 = 2682288000
	at := bytes.Index(code, binary.LittleEndian.AppendUint32(nil, secondsFrom1885To1970))
	require.Positive(t, at, "time.Now has changed")
	binary.LittleEndian.PutUint32(code[at:], uint32(secondsFrom1885To1970+skew/time.Second))

	path := filepath.Join(t.TempDir(), "reeve")
	// A fork in a parallel test would inherit the open file, and make it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	require.NoError(t, os.WriteFile(path, image, 0o700))
	return path
}

func TestALeaderWhoseClockIsAnHourOffMovesNoDeadline(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace", "20m"}})
	ahead, behind, right := c.Masters[0], c.Masters[1], c.Masters[2]
	skews := map[*harness.Node]time.Duration{ahead: time.Hour, behind: -time.Hour}
	for master, skew := range skews {
		path := skewedReeve(t, skew)
		master.Prepare = func(cmd *exec.Cmd) { cmd.Path = path }
	}
	c.Start()
	for master, skew := range skews {
		clock, err := http.ParseTime(master.HTTP(http.MethodGet, "/health", nil, "").Header.Get("Date"))
		require.NoError(t, err)
		require.WithinDuration(t, time.Now().Add(skew), clock, 5*time.Minute)
	}

	// Both deadlines begin on the slowest clock, and are then judged by the others.
	makeLeader(t, c, behind)
	live, away := startBystander(t, c, c.Framework()), startBystander(t, c, c.Framework(harness.FailoverTimeout(1200)))
	stopping, deaf := c.Framework(), harness.NewMarker(t)
	task := harness.Task("deaf", "trap '' TERM; "+deaf.Sleep())
	task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(time.Hour.Nanoseconds())}}
	stopping.Run(task)
	pids := deaf.WaitSleepers(1)
	away.HangUp()
	stopping.Teardown()

	for _, master := range []*harness.Node{ahead, right} {
		makeLeader(t, c, master)
		assertUndisturbed(live, away, startBystander(t, c, live.Framework))
		assert.Equal(t, pids, deaf.Sleepers(), "the grace was cut short under %s", master.Name)
		away.waitListed(c)
	}
}
