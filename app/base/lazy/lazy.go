// Package lazy shares the result of a slow step among concurrent callers.
package lazy

import "sync"

// Value is sync.OnceValues for a step whose arguments only its callers have. The zero value is ready for use.
type Value[T any] struct {
	once  sync.Once
	value T
	err   error
}

// Get returns what the first caller's learn returned.
func (v *Value[T]) Get(learn func() (T, error)) (T, error) {
	v.once.Do(func() { v.value, v.err = learn() })
	return v.value, v.err
}
