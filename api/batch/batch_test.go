package batch

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestThoseWhoComeDuringARunShareTheNext(t *testing.T) {
	var q Queue[int]
	var runs [][]int
	var others sync.WaitGroup
	failure := errors.New("the second run failed")
	gathered := func() int {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.gathering == nil {
			return 0
		}
		return len(q.gathering.items)
	}
	assert.NoError(t, q.Do(0, func([]int) error {
		for item := 1; item <= 3; item++ {
			others.Go(func() {
				assert.Equal(t, failure, q.Do(item, func(items []int) error {
					runs = append(runs, items)
					return failure
				}))
			})
		}
		for gathered() < 3 {
			runtime.Gosched()
		}
		return nil
	}))
	others.Wait()
	if assert.Len(t, runs, 1) {
		assert.ElementsMatch(t, []int{1, 2, 3}, runs[0])
	}
}
