package fsm

import (
	"iter"

	"github.com/tidwall/btree"
)

type row[K, V any] struct {
	value V // first, since an empty struct at the end would be padded
	key   K
}

// table is an ordered map whose copy costs O(1).
type table[K, V any] struct{ tree *btree.BTreeG[row[K, V]] }

func newTable[K, V any](less func(a, b K) bool) table[K, V] {
	byKey := func(a, b row[K, V]) bool { return less(a.key, b.key) }
	return table[K, V]{btree.NewBTreeGOptions(byKey, btree.Options{NoLocks: true})}
}

func (t table[K, V]) copy() table[K, V] { return table[K, V]{t.tree.Copy()} }

func (t table[K, V]) len() int { return t.tree.Len() }

func (t table[K, V]) set(key K, value V) { t.tree.Set(row[K, V]{value, key}) }

// append is set, and quicker for a key above all others.
func (t table[K, V]) append(key K, value V) { t.tree.Load(row[K, V]{value, key}) }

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
