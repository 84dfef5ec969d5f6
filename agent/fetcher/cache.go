//go:build linux

package fetcher

import (
	"container/list"
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

var errNoRoom = errors.New("the cache has no room")

// entryOverhead is charged for each file, so that empty ones are bounded too.
const entryOverhead = 4096

type cacheKey struct {
	user uint32
	url  string
}

type cacheEntry struct {
	key  cacheKey
	path string
	size int64
}

// cache keeps downloads, and evicts the least recently used. A reader's open file outlives its eviction.
type cache struct {
	dir     string
	limit   int64
	filling *gates[cacheKey]

	mu      sync.Mutex
	used    int64
	entries map[cacheKey]*list.Element
	byUse   list.List
}

func newCache(dir string, limit int64) (*cache, error) {
	return &cache{dir: dir, limit: limit, filling: newGates[cacheKey](1), entries: map[cacheKey]*list.Element{}}, os.RemoveAll(dir)
}

// open returns the cached file, calling fill for it if need be. Callers for one key wait for one fill;
// if that fails or is cancelled, the next of them tries.
func (c *cache) open(ctx context.Context, key cacheKey, fill func(io.Writer) error) (*os.File, error) {
	leave, err := c.filling.enter(ctx, key)
	if err != nil {
		return nil, err
	}
	defer leave()
	if file := c.lookUp(key); file != nil {
		return file, nil
	}

	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(c.dir, "")
	if err != nil {
		return nil, err
	}
	w := &cacheWriter{cache: c, file: file}
	if w.reserve(entryOverhead) {
		err = fill(w)
	}
	if err = errors.Join(err, file.Close()); w.err != nil {
		err = w.err
	}
	var filled *os.File
	if err == nil {
		filled, err = os.Open(file.Name())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.byUse.PushBack(cacheEntry{key, file.Name(), w.size})
	c.entries[key] = entry
	if err != nil {
		c.evict(entry)
	}
	return filled, err
}

func (c *cache) lookUp(key cacheKey) *os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[key]
	if entry == nil {
		return nil
	}
	file, err := os.Open(entry.Value.(cacheEntry).path)
	if err != nil {
		c.evict(entry)
		return nil
	}
	c.byUse.MoveToBack(entry)
	return file
}

func (c *cache) evict(element *list.Element) {
	entry := c.byUse.Remove(element).(cacheEntry)
	delete(c.entries, entry.key)
	c.used -= entry.size
	_ = os.Remove(entry.path) // one that stays goes when the agent next starts
}

// cacheWriter makes room for each byte before it writes it.
type cacheWriter struct {
	cache *cache
	file  *os.File
	size  int64
	err   error
}

func (w *cacheWriter) reserve(bytes int64) bool {
	c := w.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.used+bytes > c.limit {
		if c.byUse.Len() == 0 {
			w.err = errNoRoom
			return false
		}
		c.evict(c.byUse.Front())
	}
	c.used += bytes
	w.size += bytes
	return true
}

func (w *cacheWriter) Write(p []byte) (n int, err error) {
	if w.reserve(int64(len(p))) {
		n, w.err = w.file.Write(p)
	}
	return n, w.err
}
