package fsm

import (
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

const maxCached, maxCachedBytes = 1024, 1024

// cache has values that were seen lately, by their encodings.
type cache[V any] map[string]V

func (c *cache[V]) get(encoded []byte, decode func([]byte) (V, error)) (V, error) {
	if value, ok := (*c)[string(encoded)]; ok {
		return value, nil
	}
	value, err := decode(encoded)
	if err == nil && len(encoded) <= maxCachedBytes {
		if *c == nil || len(*c) == maxCached {
			*c = cache[V]{}
		}
		(*c)[string(encoded)] = value
	}
	return value, err
}

// caches let like tasks and like agents share what they have in common.
// That saves memory, the collector's work, and waits for memory in a walk.
type caches struct {
	sets       cache[resources.Set]
	resources  cache[*mesos.Resource]
	attributes cache[*mesos.Attribute]
}

func (c *caches) set(encoded []byte) (resources.Set, error) {
	return c.sets.get(encoded, resources.Decode)
}

// share replaces parts of a node, whose Info is its own, with equal ones.
func (c *caches) share(node *Node) {
	shareEach(&c.resources, node.Info.Resources)
	shareEach(&c.attributes, node.Info.Attributes)
	node.Total, _ = c.sets.get(node.Total.Encode(), func([]byte) (resources.Set, error) { return node.Total, nil })
}

func shareEach[M interface{ MarshalVT() ([]byte, error) }](c *cache[M], all []M) {
	for i, message := range all {
		if encoded, err := message.MarshalVT(); err == nil {
			all[i], _ = c.get(encoded, func([]byte) (M, error) { return message, nil })
		}
	}
}
