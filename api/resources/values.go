package resources

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Range is the integers from Begin to End, both included.
type Range struct{ Begin, End uint64 }

// The functions below combine two entries that have the same key.

func appendSum(out []byte, a, b entry) []byte {
	switch a.kind() {
	case kindScalar:
		return appendScalar(out, a.key, addAmounts(a.amount(), b.amount()))
	case kindRanges:
		var both [16]Range
		return appendRanges(out, a.key, coalesce(b.ranges(a.ranges(both[:0]))))
	case kindItems:
		return appendItems(out, a.key, sortItems(append(a.items(), b.items()...)))
	default:
		return appendEntry(out, a.key, a.value)
	}
}

func appendDifference(out []byte, a, b entry) []byte {
	switch a.kind() {
	case kindScalar:
		return appendScalar(out, a.key, a.amount()-b.amount())
	case kindRanges:
		var from, take, left [8]Range
		return appendRanges(out, a.key, subtractRanges(left[:0], a.ranges(from[:0]), b.ranges(take[:0])))
	case kindItems:
		return appendItems(out, a.key, subtractItems(a.items(), b.items()))
	default:
		return out
	}
}

func covers(a, b entry) bool {
	if a.value == b.value {
		return true
	}
	switch a.kind() {
	case kindScalar:
		return a.amount() >= b.amount()
	case kindRanges:
		var have, want, missing [8]Range
		return len(subtractRanges(missing[:0], b.ranges(want[:0]), a.ranges(have[:0]))) == 0
	case kindItems:
		return len(subtractItems(b.items(), a.items())) == 0
	default:
		return a.amount() == b.amount()
	}
}

func addAmounts(a, b int64) int64 { return min(a+b, maxAmount) }

func appendScalar(out []byte, key string, amount int64) []byte {
	if amount <= 0 {
		return out
	}
	var value [binary.MaxVarintLen64]byte
	return appendEntry(out, key, binary.AppendUvarint(value[:0], uint64(amount)))
}

func appendRanges(out []byte, key string, ranges []Range) []byte {
	var stack [64]byte
	value := stack[:0]
	for _, r := range ranges {
		value = binary.AppendUvarint(binary.AppendUvarint(value, r.Begin), r.End)
	}
	return appendEntry(out, key, value)
}

func appendItems(out []byte, key string, items []string) []byte {
	var value []byte
	for _, item := range items {
		value = appendText(value, item)
	}
	return appendEntry(out, key, value)
}

// coalesce sorts ranges and joins those that overlap or touch, in place.
func coalesce(ranges []Range) []Range {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Begin, b.Begin) })
	out := ranges[:0]
	for _, r := range ranges {
		if last := len(out) - 1; last >= 0 && (r.Begin <= out[last].End || r.Begin-1 == out[last].End) {
			out[last].End = max(out[last].End, r.End)
		} else {
			out = append(out, r)
		}
	}
	return out
}

// subtractRanges appends from without take. Both are coalesced.
func subtractRanges(out, from, take []Range) []Range {
next:
	for _, r := range from {
		for ; len(take) > 0 && take[0].Begin <= r.End; take = take[1:] {
			hole := take[0]
			if hole.End < r.Begin {
				continue
			}
			if hole.Begin > r.Begin {
				out = append(out, Range{r.Begin, hole.Begin - 1})
			}
			if hole.End >= r.End {
				continue next
			}
			r.Begin = hole.End + 1
		}
		out = append(out, r)
	}
	return out
}

func sortItems(items []string) []string {
	slices.Sort(items)
	return slices.Compact(items)
}

func subtractItems(from, take []string) []string {
	return slices.DeleteFunc(from, func(item string) bool {
		_, found := slices.BinarySearch(take, item)
		return found
	})
}
