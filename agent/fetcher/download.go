//go:build linux

package fetcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// download starts a GET that fails once it has waited for stall with nothing arriving.
func download(address string, stall time.Duration) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	watchdog := time.AfterFunc(stall, func() { cancel(fmt.Errorf("the server sent nothing for %s", stall)) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	// Some servers label a .gz file as encoded; it must arrive as it is stored.
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, withURL.Err
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return watchedBody{response.Body, watchdog, stall}, nil
}

// watchedBody runs the watchdog only while it waits, so that a slow disk is not taken for a stalled server.
type watchedBody struct {
	io.ReadCloser
	watchdog *time.Timer
	stall    time.Duration
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.stall)
	defer b.watchdog.Stop()
	return b.ReadCloser.Read(p)
}
