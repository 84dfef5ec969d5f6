package masterapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/frame"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/master/logservice"
	"github.com/reeve/reeve/master/logstore"
)

const logUploadTime = time.Minute

// HandleLogs adds the log routes. Every master serves them itself, with or without a leader.
func HandleLogs(router *guard.Router, service *logservice.Service) {
	routes, post := logRoutes{service}, []string{http.MethodPost}
	router.Handle(guard.Route{Path: logwire.ReadPath, V0: true, Level: guard.Client, Handler: routes.read})
	router.Handle(guard.Route{
		Path: logwire.UploadPath, Methods: post, Level: guard.Agent, Handler: routes.upload,
		MaxBody: logwire.MaxUploadBytes, StreamBody: true,
	})
	router.Handle(guard.Route{Path: logwire.RunsPath, Methods: post, Level: guard.Master, Handler: routes.runs})
	router.Handle(guard.Route{Path: logwire.ChunkPath, Methods: post, Level: guard.Master, Handler: routes.chunk})
}

type logRoutes struct{ service *logservice.Service }

func (l logRoutes) upload(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(logUploadTime))
	receipt, err := l.service.Upload(r.Context(), r.Header.Get(logwire.TokenHeader), r.Body, r.ContentLength)
	answerLogCall(w, receipt, err)
}

func (l logRoutes) runs(w http.ResponseWriter, r *http.Request) {
	var like logwire.Run
	var answer logwire.Runs
	err := like.UnmarshalVT(guard.Body(r))
	if err == nil {
		answer.Runs, err = l.service.Local().Runs(r.Context(), &like)
	}
	answerLogCall(w, &answer, err)
}

func (l logRoutes) chunk(w http.ResponseWriter, r *http.Request) {
	var query logwire.ChunkQuery
	var answer logwire.Piece
	err := query.UnmarshalVT(guard.Body(r))
	if err == nil {
		answer.Chunk, err = l.service.Local().Chunk(r.Context(), &query)
	}
	answerLogCall(w, &answer, err)
}

func answerLogCall(w http.ResponseWriter, answer frame.Message, err error) {
	if err != nil {
		refuseLogCall(w, err)
		return
	}
	logwire.WriteAnswer(w, answer)
}

func refuseLogCall(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, logservice.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, logservice.ErrForbidden):
		status = http.StatusForbidden
	case errors.Is(err, logservice.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, logservice.ErrAmbiguous):
		status = http.StatusConflict
	case errors.Is(err, logstore.ErrFull):
		status = http.StatusInsufficientStorage
	default:
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, err.Error(), status)
}

func (l logRoutes) read(w http.ResponseWriter, r *http.Request) {
	query, err := parseLogQuery(r.URL.RawQuery)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !guard.Streaming(w, r) {
		return
	}
	log, err := l.service.Open(r.Context(), access.From(r.Context()), query)
	if err != nil {
		refuseLogCall(w, err)
		return
	}
	framed := r.Header.Get("Accept") == logwire.EventsType
	started := false
	var buffer []byte
	err = log.Send(r.Context(), func(event *logwire.Event) (err error) {
		if !started {
			started = true
			setLogHeaders(w.Header(), log.Run(), event.GetNext(), framed)
		}
		switch {
		case r.Method == http.MethodHead:
			return io.EOF
		case !framed:
			err = event.WriteText(w)
		default:
			if buffer, err = frame.Append(buffer[:0], event); err == nil {
				_, err = w.Write(buffer)
			}
		}
		if err != nil || event.End {
			return err
		}
		return http.NewResponseController(w).Flush()
	})
	switch {
	case err == nil, started && r.Method == http.MethodHead:
	case !started:
		refuseLogCall(w, err)
	default:
		// The status is sent, so only a broken stream can say that the log is not whole.
		panic(http.ErrAbortHandler)
	}
}

func setLogHeaders(header http.Header, run string, offset uint64, framed bool) {
	header.Set("Content-Type", "text/plain; charset=utf-8")
	if framed {
		header.Set("Content-Type", logwire.EventsType)
	}
	header.Set("Cache-Control", "no-store")
	header.Set(logwire.RunHeader, run)
	header.Set(logwire.OffsetHeader, strconv.FormatUint(offset, 10))
}

func parseLogQuery(text string) (logservice.Query, error) {
	var query logservice.Query
	values, err := url.ParseQuery(text)
	if err != nil {
		return query, err
	}
	for name := range values {
		value := values.Get(name)
		switch name {
		case "task":
			query.Task = value
		case "framework":
			query.Framework = value
		case "run":
			query.Run = value
		case "stream":
			if query.Stream, err = logwire.ParseStream(value); err != nil {
				return query, err
			}
		case "follow":
			if query.Follow, err = strconv.ParseBool(value); err != nil {
				return query, fmt.Errorf("follow must be true or false, not %q", value)
			}
		case "offset", "tail":
			number, err := strconv.ParseUint(value, 10, 62)
			if err != nil {
				return query, fmt.Errorf("%s must be a whole number from 0 up, not %q", name, value)
			}
			if name == "tail" {
				query.Tail = &number
			} else {
				query.Offset = number
			}
		default:
			return query, fmt.Errorf("There is no parameter %q; there are task, framework, stream, offset, tail, follow and run", name)
		}
	}
	if values.Has("offset") && values.Has("tail") {
		return query, errors.New("Give offset or tail, not both")
	}
	return query, nil
}
