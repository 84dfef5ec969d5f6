package guard

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/access"
	"github.com/reeve/reeve/api/transport"
)

var levels = []Level{Open, Executor, Client, Operator, Agent, Master}

func file(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func newKey(t *testing.T) *transport.Key {
	key, err := transport.NewKey()
	require.NoError(t, err)
	return key
}

func network(t *testing.T, key *transport.Key, config transport.Config) *transport.Network {
	text, err := key.Marshal()
	require.NoError(t, err)
	config.KeyFile, config.Role = file(t, text), key.Role()
	n, err := transport.New(config)
	require.NoError(t, err)
	return n
}

func policy(t *testing.T, anonymousFrom ...string) *access.Policy {
	p, err := access.Load(access.Config{CredentialsFile: file(t, []byte("ops one\nspark two")), Operators: []string{"ops"}, AnonymousFrom: anonymousFrom})
	require.NoError(t, err)
	return p
}

// start serves routes, and for each level a route of that name which echoes the caller and the body.
func start(t *testing.T, config Config, routes ...Route) string {
	g := New(config)
	for _, level := range levels {
		g.Handle(Route{Path: "/" + string(level), Methods: []string{"GET", "POST"}, Level: level, V0: true, Handler: echo})
	}
	for _, route := range routes {
		g.Handle(route)
	}
	listener, err := g.Network().Listen("127.0.0.1", 0)
	require.NoError(t, err)
	go func() { assert.NoError(t, g.Serve(listener)) }()
	t.Cleanup(func() { g.Close() })
	return listener.Addr().String()
}

func echo(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%s:%s", access.From(r.Context()).Name, Body(r))
}

// ask returns "STATUS BODY", or the error. header is names and values in turn.
func ask(ctx context.Context, client *http.Client, url string, body io.Reader, header ...string) string {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return err.Error()
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	if after := response.Header.Get("Retry-After"); after != "" {
		return fmt.Sprintf("%d retry after %s", response.StatusCode, after)
	}
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func client(t *testing.T, config transport.ClientConfig) *http.Client {
	c, err := transport.NewClient(config)
	require.NoError(t, err)
	return c.HTTP
}

func TestWhoMayCallEachLevel(t *testing.T) {
	key := newKey(t)
	master := network(t, key, transport.Config{})
	address := start(t, Config{Network: master, Policy: policy(t)})
	ca := file(t, key.CA(transport.Master))
	login := func(name, secret string) *http.Client {
		return client(t, transport.ClientConfig{CAFile: ca, Principal: name, Secret: secret})
	}
	agent := network(t, key.ForAgents(), transport.Config{}).Client(transport.Master)
	asOperator := access.With(t.Context(), access.Principal{Name: "ops", Operator: true})
	for _, c := range []struct {
		name   string
		ctx    context.Context
		client *http.Client
		scheme string
		want   string // open, executor, client, operator, agent, master
	}{
		{"no credentials", t.Context(), login("", ""), "https", "200 200 401 401 403 403"},
		{"wrong secret", t.Context(), login("ops", "two"), "https", "200 200 401 401 403 403"},
		{"client", t.Context(), login("spark", "two"), "https", "200 200 200 403 403 403"},
		{"operator", t.Context(), login("ops", "one"), "https", "200 200 200 200 403 403"},
		{"operator without TLS", t.Context(), client(t, transport.ClientConfig{Principal: "ops", Secret: "one", PlainHTTP: true}), "http", "200 200 403 403 403 403"},
		{"node without a key", asOperator, transport.Keyless().Client(transport.Master), "http", "200 200 403 403 403 403"},
		{"agent", t.Context(), agent, "https", "200 200 403 403 200 403"},
		{"agent for an operator", asOperator, agent, "https", "200 200 403 403 200 403"},
		{"master", t.Context(), master.Client(transport.Master), "https", "200 200 403 403 200 200"},
		{"master for a client", access.With(t.Context(), access.Principal{Name: "spark"}), master.Client(transport.Master), "https", "200 200 200 403 200 200"},
		{"master for an operator", asOperator, master.Client(transport.Master), "https", "200 200 200 200 200 200"},
	} {
		var got []string
		for _, level := range levels {
			got = append(got, ask(c.ctx, c.client, c.scheme+"://"+address+"/"+string(level), nil)[:3])
		}
		assert.Equal(t, c.want, strings.Join(got, " "), c.name)
	}
	url := "https://" + address + "/client"
	assert.Equal(t, "200 ops:", ask(asOperator, master.Client(transport.Master), url, nil))
	assert.Equal(t, "200 spark:", ask(t.Context(), login("spark", "two"), strings.Replace(url, "127.0.0.1", "localhost", 1), nil))
	assert.Contains(t, ask(t.Context(), login("spark", "two"), url, nil, transport.PrincipalHeader, `{"operator":true}`), "403 Only masters")
}

func TestWrongKeysAreExplained(t *testing.T) {
	key := newKey(t)
	master, agent := network(t, key, transport.Config{}), network(t, key.ForAgents(), transport.Config{})
	masterAt, agentAt, keylessAt := start(t, Config{Network: master}), start(t, Config{Network: agent}), start(t, Config{})
	call := func(from *transport.Network, expect transport.Role, address string) string {
		return ask(t.Context(), from.Client(expect), from.URL(address, "/master"), nil)
	}
	assert.Equal(t, "200 :", call(master, transport.Agent, agentAt))
	assert.Contains(t, call(agent, transport.Agent, agentAt), "an agent's key cannot act as a master")
	assert.Contains(t, call(agent, transport.Master, agentAt), "cannot act as one of its masters")
	assert.Contains(t, call(network(t, newKey(t), transport.Config{}), transport.Master, masterAt), "has a different cluster key")
	assert.Contains(t, call(agent, transport.Master, keylessAt), "has no cluster key")
	assert.Contains(t, call(transport.Keyless(), transport.Master, masterAt), "start it with --cluster-key")

	operator := client(t, transport.ClientConfig{CAFile: file(t, key.CA(transport.Master)), Principal: "ops", Secret: "one"})
	assert.Contains(t, ask(t.Context(), operator, "https://"+agentAt+"/open", nil), "unknown authority")
	assert.Contains(t, ask(t.Context(), operator, "http://"+masterAt+"/open", nil), "would travel in the clear")
}

func TestPlainAndAnonymousClientsAreOptIn(t *testing.T) {
	n := network(t, newKey(t), transport.Config{PlainHTTP: true, Names: []string{"reeve.example"}})
	url := "http://" + start(t, Config{Network: n, Policy: policy(t, "127.0.0.0/8=legacy")})
	plain := client(t, transport.ClientConfig{PlainHTTP: true})
	assert.Equal(t, "200 legacy:", ask(t.Context(), plain, url+"/client", nil, "Host", "reeve.example:5050"))
	assert.Contains(t, ask(t.Context(), plain, url+"/client", nil, "Host", "other.example"), "403 Refusing")
	assert.Contains(t, ask(t.Context(), plain, url+"/operator", nil), `403 Principal "legacy" is not an operator`)
	assert.Contains(t, ask(t.Context(), client(t, transport.ClientConfig{PlainHTTP: true, Principal: "ops", Secret: "bad"}), url+"/client", nil), "401 ")
}

func TestForgedBrowserRequestsAreRefused(t *testing.T) {
	address := start(t, Config{})
	for _, c := range []struct {
		want   string
		header []string
	}{
		{"200", []string{"Origin", "http://" + address, "Sec-Fetch-Site", "same-origin"}},
		{"200", []string{"Host", "localhost:5050"}},
		{"200", []string{"Host", "[::1]:5050"}},
		{"200", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}},
		{"403", []string{"Origin", "http://other.example"}},
		{"403", []string{"Origin", "http://127.0.0.1:1"}},
		{"403", []string{"Origin", "null"}},
		{"403", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "script"}},
		{"403", []string{"Host", "other.example", "Origin", "http://other.example"}},
	} {
		assert.Equal(t, c.want, ask(t.Context(), http.DefaultClient, "http://"+address+"/operator", nil, c.header...)[:3], c.header)
	}
}

func TestRouting(t *testing.T) {
	url := "http://" + start(t, Config{V0Prefixes: []string{"/slave(1)"}}, Route{Path: "/post", Methods: []string{"POST"}, Level: Client, Handler: echo})
	for path, want := range map[string]string{
		"/slave(1)/client":  "200 :",
		"/slave(1)/post":    "404 ",
		"/post":             "405 Expecting one of { 'POST' }, but received 'GET'",
		"/debug/pprof/heap": "200 ",
	} {
		assert.True(t, strings.HasPrefix(ask(t.Context(), http.DefaultClient, url+path, nil), want), path)
	}
	assert.Panics(t, func() { New(Config{}).Handle(Route{Path: "/forgotten", Handler: echo}) })
}

func TestAnOperatorsCertificateServesClientsWhileNodesKeepTheKey(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	private, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certificate := file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))
	n := network(t, newKey(t), transport.Config{CertFile: certificate, CertKeyFile: file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))})
	url := "https://" + start(t, Config{Network: n, Policy: policy(t)})
	assert.Equal(t, "200 ops:", ask(t.Context(), client(t, transport.ClientConfig{CAFile: certificate, Principal: "ops", Secret: "one"}), url+"/operator", nil))
	assert.Equal(t, "200 :", ask(t.Context(), n.Client(transport.Master), url+"/master", nil))
}
