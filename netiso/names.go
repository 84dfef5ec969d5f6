package netiso

import (
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
)

// names are those of everything that one owner makes. A sweep touches nothing that is named otherwise.
type names struct {
	bridge     string // also names the nftables tables
	vethPrefix string
	dir        string
}

func digest(text string, digits int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:digits]
}

func newNames(owner, runDir string) names {
	id := digest(owner, 9) // a link's name has at most 15 characters
	return names{bridge: "reeve-" + id, vethPrefix: "rv" + id, dir: filepath.Join(runDir, id)}
}

func (n names) veth(address netip.Addr) string {
	return n.vethPrefix + hex.EncodeToString(address.AsSlice()[2:])
}

func (n names) namespace(address netip.Addr) string { return filepath.Join(n.dir, n.veth(address)) }

func (n names) ownsLink(name string) bool {
	return name == n.bridge || (strings.HasPrefix(name, n.vethPrefix) && len(name) == len(n.vethPrefix)+4)
}

// macOf ties a hardware address to an IP address, so that no neighbour entry can go stale.
func macOf(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x72}, address.AsSlice()...)
}
