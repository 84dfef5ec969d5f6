package integration

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/codec"
	"github.com/reeve/reeve/api/mesos/schedulerpb"
	"github.com/reeve/reeve/integration/harness"
)

func TestEventsThatAreSentTogetherKeepAChunkEach(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Masters: 3})
	for _, master := range []*harness.Node{c.Leader(), c.Follower()} {
		conn, err := net.Dial("tcp", master.Address)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		const subscribe = `{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"","name":"chunks"}}}`
		fmt.Fprintf(conn, "POST /api/v1/scheduler HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
			master.Address, len(subscribe), subscribe)
		in := textproto.NewReader(bufio.NewReader(conn))
		status, err := in.ReadLine()
		require.NoError(t, err)
		require.Equal(t, "HTTP/1.1 200 OK", status)
		header, err := in.ReadMIMEHeader()
		require.NoError(t, err)
		next := func() *schedulerpb.Event {
			var size int
			_, err := fmt.Fscanf(in.R, "%x\n", &size)
			require.NoError(t, err)
			chunk := make([]byte, size+len("\r\n"))
			_, err = io.ReadFull(in.R, chunk)
			require.NoError(t, err)
			length, record, _ := bytes.Cut(chunk[:size], []byte("\n"))
			require.Equal(t, fmt.Sprint(len(record)), string(length))
			event := &schedulerpb.Event{}
			require.NoError(t, codec.JSON.Unmarshal(record, event))
			return event
		}

		tasks := make([]string, 1000)
		for i := range tasks {
			tasks[i] = fmt.Sprint(i, strings.Repeat("x", i%200))
		}
		call := client.Reconcile(tasks...)
		call.FrameworkId = next().GetSubscribed().GetFrameworkId()
		answer := master.HTTP(http.MethodPost, "/api/v1/scheduler",
			http.Header{"Content-Type": {"application/json"}, "Mesos-Stream-Id": header["Mesos-Stream-Id"]}, string(codec.AppendJSON(nil, call)))
		require.Equal(t, http.StatusAccepted, answer.Code, answer.Body)
		for len(tasks) > 0 {
			if update := next().GetUpdate(); update != nil {
				require.Equal(t, tasks[0], update.GetStatus().GetTaskId().GetValue())
				tasks = tasks[1:]
			}
		}
	}
}
