package resources

// Sum adds up many sets, of any agents, in time that grows only with their
// number. The zero value is empty. Ranges and items are joined, and a volume
// whose ID was already seen counts as plain disk.
type Sum struct{ parts map[string]*resource }

// Add adds a set.
func (sum *Sum) Add(s Set) {
	for e := range s.entries() {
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
		}
	}
}

// Set returns the sum so far.
func (sum *Sum) Set() Set {
	all := make([]resource, 0, len(sum.parts))
	for _, part := range sum.parts {
		all = append(all, *part)
	}
	return pack(all...)
}
