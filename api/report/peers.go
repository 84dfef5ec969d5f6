package report

const (
	// PeersPath answers GET with Peers, from any master, even one that knows no leader.
	PeersPath = "/master/peers"
	// AddPeerPath and RemovePeerPath take a POST with the parameter PeerParameter, and answer with a sentence.
	AddPeerPath    = "/master/peers/add"
	RemovePeerPath = "/master/peers/remove"
	// PeerParameter is a master's host:port or, for removal, its server ID.
	PeerParameter = "peer"
	// BackupPath answers GET with a backup of the replicated state.
	BackupPath = "/master/backup"
)

// Peers is the membership as one master sees it.
type Peers struct {
	Masters []Peer `json:"masters"`
	// Waiting says why there is no leader.
	Waiting string `json:"waiting,omitempty"`
}

// Peer is one member.
type Peer struct {
	MasterStatus
	ServerID string `json:"server_id"`
	// LastIndex is the end of its log, if it answered.
	LastIndex uint64 `json:"last_index,omitempty"`
}
