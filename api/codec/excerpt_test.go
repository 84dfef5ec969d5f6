package codec

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
)

func TestAnExcerptIsWhatTheEncoderWrites(t *testing.T) {
	excerpt := NewExcerpt(&mesos.TaskStatus{}, "task_id", "state", "data", "timestamp", "healthy", "labels", "container_status", "unreachable_time")
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		s := &mesos.TaskStatus{}
		randomise(random, s.ProtoReflect())
		encoded, err := s.MarshalVT()
		require.NoError(t, err)
		want := AppendJSON(nil, &mesos.TaskStatus{
			TaskId: s.TaskId, State: s.State, Data: s.Data, Timestamp: s.Timestamp, Healthy: s.Healthy, Labels: s.Labels,
			ContainerStatus: s.ContainerStatus, UnreachableTime: s.UnreachableTime,
		})
		require.JSONEq(t, string(want), string(closeWith(excerpt.Append([]byte("{"), string(encoded)), '}')))
	}
}

func TestAnExcerptOfDamagedBytesIsStillJSON(t *testing.T) {
	excerpt := NewExcerpt(&mesos.TaskStatus{}, "state", "timestamp", "healthy", "labels", "container_status")
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		s := &mesos.TaskStatus{}
		randomise(random, s.ProtoReflect())
		once, err := s.MarshalVT()
		require.NoError(t, err)
		encoded := bytes.Repeat(once, 2)
		encoded[random.IntN(len(encoded))] = byte(random.Uint32())
		written := closeWith(excerpt.Append([]byte("{"), string(encoded)), '}')
		require.True(t, json.Valid(written), "%s", written)
	}
}
