//go:build linux

package logupload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/reeve/reeve/api/logwire"
)

const (
	// hedgeAfter is how long a master may be silent before the next one is tried beside it.
	hedgeAfter     = 2 * time.Second
	requestTimeout = time.Minute
	// shunFor is how long a master that failed or was slow is tried last.
	shunFor       = 30 * time.Second
	maxReplyBytes = 4096
)

// sender writes a batch to as many masters as the store wants copies.
type sender struct {
	client  *http.Client
	masters func() []string
	limiter *rate.Limiter
	// seed gives each agent its own order of masters, which spreads the load.
	seed maphash.Seed
	// patience is how long a master may be silent.
	patience func(master string) time.Duration

	mu      sync.Mutex
	shunned map[string]time.Time
}

func newSender(client *http.Client, masters func() []string, bytesPerSecond uint64) *sender {
	return &sender{
		client: client, masters: masters, seed: maphash.MakeSeed(), shunned: map[string]time.Time{},
		limiter:  rate.NewLimiter(rate.Limit(bytesPerSecond), logwire.MaxUploadBytes),
		patience: func(string) time.Duration { return hedgeAfter },
	}
}

func (s *sender) send(ctx context.Context, token string, body []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type reply struct {
		master  string
		receipt *logwire.Receipt
		err     error
	}
	masters := s.order()
	replies := make(chan reply, len(masters))
	var silent []string
	defer func() { s.shun(silent...) }()
	stores := map[string]bool{}
	var failures []error
	for len(masters)+len(silent) > 0 {
		var hedge <-chan time.Time
		if len(masters) > 0 {
			if err := s.limiter.WaitN(ctx, len(body)); err != nil {
				return err
			}
			master := masters[0]
			masters, silent, hedge = masters[1:], append(silent, master), time.After(s.patience(master))
			go func() {
				receipt, err := s.post(ctx, master, token, body)
				replies <- reply{master, receipt, err}
			}()
		}
		select {
		case <-hedge:
		case r := <-replies:
			silent = slices.DeleteFunc(silent, func(master string) bool { return master == r.master })
			if r.err != nil {
				s.shun(r.master)
				failures = append(failures, r.err)
			} else if stores[r.receipt.StoreId] = true; len(stores) >= int(r.receipt.CopiesWanted) {
				return nil
			}
		}
	}
	// An agent that is held to one address cannot make a second copy, and one is better than none.
	if len(failures) == 0 && len(stores) > 0 {
		return nil
	}
	return errors.Join(append([]error{fmt.Errorf("only %d masters stored the upload", len(stores))}, failures...)...)
}

func (s *sender) order() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for master, since := range s.shunned {
		if time.Since(since) > shunFor {
			delete(s.shunned, master)
		}
	}
	return slices.Compact(slices.SortedFunc(slices.Values(s.masters()), func(a, b string) int {
		return cmp.Or(s.shunned[a].Compare(s.shunned[b]), cmp.Compare(maphash.String(s.seed, a), maphash.String(s.seed, b)))
	}))
}

func (s *sender) shun(masters ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, master := range masters {
		s.shunned[master] = time.Now()
	}
}

func (s *sender) post(ctx context.Context, master, token string, body []byte) (*logwire.Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !strings.Contains(master, "://") {
		master = "http://" + master
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, master+logwire.UploadPath, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(logwire.TokenHeader, token)
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s: %s", master, response.Status, bytes.TrimSpace(reply))
	}
	receipt := &logwire.Receipt{}
	return receipt, receipt.UnmarshalVT(reply)
}
