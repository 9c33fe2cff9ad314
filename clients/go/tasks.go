package quorate

import (
	"context"
	"sync"
	"time"
)

// tasks is the work that outlives a caller who stops waiting. Each ends within a bounded time.
type tasks struct {
	lifetime context.Context
	giveUp   context.CancelFunc

	mu      sync.Mutex
	running int
	// Closed while none is running. A WaitGroup cannot be added to while it is waited for.
	idle chan struct{}
	// Closed, and replaced, as a drain begins.
	draining chan struct{}
}

func newTasks() *tasks {
	t := &tasks{idle: make(chan struct{}), draining: make(chan struct{})}
	t.lifetime, t.giveUp = context.WithCancel(context.Background())
	close(t.idle)
	return t
}

// start runs work in a goroutine, and gives a channel that is closed at its end.
func (t *tasks) start(work func(lifetime context.Context)) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running++; t.running == 1 {
		t.idle = make(chan struct{})
	}
	done := make(chan struct{})
	go func() {
		work(t.lifetime)
		close(done)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.running--; t.running == 0 {
			close(t.idle)
		}
	}()
	return done
}

// nextDrain gives a channel that is closed when the next drain begins.
func (t *tasks) nextDrain() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.draining
}

// drain reports whether all tasks end in time. If not, it cancels them.
func (t *tasks) drain(patience time.Duration) bool {
	t.mu.Lock()
	idle := t.idle
	close(t.draining)
	t.draining = make(chan struct{})
	t.mu.Unlock()
	if endsWithin(patience, idle) {
		return true
	}
	t.giveUp()
	// Each says what it leaves unsettled.
	endsWithin(time.Second, idle)
	return false
}

// finish runs work to its end. Its outcome goes to the caller, or to unclaimed if ctx ends first.
func finish[T any](ctx context.Context, t *tasks, work func(context.Context) (T, error), unclaimed func(T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	claimed := make(chan outcome)
	t.start(func(lifetime context.Context) {
		value, err := work(lifetime)
		select {
		case claimed <- outcome{value, err}:
		case <-ctx.Done():
			unclaimed(value, err)
		}
	})
	select {
	case it := <-claimed:
		return it.value, it.err
	case <-ctx.Done():
		var none T
		return none, interrupted(ctx, true)
	}
}

func endsWithin(patience time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

func sleep(ctx context.Context, span time.Duration) error {
	if span > 0 {
		endsWithin(span, ctx.Done())
	}
	return ctx.Err()
}
