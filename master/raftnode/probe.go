package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/reeve/reeve/api/transport"
)

const (
	// ProbePath is where ServeProbe must be mounted, for GET, for masters only.
	ProbePath    = "/internal/v1/raft/probe"
	probeTimeout = time.Second
)

// status is what a master tells the others about itself.
type status struct {
	ID raft.ServerID `json:"id"`
	// Peers is its cleaned Config.Peers.
	Peers     []string        `json:"peers"`
	LastIndex uint64          `json:"last_index"`
	Members   []raft.ServerID `json:"members"`
	// Supersedes lists the servers whose history it has ended.
	Supersedes []raft.ServerID `json:"supersedes,omitempty"`
	RebuiltAt  time.Time       `json:"rebuilt_at,omitzero"`
	Superseded bool            `json:"superseded,omitempty"`
}

// empty means that the master holds no entry, so none was committed with its help.
func (s status) empty() bool { return s.LastIndex == 0 }

// supersedes reports whether s ended the other server's history. Of two masters
// that were each rebuilt from one history, the later counts, as it does for agents.
func (s status) supersedes(other identity) bool {
	return slices.Contains(s.Supersedes, other.ID) ||
		s.RebuiltAt.After(other.RebuiltAt) && slices.ContainsFunc(other.Supersedes, func(id raft.ServerID) bool { return slices.Contains(s.Supersedes, id) })
}

func (n *Node) status() status {
	s := status{
		ID: n.self.ID, Peers: n.config.Peers, LastIndex: n.raft.LastIndex(),
		Supersedes: n.self.Supersedes, RebuiltAt: n.self.RebuiltAt, Superseded: n.superseded.Load() != nil,
	}
	for _, server := range n.servers() {
		s.Members = append(s.Members, server.ID)
	}
	return s
}

// ServeProbe tells another master who this one is and whether it holds state.
func (n *Node) ServeProbe(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(n.status())
}

func (n *Node) probe(ctx context.Context, address string) (s status, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.config.Network.URL(address, ProbePath), nil)
	if err != nil {
		return s, err
	}
	response, err := n.config.Network.Client(transport.Master).Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return s, wrapped.Err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return s, err
	}
	if response.StatusCode != http.StatusOK {
		return s, fmt.Errorf("it answers %d %.300q", response.StatusCode, strings.TrimSpace(string(body)))
	}
	if json.Unmarshal(body, &s) != nil || s.ID == "" {
		return s, errors.New("what answers there is not a reeve master")
	}
	return s, nil
}

// sighting is the result of probing one address.
type sighting struct {
	status
	address string
	err     error
}

func (s sighting) is(id raft.ServerID) bool { return s.err == nil && s.ID == id }

// survey holds sightings by address.
type survey map[string]sighting

// survey probes the members and the extra addresses, all at once.
func (n *Node) survey(ctx context.Context, servers []raft.Server, extra []string) survey {
	addresses := slices.Clone(extra)
	for _, server := range servers {
		if server.ID != n.self.ID {
			addresses = append(addresses, string(server.Address), n.addressOf(server))
		}
	}
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)
	sightings := make([]sighting, len(addresses))
	var probes sync.WaitGroup
	for i, address := range addresses {
		probes.Go(func() {
			s, err := n.probe(ctx, address)
			sightings[i] = sighting{status: s, address: address, err: err}
		})
	}
	probes.Wait()
	seen := survey{}
	for _, s := range sightings {
		seen[s.address] = s
	}
	return seen
}

// cleanPeers returns the list in the one form in which masters compare it.
func cleanPeers(peers []string) ([]string, error) {
	var clean []string
	for _, peer := range peers {
		if strings.TrimSpace(peer) == "" {
			continue
		}
		address, err := cleanAddress(peer)
		if err != nil {
			return nil, fmt.Errorf("--peers: %w", err)
		}
		if slices.Contains(clean, address) {
			return nil, fmt.Errorf("--peers names %s twice", address)
		}
		clean = append(clean, address)
	}
	slices.Sort(clean)
	return clean, nil
}

func cleanAddress(address string) (string, error) {
	host, portText, err := net.SplitHostPort(strings.ToLower(strings.TrimSpace(address)))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 || host == "" || strings.ContainsFunc(host, func(r rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-_.:", r)
	}) {
		return "", fmt.Errorf("%q is not host:port, such as 10.0.0.1:5050", address)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
