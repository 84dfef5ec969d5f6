package link

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// UnitDigest is one unit's share of its app's digest. Shares are summed, so
// either side can add and remove one without visiting the others.
func UnitDigest(key UnitKey, killRevision uint32) uint64 {
	return hashWords(key.Epoch, key.Seq, uint64(killRevision))
}

// ListDigest stands for a whole app list, in whatever order it is.
func ListDigest(list *AppList) uint64 {
	var sum uint64
	for _, entry := range list.GetApps() {
		flags := uint64(entry.GetPhase()) << 1
		if entry.GetUploading() {
			flags |= 1
		}
		sum += hashWords(xxhash.Sum64String(entry.GetApp()), entry.GetDigest(), flags)
	}
	for _, app := range list.GetLogsLost() {
		sum += xxhash.Sum64String(app)
	}
	return sum
}

func hashWords(a, b, c uint64) uint64 {
	var words [24]byte
	binary.LittleEndian.PutUint64(words[0:], a)
	binary.LittleEndian.PutUint64(words[8:], b)
	binary.LittleEndian.PutUint64(words[16:], c)
	return xxhash.Sum64(words[:])
}
