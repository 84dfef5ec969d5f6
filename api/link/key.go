// Package link is the protocol between an agent and the masters.
package link

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// UnitKey is a Key as a comparable value.
type UnitKey struct{ Epoch, Seq uint64 }

// Value returns the key as a value. A nil key is the zero key.
func (k *Key) Value() UnitKey { return UnitKey{k.GetEpoch(), k.GetSeq()} }

// Proto returns the key as a message, and nil for the zero key.
func (k UnitKey) Proto() *Key {
	if k.IsZero() {
		return nil
	}
	return &Key{Epoch: k.Epoch, Seq: k.Seq}
}

// IsZero reports whether k names nothing.
func (k UnitKey) IsZero() bool { return k == UnitKey{} }

// Compare orders keys by epoch, then by sequence number.
func (k UnitKey) Compare(other UnitKey) int {
	return cmp.Or(cmp.Compare(k.Epoch, other.Epoch), cmp.Compare(k.Seq, other.Seq))
}

// String gives "EPOCH-SEQ", which is safe in a file name.
func (k UnitKey) String() string {
	return strconv.FormatUint(k.Epoch, 10) + "-" + strconv.FormatUint(k.Seq, 10)
}

// ParseKey reverses String.
func ParseKey(text string) (UnitKey, error) {
	epochText, seqText, _ := strings.Cut(text, "-")
	epoch, epochErr := strconv.ParseUint(epochText, 10, 64)
	seq, seqErr := strconv.ParseUint(seqText, 10, 64)
	if epochErr != nil || seqErr != nil {
		return UnitKey{}, fmt.Errorf("%q is not a key of the form EPOCH-SEQ", text)
	}
	return UnitKey{epoch, seq}, nil
}
