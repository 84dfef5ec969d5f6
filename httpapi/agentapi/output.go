//go:build linux

package agentapi

import (
	"errors"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/reeve/reeve/agent/sandbox"
	"github.com/reeve/reeve/api/link"
	"github.com/reeve/reeve/api/logwire"
	"github.com/reeve/reeve/httpapi/guard"
)

const longestOutputWait = 10 * time.Second

// HandleOutput adds the route by which masters read output that is not stored yet.
func HandleOutput(router *guard.Router, tree *sandbox.Tree) {
	router.Handle(guard.Route{Path: logwire.OutputPath, Level: guard.Master, Handler: func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		key, keyErr := link.ParseKey(query.Get("key"))
		stream, streamErr := logwire.ParseStream(query.Get("stream"))
		offset, offsetErr := strconv.ParseUint(query.Get("offset"), 10, 63)
		wait, waitErr := time.ParseDuration(query.Get("wait"))
		if err := errors.Join(keyErr, streamErr, offsetErr, waitErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// Another agent may have had this address, and keys mean nothing across agents.
		if query.Get("agent") != tree.AgentID() {
			http.Error(w, "This is another agent", http.StatusNotFound)
			return
		}
		if wait > 0 && !guard.Streaming(w, r) {
			return
		}
		switch piece, err := tree.ReadOutput(r.Context(), key, stream, offset, min(wait, longestOutputWait)); {
		case errors.Is(err, fs.ErrNotExist):
			http.Error(w, "There is no such output", http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			logwire.WriteAnswer(w, piece)
		}
	}})
}
