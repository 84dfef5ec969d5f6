package leader

// queue is first in, first out. The zero value is empty.
type queue[T any] struct{ items []T }

func (q *queue[T]) len() int { return len(q.items) }

func (q *queue[T]) push(item T) { q.items = append(q.items, item) }

func (q *queue[T]) front() T { return q.items[0] }

func (q *queue[T]) pop() T {
	item := q.items[0]
	clear(q.items[:1])
	if q.items = q.items[1:]; len(q.items) == 0 && cap(q.items) > 64 {
		q.items = nil
	}
	return item
}
