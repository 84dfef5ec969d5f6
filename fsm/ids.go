package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// idPrefix begins the framework IDs of one epoch, of which issued have been given out.
type idPrefix struct {
	text   string
	issued uint64
}

func (p idPrefix) id(serial uint64) string { return fmt.Sprintf("%s-%04d", p.text, serial) }

func (s *State) issueAppID() string {
	prefix := &s.prefixes[len(s.prefixes)-1]
	for {
		id := prefix.id(prefix.issued)
		prefix.issued++
		// A scheduler may have brought this very ID before its turn.
		if s.apps.get(id) == nil && s.tombstones.get(id) == "" {
			return id
		}
	}
}

func (s *State) issued(id string) bool {
	serial, err := strconv.ParseUint(id[strings.LastIndexByte(id, '-')+1:], 10, 64)
	if err != nil {
		return false
	}
	for _, prefix := range s.prefixes {
		if serial < prefix.issued && prefix.id(serial) == id {
			return true
		}
	}
	return false
}

// Finished reports whether an ID is that of a finished app, even if its record was pruned.
func (s *State) Finished(id string) bool {
	if app := s.apps.get(id); app != nil {
		return app.Finish != nil
	}
	return s.issued(id) || s.tombstones.get(id) != ""
}

// newUUID returns an ID that every replica derives alike, and no other cluster or epoch does.
func (s *State) newUUID() uuid.UUID {
	s.serial++
	name := binary.BigEndian.AppendUint64([]byte(s.ClusterID), s.Epoch)
	return uuid.NewSHA1(uuid.Nil, binary.BigEndian.AppendUint64(name, s.serial))
}

// BeginEpoch marks a state that was restored or recovered, and may therefore
// lack what agents hold. The epoch must be above every one that they have seen.
func (s *State) BeginEpoch(epoch uint64) error {
	if s.ClusterID == "" {
		return errors.New("the state is empty: it has no cluster ID")
	}
	if epoch <= s.Epoch {
		return fmt.Errorf("epoch %d is not above the state's, %d: check this host's clock", epoch, s.Epoch)
	}
	s.Epoch, s.EpochBegan = epoch, s.Time
	s.prefixes = append(s.prefixes, idPrefix{text: s.newUUID().String()})
	return nil
}
