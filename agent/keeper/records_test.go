//go:build linux

package keeper

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/agent/keeper/keeperpb"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/link"
)

func key(seq uint64) link.UnitKey { return link.UnitKey{Epoch: 1, Seq: seq} }

func golden(t testing.TB) []byte {
	content, err := os.ReadFile("testdata/records-v1")
	require.NoError(t, err)
	return content
}

func openWith(t *testing.T, content []byte) (*records, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "records-boot"), content, 0o600))
	return openRecords(dir, "boot")
}

func TestGoldenRecordsOpen(t *testing.T) {
	r, err := openWith(t, golden(t))
	require.NoError(t, err)
	require.Len(t, r.latest, 3)
	assert.Equal(t, Event{Key: key(1), Pid: 41, Exit: &Exit{Status: 7 << 8}}, eventOf(r.latest[key(1)]))
	assert.Equal(t, Event{Key: key(2), Pid: 42}, eventOf(r.latest[key(2)]))
	assert.Equal(t, keeperpb.Report_STARTING, r.latest[key(4)].State)
}

func TestTornRecordIsDroppedAndSpoilsNoLaterOne(t *testing.T) {
	content := golden(t)
	r, err := openWith(t, content[:len(content)-2])
	require.NoError(t, err)
	require.NoError(t, r.add(&keeperpb.Report{Key: key(9).Proto()}))
	r.close()
	r, err = openRecords(filepath.Dir(r.path), "boot")
	require.NoError(t, err)
	assert.NotContains(t, r.latest, key(4))
	assert.Contains(t, r.latest, key(9))
}

func TestUnreadableRecordsAreRefused(t *testing.T) {
	for content, want := range map[string]string{
		"reeve keeper records 2\n":             "has version 2",
		"reeve keeper records 1\n\x00\x00":     "names no task",
		"reeve keeper records 1\n\xff\xff\x7f": "too long",
	} {
		_, err := openWith(t, []byte(content))
		assert.ErrorContains(t, err, want)
	}
}

func TestRecordsOfAnotherBootAreDropped(t *testing.T) {
	old, err := openWith(t, golden(t))
	require.NoError(t, err)
	r, err := openRecords(filepath.Dir(old.path), "next")
	require.NoError(t, err)
	assert.Empty(t, r.latest)
	assert.NoFileExists(t, old.path)
}

func TestRecordsFollowLiveTasksNotHistory(t *testing.T) {
	r, err := openWith(t, golden(t))
	require.NoError(t, err)
	defer r.close()
	for seq := range uint64(2 * recordsSlack) {
		require.NoError(t, r.add(&keeperpb.Report{Key: key(100 + seq).Proto()}))
		require.NoError(t, r.add(&keeperpb.Report{Key: key(100 + seq).Proto(), State: keeperpb.Report_FORGOTTEN}))
	}
	info, err := os.Stat(r.path)
	require.NoError(t, err)
	assert.Less(t, info.Size(), int64(12*recordsSlack))
	reopened, err := openRecords(filepath.Dir(r.path), "boot")
	require.NoError(t, err)
	assert.Len(t, reopened.latest, 3)
}

func TestReusedPidIsNeitherWatchedNorKilled(t *testing.T) {
	earlier := justForked(0).bornBy - time.Second
	bystander := exec.Command("sleep", "600")
	require.NoError(t, bystander.Start())
	ghost := process{bystander.Process.Pid, earlier}
	assert.Nil(t, ghost.pin())
	ghost.kill()
	require.NoError(t, bystander.Process.Signal(syscall.SIGTERM))
	assert.EqualError(t, bystander.Wait(), "signal: terminated")
}

func TestKeeperOfAnotherProtocolIsRefused(t *testing.T) {
	assert.ErrorContains(t, checkHello(&keeperpb.Hello{Version: protocolVersion + 1}), "run the reeve that started it")
}

func FuzzRecords(f *testing.F) {
	f.Add(golden(f))
	f.Fuzz(func(t *testing.T, content []byte) {
		r := &records{latest: map[link.UnitKey]*keeperpb.Report{}}
		if r.decode(content) == nil {
			for key, report := range r.latest {
				assert.Equal(t, key, eventOf(report).Key)
			}
		}
	})
}

// FuzzRequests feeds a keeper, which has no thread to fork with, whatever an agent might send.
func FuzzRequests(f *testing.F) {
	var seed []byte
	for _, request := range []*keeperpb.Request{startRequest(key(1), &keeperpb.Command{}), killRequest(key(1)), forgetRequest(key(1)), startRequest(link.UnitKey{}, nil)} {
		seed, _ = frame.Append(seed, request)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, sent []byte) {
		s := &server{records: &records{}, jobs: map[jobID]*job{}}
		s.queued = sync.NewCond(&s.mu)
		s.agent = newConn(replay{bytes.NewReader(sent)})
		s.obey(s.agent)
		assert.Nil(t, s.agent)
		assert.Len(t, s.queue, len(s.jobs), "each job is queued once")
	})
}

type replay struct{ io.Reader }

func (replay) Write(p []byte) (int, error) { return len(p), nil }
func (replay) Close() error                { return nil }
