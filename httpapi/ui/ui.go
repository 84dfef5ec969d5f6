// Package ui serves the web UI. Its files are sent as they are written: there is no build step.
package ui

import (
	"cmp"
	"embed"
	"net/http"

	"github.com/gorilla/mux"

	"github.com/reeve/reeve/httpapi/guard"
)

//go:embed static
var files embed.FS

// contentPolicy admits the master's own files alone, and makes the browser refuse to parse any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Mount adds the UI's routes. They need a principal, so that a browser asks for credentials before the page loads.
func Mount(router *guard.Router) {
	router.Handle(guard.Route{Path: "/", Level: guard.Client, Handler: serve})
	router.Handle(guard.Route{Path: "/ui/{file}", Level: guard.Client, Handler: serve})
}

func serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Cache-Control", "no-cache")
	http.ServeFileFS(w, r, files, "static/"+cmp.Or(mux.Vars(r)["file"], "index.html"))
}
