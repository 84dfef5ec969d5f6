package resources

// Sum adds up many sets, of any agents, in time that grows only with their
// number. The zero value is empty. Ranges and items are joined, and a volume
// whose ID was already seen counts as plain disk.
type Sum struct {
	parts map[string]*resource
	// last is the newest set, if it has only plain scalars. So many repeats of it are not in parts yet.
	last    Set
	repeats int64
}

// Add adds a set.
func (sum *Sum) Add(s Set) {
	if s == sum.last {
		sum.repeats++
		return
	}
	sum.addRepeats()
	plain := true
	for e := range s.entries() {
		plain = plain && e.kind() == kindScalar
		part := sum.parts[e.key]
		switch {
		case part == nil:
			if sum.parts == nil {
				sum.parts = map[string]*resource{}
			}
			sum.parts[e.key] = new(e.unpack())
		case part.kind == kindScalar:
			part.amount = addAmounts(part.amount, e.amount())
		case part.kind == kindRanges:
			part.ranges = e.ranges(part.ranges)
		case part.kind == kindItems:
			part.items = append(part.items, e.items()...)
		default:
			sum.Add(pack(e.unpack().plain()))
			sum.addRepeats()
		}
	}
	if sum.last = (Set{}); plain {
		sum.last = s
	}
}

func (sum *Sum) addRepeats() {
	if sum.repeats == 0 {
		return
	}
	for e := range sum.last.entries() {
		part := sum.parts[e.key]
		part.amount = addAmounts(part.amount, min(min(sum.repeats, maxAmount/e.amount()+1)*e.amount(), maxAmount))
	}
	sum.repeats = 0
}

// Set returns the sum so far.
func (sum *Sum) Set() Set {
	sum.addRepeats()
	all := make([]resource, 0, len(sum.parts))
	for _, part := range sum.parts {
		all = append(all, *part)
	}
	return pack(all...)
}
