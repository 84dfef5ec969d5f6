package client

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/logwire"
)

const (
	// maxLogSilence is several of a master's keepalives, with the timeouts of its own reads.
	maxLogSilence = 20 * time.Second
	// maxFruitlessReads is how often in a row a log may break off at one offset.
	maxFruitlessReads = 10
)

// LogRequest names a task's output.
type LogRequest struct {
	Task string
	// Framework is needed only if several frameworks have a task with this ID.
	Framework string
	Stderr    bool
	// Follow waits for the task to start, and reads until it has ended.
	Follow bool
	// Tail, if set, starts that many lines before the end.
	Tail *uint64
}

// Logs copies a task's output to w. If a master fails midway, it goes on at
// another from the same byte. A task that ended without starting gives status 404.
func (c *Client) Logs(ctx context.Context, request LogRequest, w io.Writer) error {
	query := url.Values{"task": {request.Task}, "follow": {strconv.FormatBool(request.Follow)}}
	if request.Framework != "" {
		query.Set("framework", request.Framework)
	}
	if request.Stderr {
		query.Set("stream", logwire.Stream_STDERR.Name())
	}
	if request.Tail != nil {
		query.Set("tail", strconv.FormatUint(*request.Tail, 10))
	}
	var pause backoff
	for fruitless := 1; ; fruitless++ {
		events, err := c.copyLog(ctx, query, w)
		if events > 1 {
			pause, fruitless = backoff{}, 0
		}
		// Once a task is being followed, it is followed through an outage of the masters too.
		outage := events == 0 && request.Follow && query.Has("run") && StatusCode(err) == 0
		if outage {
			fruitless = 0
		}
		if !Temporary(err) || events == 0 && !outage || fruitless >= maxFruitlessReads {
			return err
		}
		if !pause.wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

// copyLog reads from one master, and keeps query at the place to resume from.
func (c *Client) copyLog(ctx context.Context, query url.Values, w io.Writer) (events int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	response, err := c.Do(ctx, Request{
		Path: logwire.ReadPath, Query: query, Header: http.Header{"Accept": {logwire.EventsType}}, Timeout: maxLogSilence,
	})
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if got := response.Header.Get("Content-Type"); got != logwire.EventsType {
		return 0, fmt.Errorf("%s answered with %q, which is not a log; is it a reeve master?", response.Request.URL.Host, got)
	}
	query.Set("run", response.Header.Get(logwire.RunHeader))
	reader := bufio.NewReader(response.Body)
	for ; ; events++ {
		var event logwire.Event
		watchdog := time.AfterFunc(maxLogSilence, cancel)
		err := frame.Read(reader, &event, 2*logwire.MaxChunkBytes)
		watchdog.Stop()
		if err != nil {
			return max(events, 1), &ConnectionError{Master: response.Request.URL.Host, Sent: true, Err: fmt.Errorf("the log broke off: %w", err)}
		}
		if err := event.WriteText(w); err != nil || event.End {
			return events, err
		}
		query.Del("tail")
		query.Set("offset", strconv.FormatUint(event.GetNext(), 10))
	}
}
