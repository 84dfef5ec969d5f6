package masterapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/reeve/reeve/api/report"
	"github.com/reeve/reeve/httpapi/exchange"
	"github.com/reeve/reeve/httpapi/guard"
	"github.com/reeve/reeve/master"
	"github.com/reeve/reeve/master/raftnode"
)

func (s *server) mountPeers() {
	for _, route := range []guard.Route{
		{Path: report.PeersPath, Level: guard.Client, Handler: s.listPeers},
		{Path: report.AddPeerPath, Methods: post, Level: guard.Operator, Handler: s.atLeader(repeatable, changePeer(s.addPeer))},
		{Path: report.RemovePeerPath, Methods: post, Level: guard.Operator, Handler: s.atLeader(repeatable, changePeer(s.removePeer))},
		{Path: report.BackupPath, Level: guard.Operator, Handler: s.atLeader(repeatable, s.backup)},
	} {
		s.router.Handle(route)
	}
}

// listPeers is not forwarded, because it is needed most when there is no leader.
func (s *server) listPeers(w http.ResponseWriter, r *http.Request) {
	node := s.Master.Node()
	peers := report.Peers{Masters: []report.Peer{}}
	for _, peer := range node.Inspect(r.Context()) {
		peers.Masters = append(peers.Masters, report.Peer{MasterStatus: masterStatus(peer), ServerID: peer.ID, LastIndex: peer.LastIndex})
	}
	if leader, _ := node.Leader(); leader == "" {
		peers.Waiting = node.Waiting()
	}
	exchange.JSON(w, peers)
}

func masterStatus(peer raftnode.Peer) report.MasterStatus {
	status := report.MasterStatus{Address: peer.Address, State: report.MasterFollower, Problem: peer.Problem}
	switch {
	case peer.Problem != "":
		status.State = report.MasterDown
	case peer.Leader:
		status.State = report.MasterLeader
	case !peer.Voter:
		status.State = report.MasterJoining
	}
	return status
}

func changePeer(change func(ctx context.Context, peer string) (answer string, err error)) leaderHandler {
	return func(w http.ResponseWriter, r *http.Request, _ *master.Term) error {
		form, _ := url.ParseQuery(r.URL.RawQuery + "&" + string(guard.Body(r)))
		peer := strings.TrimSpace(form.Get(report.PeerParameter))
		if peer == "" {
			return badCall(fmt.Errorf("Missing '%s' parameter: give a master's host:port", report.PeerParameter))
		}
		answer, err := change(r.Context(), peer)
		if err != nil {
			return fromRaft(err)
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		fmt.Fprintln(w, answer)
		return nil
	}
}

func (s *server) addPeer(ctx context.Context, peer string) (string, error) {
	err := s.Master.Node().AddPeer(ctx, peer)
	return fmt.Sprintf("%s is a master, and votes. %s", peer, s.tolerance()), err
}

func (s *server) removePeer(ctx context.Context, peer string) (string, error) {
	removed, err := s.Master.Node().RemovePeer(ctx, peer)
	if err == nil && !removed {
		err = raftnode.Refusal(fmt.Sprintf("%q is not a member; `reeve peers list` shows those that are", peer))
	}
	return fmt.Sprintf("%s is removed: stop it. %s", peer, s.tolerance()), err
}

func (s *server) tolerance() string {
	members := len(s.Master.Node().Peers())
	return fmt.Sprintf("Masters: %d, of which %d may fail.", members, (members-1)/2)
}

func (s *server) backup(w http.ResponseWriter, r *http.Request, _ *master.Term) error {
	file, err := s.Master.Node().Backup(r.Context())
	if err != nil {
		return fromRaft(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !guard.Streaming(w, r) {
		return err
	}
	// With the length, a client can tell a download that broke off.
	w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, file)
	return nil
}

func fromRaft(err error) error {
	if errors.As(err, new(raftnode.Refusal)) {
		return badCall(err)
	}
	for _, lost := range []error{raft.ErrNotLeader, raft.ErrLeadershipLost, raft.ErrLeadershipTransferInProgress} {
		if errors.Is(err, lost) {
			return master.ErrLeadershipLost
		}
	}
	return err
}
