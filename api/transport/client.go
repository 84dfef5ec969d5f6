package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/reeve/reeve/api/access"
)

// ClientConfig says how a client reaches masters. The zero value suits a cluster without a key.
type ClientConfig struct {
	// CAFile has the certificates to trust, instead of the system's.
	CAFile string
	// Principal and Secret are sent as HTTP Basic credentials.
	Principal, Secret string
	// CredentialFile gives the secret, and the principal too if it has only one.
	CredentialFile string
	// PlainHTTP does without TLS, and sends credentials in the clear to whoever listens.
	PlainHTTP bool
}

// Client is a client's means to reach masters.
type Client struct {
	// HTTP adds the credentials. It has no timeout and follows no redirect.
	HTTP *http.Client
	// Principal is the name that HTTP authenticates as, or "".
	Principal string
	scheme    string
}

// NewClient reads the files that config names. The client uses TLS if it has a CA or credentials.
func NewClient(config ClientConfig) (*Client, error) {
	credential, err := config.credential()
	if err != nil {
		return nil, err
	}
	pool := newPool()
	pool.TLSHandshakeTimeout = dialTimeout
	pool.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	if config.CAFile != "" {
		text, err := access.ReadText(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		pool.TLSClientConfig.RootCAs = x509.NewCertPool()
		// A key file also has the agents' CA, which must not vouch for a master.
		if _, notKey := parseKey(text); notKey == nil || !pool.TLSClientConfig.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--ca-file: %s is not a PEM certificate: give the .crt file that `reeve keygen` wrote beside the key", config.CAFile)
		}
	}
	dialer := &net.Dialer{Timeout: dialTimeout}
	pool.DialTLSContext = (&tls.Dialer{NetDialer: dialer, Config: pool.TLSClientConfig}).DialContext
	pool.DialContext = dialer.DialContext
	if !config.PlainHTTP {
		pool.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) { return dialOwn(ctx, address, false) }
	}
	client := &Client{Principal: credential.Principal, scheme: "http"}
	if !config.PlainHTTP && (config.CAFile != "" || credential.Principal != "") {
		client.scheme = "https"
	}
	client.HTTP = &http.Client{Transport: &authenticated{pool, credential, config.PlainHTTP}, CheckRedirect: keepRedirect}
	return client, nil
}

// URL returns the URL of path, which may have a query, at host:port. An address may bring its own scheme.
func (c *Client) URL(address, path string) string {
	if strings.Contains(address, "://") {
		return strings.TrimSuffix(address, "/") + path
	}
	return c.scheme + "://" + address + path
}

// Dial connects to host:port as HTTP would, for a caller that writes its own requests. Each must have the header that it returns.
func (c *Client) Dial(ctx context.Context, address string) (net.Conn, http.Header, error) {
	pool, request := c.HTTP.Transport.(*authenticated), http.Request{Header: http.Header{}}
	dial := pool.DialContext
	if c.scheme == "https" {
		dial = pool.DialTLSContext
	}
	if c.Principal != "" {
		request.SetBasicAuth(pool.credential.Principal, pool.credential.Secret)
	}
	conn, err := dial(ctx, "tcp", address)
	return conn, request.Header, err
}

func (c ClientConfig) credential() (access.Credential, error) {
	if c.CredentialFile == "" || c.Principal != "" && c.Secret != "" {
		if (c.Principal == "") != (c.Secret == "") {
			return access.Credential{}, errors.New("give both --principal and --secret (or REEVE_SECRET), or --credential FILE")
		}
		return access.Credential{Principal: c.Principal, Secret: c.Secret}, nil
	}
	credentials, err := access.ReadCredentials(c.CredentialFile)
	if err != nil {
		return access.Credential{}, err
	}
	for _, credential := range credentials {
		if credential.Principal == c.Principal || (c.Principal == "" && len(credentials) == 1) {
			return credential, nil
		}
	}
	if c.Principal != "" {
		return access.Credential{}, fmt.Errorf("%s has no principal %q: give its secret too, or another --credential", c.CredentialFile, c.Principal)
	}
	return access.Credential{}, fmt.Errorf("name one of the principals in %s with --principal", c.CredentialFile)
}

// ErrUntrusted marks a failure to connect that no retry will cure, since the server is not the one that the client may talk to.
var ErrUntrusted = errors.New("refusing the connection")

type authenticated struct {
	*http.Transport
	credential access.Credential
	plainHTTP  bool
}

func (t *authenticated) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.credential.Principal != "" {
		if request.URL.Scheme != "https" && !t.plainHTTP {
			return nil, fmt.Errorf("%w: credentials would travel in the clear; use https, or pass --plain-http", ErrUntrusted)
		}
		request = request.Clone(request.Context())
		request.SetBasicAuth(t.credential.Principal, t.credential.Secret)
	}
	response, err := t.Transport.RoundTrip(request)
	if _, unknown := errors.AsType[*tls.CertificateVerificationError](err); unknown {
		return nil, fmt.Errorf("%w: %w; pass --ca-file with the .crt file that `reeve keygen` wrote beside this cluster's key", ErrUntrusted, err)
	}
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return nil, fmt.Errorf("%w: the server has no cluster key, so it speaks no TLS; leave out --ca-file and the credentials", ErrUntrusted)
	}
	return response, err
}
