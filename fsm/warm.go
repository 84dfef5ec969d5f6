package fsm

import (
	"iter"
	"runtime"
)

const warmBatch = 32

// warmed passes units on after it has read a batch of them at once. A large state is not in the
// processor's cache, and reads that follow each other closely wait for memory together.
func warmed(units iter.Seq[*Unit]) iter.Seq[*Unit] {
	return func(yield func(*Unit) bool) {
		batch := make([]*Unit, 0, warmBatch)
		pass := func() bool {
			warm(batch)
			for _, unit := range batch {
				if !yield(unit) {
					return false
				}
			}
			batch = batch[:0]
			return true
		}
		for unit := range units {
			if batch = append(batch, unit); len(batch) == warmBatch && !pass() {
				return
			}
		}
		pass()
	}
}

func warm(units []*Unit) {
	var sum int
	for _, u := range units {
		sum += len(u.App) + len(u.Role) + len(u.Latest.status) + len(u.info)
	}
	for _, u := range units {
		sum += ends(u.ID) + ends(u.Node) + ends(u.Latest.status)
	}
	runtime.KeepAlive(sum)
}

func ends(text string) int {
	if text == "" {
		return 0
	}
	return int(text[0]) + int(text[len(text)-1])
}
