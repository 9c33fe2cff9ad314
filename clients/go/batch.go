package quorate

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	maxBatchCalls = 1000
	// Of 1 MiB, the rest is for the JSON around the calls.
	maxBatchBytes = 1_000_000
)

// batcher makes calls at the same time share a request.
//
// A call to a node that has no other under way is sent at once. Any further one joins a batch, which
// leaves as soon as no goroutine that is ready adds to it. Nothing waits for a timer, or for the
// answer to an earlier call.
type batcher struct {
	underWay atomic.Int64
	mu       sync.Mutex
	open     *batch
}

type batch struct {
	members []*member
	bytes   int
}

type member struct {
	ctx  context.Context
	call []byte
	// Closed once reply and err are set.
	done  chan struct{}
	reply *reply
	err   error
}

// inBatch gives neither a reply nor an error for a call that has not been decided, and is to be sent alone.
func (n *node) inBatch(ctx context.Context, m message) (*reply, error) {
	// Neither an encoded path nor a request's id has anything that JSON escapes.
	head := `{"path":"` + m.path + `","request_id":"` + m.id + `","body":`
	own := &member{ctx: ctx, call: slices.Concat([]byte(head), m.body, []byte("}")), done: make(chan struct{})}
	if opened := n.batcher.join(own); opened != nil {
		go func() { n.sendBatch(n.batcher.gather(opened)) }()
	}
	select {
	case <-own.done:
		return own.reply, own.err
	case <-ctx.Done():
		return nil, n.lost(ctx.Err(), true)
	}
}

// join gives the batch if it had to open one, which the caller must send.
func (b *batcher) join(own *member) (opened *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil || len(b.open.members) == maxBatchCalls || b.open.bytes+len(own.call) > maxBatchBytes {
		opened = &batch{}
		b.open = opened
	}
	b.open.members = append(b.open.members, own)
	b.open.bytes += len(own.call)
	return opened
}

// gather yields until the batch stops growing, and closes it.
func (b *batcher) gather(opened *batch) []*member {
	b.mu.Lock()
	defer b.mu.Unlock()
	for size := 0; size < len(opened.members); {
		size = len(opened.members)
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
	if b.open == opened {
		b.open = nil
	}
	return opened.members
}

func (n *node) sendBatch(members []*member) {
	members = slices.DeleteFunc(members, func(it *member) bool { return it.ctx.Err() != nil })
	var err error
	if len(members) > 1 {
		err = n.exchangeBatch(members)
	}
	for _, it := range members {
		it.err = err
		close(it.done)
	}
}

// exchangeBatch sets the reply of each member that was decided.
func (n *node) exchangeBatch(members []*member) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var gone atomic.Int64
	body := []byte(`{"headers":true,"return_waits":true,"calls":[`)
	for _, it := range members {
		body = append(append(body, it.call...), ',')
		defer context.AfterFunc(it.ctx, func() {
			if gone.Add(1) == int64(len(members)) {
				cancel()
			}
		})()
	}
	body = append(body[:len(body)-1], "]}"...)
	whole, err := n.exchange(ctx, message{method: http.MethodPost, path: "/v1/batch", body: body})
	// It may be turned away whole: by a proxy that knows no batches, or for want of room. Alone, a
	// call is refused only if its own account sends too much.
	if err != nil || whole.isClientError() || whole.code() == "overloaded" {
		return err
	}
	var said struct {
		Answers []struct {
			Status  int               `json:"status"`
			Headers map[string]string `json:"headers"`
			Body    json.RawMessage   `json:"body"`
		} `json:"answers"`
	}
	if json.Unmarshal(whole.body, &said) != nil || len(said.Answers) != len(members) {
		err = whole.failure(false)
		if missed := (*miss)(nil); !errors.As(err, &missed) {
			return &miss{err.Error(), true}
		}
		return err
	}
	for index, it := range said.Answers {
		own := &reply{url: n.url, status: it.Status, header: http.Header{}, body: it.Body}
		for name, value := range it.Headers {
			own.header.Set(name, value)
		}
		if own.code() != "would_wait" {
			members[index].reply = own
		}
	}
	return nil
}
