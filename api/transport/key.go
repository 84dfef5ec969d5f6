package transport

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/reeve/reeve/api/access"
)

const (
	keyVersion = 1
	keyHeading = "reeve key version %d"
)

// Nodes trust each other by key alone, so that a wrong clock cannot split a cluster.
var (
	longAgo  = time.Date(1970, 1, 1, 0, 0, 0, 0, time.UTC)
	farAhead = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
)

// Key holds two unrelated certificate authorities, one for masters and one for
// agents. A cluster key can sign for both; an agent key only for agents.
type Key struct {
	masters, agents authority
}

type authority struct {
	certificate *x509.Certificate
	private     *ecdsa.PrivateKey
}

// NewKey makes a cluster key.
func NewKey() (*Key, error) {
	masters, mastersErr := newAuthority(Master)
	agents, agentsErr := newAuthority(Agent)
	return &Key{masters, agents}, errors.Join(mastersErr, agentsErr)
}

func newAuthority(role Role) (authority, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return authority{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: fmt.Sprintf("reeve %ss %s", role, rand.Text()[:8])},
		NotBefore: longAgo, NotAfter: farAhead,
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private)
	if err != nil {
		return authority{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return authority{certificate, private}, err
}

// issue signs a certificate for private that is valid for names, which may be addresses.
func (a authority) issue(private *ecdsa.PrivateKey, names []string, notBefore, notAfter time.Time, usage ...x509.ExtKeyUsage) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "reeve"},
		NotBefore: notBefore, NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usage,
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, &private.PublicKey, a.private)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}

func (k *Key) authority(role Role) authority {
	if role == Master {
		return k.masters
	}
	return k.agents
}

// ForAgents returns the part of k that cannot act as a master.
func (k *Key) ForAgents() *Key {
	return &Key{masters: authority{certificate: k.masters.certificate}, agents: k.agents}
}

// Role is the highest role that k can take.
func (k *Key) Role() Role {
	if k.masters.private != nil {
		return Master
	}
	return Agent
}

// Fingerprint is public, and the same for a cluster key and its agent key.
func (k *Key) Fingerprint() string {
	sum := sha256.Sum256(k.masters.certificate.Raw)
	return hex.EncodeToString(sum[:8])
}

// CA returns, as PEM, the public certificate by which clients recognise the nodes of a role.
func (k *Key) CA(role Role) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.authority(role).certificate.Raw})
}

// Marshal returns the key file's text.
func (k *Key) Marshal() ([]byte, error) {
	text := fmt.Appendf(nil, keyHeading+"\n", keyVersion)
	for _, role := range []Role{Agent, Master} {
		text = append(text, k.CA(role)...)
		if private := k.authority(role).private; private != nil {
			der, err := x509.MarshalECPrivateKey(private)
			if err != nil {
				return nil, err
			}
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})...)
		}
	}
	return text, nil
}

// ReadKey reads a cluster key or an agent key.
func ReadKey(path string) (*Key, error) {
	text, err := access.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key (`reeve keygen FILE` makes one): %w", err)
	}
	key, err := parseKey(text)
	if err != nil {
		return nil, fmt.Errorf("key file %s: %w", path, err)
	}
	return key, nil
}

var errDamagedKey = errors.New("it is damaged: copy it again from another node")

func parseKey(text []byte) (*Key, error) {
	var version int
	if _, err := fmt.Sscanf(string(bytes.TrimSpace(text)), keyHeading, &version); err != nil {
		return nil, errors.New("it is not a reeve key: make one with `reeve keygen FILE`")
	}
	if version != keyVersion {
		return nil, fmt.Errorf("it has version %d, and this reeve reads version %d: upgrade reeve", version, keyVersion)
	}
	var authorities []authority
	for {
		block, rest := pem.Decode(text)
		if block == nil {
			break
		}
		text = rest
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil && certificate.CheckSignatureFrom(certificate) == nil {
			authorities = append(authorities, authority{certificate: certificate})
			continue
		}
		private, err := x509.ParseECPrivateKey(block.Bytes)
		if err != nil || len(authorities) == 0 || !private.PublicKey.Equal(authorities[len(authorities)-1].certificate.PublicKey) {
			return nil, errDamagedKey
		}
		authorities[len(authorities)-1].private = private
	}
	if len(authorities) != 2 || authorities[0].private == nil || len(bytes.TrimSpace(text)) > 0 {
		return nil, errDamagedKey
	}
	return &Key{agents: authorities[0], masters: authorities[1]}, nil
}
