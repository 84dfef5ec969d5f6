package core

import (
	"iter"
	"math/bits"

	"github.com/reeve/reeve/api/link"
)

const keysPerWord = 64

// keySet holds launch keys at about a bit each, since an agent numbers them in sequence. Its zero value is empty.
type keySet struct {
	// words is indexed by the first key that each word covers.
	words map[link.UnitKey]uint64
	count int
}

func wordOf(key link.UnitKey) (first link.UnitKey, bit uint64) {
	return link.UnitKey{Epoch: key.Epoch, Seq: key.Seq - key.Seq%keysPerWord}, 1 << (key.Seq % keysPerWord)
}

func (s *keySet) add(key link.UnitKey) {
	if s.words == nil {
		s.words = map[link.UnitKey]uint64{}
	}
	if first, bit := wordOf(key); s.words[first]&bit == 0 {
		s.words[first] |= bit
		s.count++
	}
}

func (s *keySet) remove(key link.UnitKey) {
	first, bit := wordOf(key)
	if s.words[first]&bit == 0 {
		return
	}
	s.count--
	if s.words[first] &^= bit; s.words[first] == 0 {
		delete(s.words, first)
	}
}

// all gives the keys in no order. The key being visited may be removed.
func (s *keySet) all() iter.Seq[link.UnitKey] {
	return func(yield func(link.UnitKey) bool) {
		for first, word := range s.words {
			for ; word != 0; word &= word - 1 {
				if !yield(link.UnitKey{Epoch: first.Epoch, Seq: first.Seq + uint64(bits.TrailingZeros64(word))}) {
					return
				}
			}
		}
	}
}
