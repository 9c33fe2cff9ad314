package quorate

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// A pause leaves this much of the timeout: an attempt that is cut short only adds doubt.
	roomToAsk    = 500 * time.Millisecond
	firstPause   = time.Second
	longestPause = 30 * time.Second
	jitter       = 0.2
)

// call is one request, from its first attempt to its last.
//
// It moves on to the next node only when that cannot apply it twice: it never left, the node said
// that it was not applied, or a repeat does no harm.
type call struct {
	client *Client
	// Ends the attempt that is under way.
	attempts context.Context
	// Keeps it from beginning another round of the nodes.
	rounds context.Context
	endsAt time.Time
	// Gives the next attempt's request.
	write func() message
	// It must not be sent again once it may have been applied.
	isOnce bool
	// An attempt that failed may have been applied all the same.
	isInDoubt bool
}

// send makes a call that is safe to repeat, and whose attempts are all alike.
func send[T answer](ctx context.Context, c *Client, timeout time.Duration, m message) (T, error) {
	write := func() message { return m }
	said, _, err := run[T](&call{client: c, attempts: ctx, rounds: ctx, endsAt: time.Now().Add(timeout), write: write})
	return said, err
}

// run gives the first success, and the reply that it came in.
func run[T answer](c *call) (said T, in *reply, err error) {
	accept := func(it *reply) bool {
		var fresh T
		if it.status != http.StatusOK || json.Unmarshal(it.body, &fresh) != nil || !fresh.isWhole() {
			return false
		}
		said, in = fresh, it
		return true
	}
	for pause := firstPause; c.rounds.Err() == nil; {
		draining := c.client.tasks.nextDrain()
		misses, err := c.round(accept)
		if in != nil || err != nil {
			return said, in, err
		}
		jittered := time.Duration(float64(pause) * (1 + jitter*(2*rand.Float64()-1)))
		if c.rounds.Err() == nil && jittered > c.spare() {
			return said, nil, unavailable(strings.Join(misses, "; "), c.isInDoubt)
		}
		select {
		case <-time.After(jittered):
			pause = min(2*pause, longestPause)
		case <-draining:
			// The pause may be longer than Close waits.
			pause = firstPause
		case <-c.rounds.Done():
		}
	}
	return said, nil, interrupted(c.rounds, c.isInDoubt)
}

// round asks each node at most once, until one gives an answer that all would give.
func (c *call) round(accept func(*reply) bool) (misses []string, err error) {
	preferred, count := &c.client.preferred, int64(len(c.client.nodes))
	first := preferred.Load()
	for step := range count {
		index := (first + step) % count
		asked, askedAt := c.client.nodes[index], time.Now()
		answered, err := asked.ask(c.attempts, c.write(), time.Until(c.endsAt))
		if err == nil && !accept(answered) {
			err = answered.failure(c.isInDoubt)
		}
		var missed *miss
		if !errors.As(err, &missed) {
			preferred.Store(index)
			return nil, err
		}
		c.isInDoubt = c.isInDoubt || missed.mayHaveApplied
		// This call may end here, and the next should not meet the same node first. A context's end
		// counts against a silent node, or callers with little patience would never leave one that hangs.
		if c.attempts.Err() == nil || !asked.hasAnsweredSince(askedAt) {
			preferred.CompareAndSwap(index, (index+1)%count)
		}
		if c.attempts.Err() != nil {
			return nil, interrupted(c.attempts, c.isInDoubt)
		}
		if missed.mayHaveApplied && c.isOnce {
			return nil, unavailable(missed.message+"; the request may have taken effect, so it was not sent again", true)
		}
		misses = append(misses, missed.message)
		if time.Until(c.endsAt) <= 0 {
			break
		}
	}
	return misses, nil
}

// spare is the longest that the call can wait, and still ask in time.
func (c *call) spare() time.Duration {
	left := time.Until(c.endsAt)
	if deadline, has := c.rounds.Deadline(); has {
		left = min(left, time.Until(deadline))
	}
	return max(0, left-roomToAsk)
}

// checkNames refuses what is not UTF-8. JSON would replace those bytes, and so make two names one.
func checkNames(keys Keys, others ...string) error {
	for name, value := range keys {
		others = append(others, name, value)
	}
	for _, it := range others {
		if !utf8.ValidString(it) {
			return invalid("a key, an id or a fingerprint is not UTF-8")
		}
	}
	return nil
}

// encode takes only the client's own bodies, which hold nothing that JSON cannot.
func encode(body any) []byte {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	// Escapes would count towards the limits on size.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		panic(err)
	}
	return []byte(text.String())
}
