package guard

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
)

func forbid(format string, args ...any) *refusal {
	return &refusal{http.StatusForbidden, fmt.Sprintf(format, args...)}
}

// authorize returns the caller, if it may call a route of this level.
func (g *Router) authorize(level Level, r *http.Request) (access.Principal, *refusal) {
	var nobody access.Principal
	if refused := checkOrigin(r); refused != nil {
		return nobody, refused
	}
	if level == Open || level == Executor {
		return nobody, nil
	}
	peer, _ := transport.PeerOf(r) // Serve adopts every listener.
	if !g.config.Network.Keyed() {
		if peer.Stranger != nil {
			return nobody, forbid("%v", peer.Stranger)
		}
		return access.Local(), g.checkHost(r)
	}
	if level == Master || level == Agent {
		return nobody, checkNode(level, peer)
	}
	principal, refused := g.authenticate(peer, r)
	if refused == nil && level == Operator && !principal.Operator {
		refused = forbid("Principal %q is not an operator: list it in the masters' --operators", principal.Name)
	}
	return principal, refused
}

func checkNode(level Level, peer transport.Peer) *refusal {
	switch {
	case peer.Role == "":
		return forbid("Only the cluster's own nodes may call this path, and the caller showed no key: start it with --cluster-key")
	case level == Master && peer.Role != transport.Master:
		return forbid("Only masters may call this path, and an agent's key cannot act as a master")
	}
	return nil
}

func (g *Router) authenticate(peer transport.Peer, r *http.Request) (access.Principal, *refusal) {
	var nobody access.Principal
	forwarded := r.Header.Get(transport.PrincipalHeader)
	switch {
	case peer.Role == transport.Master:
		principal, err := transport.ParsePrincipal(forwarded)
		if err != nil || (principal.Name == "" && !principal.Operator) {
			return nobody, forbid("A master must say on which principal's behalf it calls this path")
		}
		return principal, nil
	case peer.Role == transport.Agent:
		return nobody, forbid("An agent's key cannot act as a client or as a master")
	case forwarded != "":
		return nobody, forbid("Only masters may send the %s header", transport.PrincipalHeader)
	case !peer.TLS && !g.config.Network.PlainHTTP():
		return nobody, forbid("This cluster needs TLS: use https:// (reeve's commands take --ca-file), or start this node with --plain-http")
	}
	if r.Header.Get("Authorization") != "" {
		name, secret, _ := r.BasicAuth()
		if principal, ok := g.config.Policy.Authenticate(name, secret); ok {
			return principal, nil
		}
		return nobody, &refusal{http.StatusUnauthorized, "The principal or its secret is wrong: they must match an entry of this node's --credentials"}
	}
	if principal, ok := g.config.Policy.Anonymous(peer.Remote.Addr()); ok {
		return principal, g.checkHost(r)
	}
	return nobody, &refusal{http.StatusUnauthorized, "This cluster needs HTTP Basic credentials: curl takes -u PRINCIPAL, and reeve's commands take --credential FILE"}
}

// checkOrigin refuses what another site's page makes a browser send, except for following a link.
func checkOrigin(r *http.Request) *refusal {
	if origin := r.Header.Get("Origin"); origin != "" {
		if parsed, err := url.Parse(origin); err != nil || !strings.EqualFold(parsed.Host, r.Host) {
			return forbid("Refusing a request from a web page of another origin, %q", origin)
		}
	}
	site := r.Header.Get("Sec-Fetch-Site")
	link := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	if (site == "cross-site" || site == "same-site") && !link {
		return forbid("Refusing a request from a web page of another origin")
	}
	return nil
}

// checkHost guards callers that are trusted for where they are. A web page can
// point its own DNS name at this node, but it cannot change the Host header.
func (g *Router) checkHost(r *http.Request) *refusal {
	host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "" || strings.EqualFold(host, "localhost") ||
		slices.ContainsFunc(g.config.Network.Names(), func(name string) bool { return strings.EqualFold(name, host) }) {
		return nil
	}
	return forbid("Refusing a request for the host %q, which a web page could have forged: use the node's address, or start it with --server-names", host)
}
