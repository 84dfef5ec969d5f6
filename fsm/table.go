package fsm

import (
	"iter"

	"github.com/tidwall/btree"
)

type row[K, V any] struct {
	key   K
	value V
}

// table is an ordered map whose copy costs O(1).
type table[K, V any] struct{ tree *btree.BTreeG[row[K, V]] }

func newTable[K, V any](less func(a, b K) bool) table[K, V] {
	byKey := func(a, b row[K, V]) bool { return less(a.key, b.key) }
	return table[K, V]{btree.NewBTreeGOptions(byKey, btree.Options{NoLocks: true})}
}

func (t table[K, V]) copy() table[K, V] { return table[K, V]{t.tree.Copy()} }

func (t table[K, V]) len() int { return t.tree.Len() }

func (t table[K, V]) set(key K, value V) { t.tree.Set(row[K, V]{key, value}) }

func (t table[K, V]) delete(key K) { t.tree.Delete(row[K, V]{key: key}) }

// get returns the zero value for a key that is absent.
func (t table[K, V]) get(key K) V {
	found, _ := t.tree.Get(row[K, V]{key: key})
	return found.value
}

// first returns the value of the lowest key, or the zero value.
func (t table[K, V]) first() V {
	found, _ := t.tree.Min()
	return found.value
}

// values walks the whole table, which must not change meanwhile.
func (t table[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Scan(func(r row[K, V]) bool { return yield(r.value) })
	}
}

// span walks from a key for as long as keys are within a range. The table must not change meanwhile.
func (t table[K, V]) span(from K, within func(K) bool) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(row[K, V]{key: from}, func(r row[K, V]) bool { return within(r.key) && yield(r.value) })
	}
}

// pair keys a table by two IDs.
type pair struct{ outer, inner string }

func (a pair) less(b pair) bool {
	if a.outer != b.outer {
		return a.outer < b.outer
	}
	return a.inner < b.inner
}

// under walks the values with one outer ID, from an inner ID on.
func under[V any](t table[pair, V], outer, from string) iter.Seq[V] {
	return t.span(pair{outer, from}, func(key pair) bool { return key.outer == outer })
}

// numbered keys a table by an ID and two numbers.
type numbered struct {
	id           string
	major, minor uint64
}

func (a numbered) less(b numbered) bool {
	if a.id != b.id {
		return a.id < b.id
	}
	if a.major != b.major {
		return a.major < b.major
	}
	return a.minor < b.minor
}

// onward walks the values with from's ID, starting at from.
func onward[V any](t table[numbered, V], from numbered) iter.Seq[V] {
	return t.span(from, func(key numbered) bool { return key.id == from.id })
}
