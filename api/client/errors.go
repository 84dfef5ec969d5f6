package client

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/reeve/reeve/api/transport"
)

// StatusError is an answer other than 2xx.
type StatusError struct {
	Master string
	Code   int
	Header http.Header
	// Body is the master's explanation, without surrounding space.
	Body string
}

func newStatusError(master string, response *http.Response) *StatusError {
	// The status is the answer, even if its explanation was cut short.
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	return &StatusError{Master: master, Code: response.StatusCode, Header: response.Header, Body: strings.TrimSpace(string(text))}
}

func (e *StatusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s answered %d %s: %s", e.Master, e.Code, http.StatusText(e.Code), e.Body), ": ")
}

// StatusCode returns the HTTP status behind an error, or zero if it has none.
func StatusCode(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

// ConnectionError is a request that got no answer.
type ConnectionError struct {
	Master string
	// Sent is false if the request certainly did not reach the master.
	Sent bool
	Err  error
}

func (e *ConnectionError) Error() string {
	return fmt.Sprintf("cannot reach the master at %s: %v", e.Master, e.Err)
}

func (e *ConnectionError) Unwrap() error { return e.Err }

// Temporary reports whether another master, or the same one later, may serve the request.
func Temporary(err error) bool {
	if _, ok := errors.AsType[*ConnectionError](err); ok {
		return !errors.Is(err, transport.ErrUntrusted)
	}
	code := StatusCode(err)
	return code == http.StatusServiceUnavailable || code == http.StatusBadGateway
}

func mayRepeat(request Request, err error) bool {
	if failed, ok := errors.AsType[*ConnectionError](err); ok && !failed.Sent {
		return Temporary(err)
	}
	return request.Repeatable && Temporary(err)
}
