package logservice

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/api/transport"
	"github.com/reeve/reeve/master/logstore"
)

const (
	// answerTimeout is how long a store or an agent has to answer, beyond any wait that it was asked for.
	answerTimeout = 4 * time.Second
	// stragglerTime is how long the last master has, once the others' answers cover every upload.
	stragglerTime = 250 * time.Millisecond
)

// errNoOutput is an agent's word that it has no such output, yet or any more.
var errNoOutput = errors.New("the agent has no such output")

// call sends a request to another node and decodes its answer.
func (s *Service) call(ctx context.Context, role transport.Role, method, target string, body []byte, answer frame.Message) error {
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	// This lets net/http repeat the request when a kept connection turns out to be dead.
	request.Header["Idempotency-Key"] = nil
	response, err := s.cluster.Network.Client(role).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var reply bytes.Buffer
	reply.Grow(int(min(max(response.ContentLength, 0), logwire.MaxUploadBytes)) + bytes.MinRead)
	_, err = reply.ReadFrom(io.LimitReader(response.Body, logwire.MaxUploadBytes))
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusNotFound && role == transport.Agent:
		return errNoOutput
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answered %s: %.200s", request.URL.Host, response.Status, bytes.TrimSpace(reply.Bytes()))
	}
	return answer.UnmarshalVT(reply.Bytes())
}

func (s *Service) askAgent(ctx context.Context, address string, query *logwire.ChunkQuery, wait time.Duration) (*logwire.Piece, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+answerTimeout)
	defer cancel()
	values := url.Values{
		"agent": {query.Run.Agent}, "key": {query.Run.Key.Value().String()}, "stream": {query.Stream.Name()},
		"offset": {strconv.FormatUint(query.Offset, 10)}, "wait": {wait.String()},
	}
	piece := &logwire.Piece{}
	target := s.cluster.Network.URL(address, logwire.OutputPath+"?"+values.Encode())
	return piece, s.call(ctx, transport.Agent, http.MethodGet, target, nil, piece)
}

// peer is another master's store.
type peer struct {
	service *Service
	address string
}

func (p peer) post(ctx context.Context, path string, body []byte, answer frame.Message) error {
	return p.service.call(ctx, transport.Master, http.MethodPost, p.service.cluster.Network.URL(p.address, path), body, answer)
}

func (p peer) Runs(ctx context.Context, like *logwire.Run) ([]*logwire.Run, error) {
	var answer logwire.Runs
	body, err := like.MarshalVT()
	if err == nil {
		err = p.post(ctx, logwire.RunsPath, body, &answer)
	}
	return answer.Runs, err
}

func (p peer) Chunk(ctx context.Context, query *logwire.ChunkQuery) (*logwire.Chunk, error) {
	var answer logwire.Piece
	body, err := query.MarshalVT()
	if err == nil {
		err = p.post(ctx, logwire.ChunkPath, body, &answer)
	}
	return answer.Chunk, err
}

// peers gives the other masters' stores, if they can differ from this one's.
func (s *Service) peers() []logstore.Source {
	if s.store.Shared() {
		return nil
	}
	var sources []logstore.Source
	for _, address := range s.cluster.OtherMasters() {
		sources = append(sources, peer{s, address})
	}
	return sources
}

// askStores asks every store at once, and passes on answers until take has had
// enough. It fails if so many did not answer that an upload could be missed.
func askStores[T any](ctx context.Context, s *Service, ask func(context.Context, logstore.Source) (T, error), take func(logstore.Source, T) (enough bool)) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	type answer struct {
		source logstore.Source
		value  T
		err    error
	}
	sources := append(s.peers(), s.store)
	answers := make(chan answer, len(sources))
	for _, source := range sources {
		go func() {
			value, err := ask(ctx, source)
			answers <- answer{source, value, err}
		}()
	}
	needed := max(len(sources)-(copies-1), 1)
	var failures []error
	var stragglers <-chan time.Time
	for range sources {
		select {
		case <-stragglers:
			return nil
		case a := <-answers:
			if a.err != nil {
				failures = append(failures, a.err)
			} else if take(a.source, a.value) {
				return nil
			} else if needed--; needed == 0 {
				stragglers = time.After(stragglerTime)
			}
		}
	}
	if needed > 0 {
		return fmt.Errorf("cannot read the log store: %w", errors.Join(failures...))
	}
	return nil
}

// storedRuns is logstore.Source's Runs over all stores. It gives what it found even if it fails.
func (s *Service) storedRuns(ctx context.Context, like *logwire.Run) (logstore.Newest, error) {
	newest := logstore.Newest{}
	err := askStores(ctx, s,
		func(ctx context.Context, source logstore.Source) ([]*logwire.Run, error) {
			return source.Runs(ctx, like)
		},
		func(_ logstore.Source, runs []*logwire.Run) bool {
			for _, run := range runs {
				newest.Add(run)
			}
			return like.Key != nil && len(runs) > 0 && runs[0].Ended
		})
	return newest, err
}
