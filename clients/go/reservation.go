package quorate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	// How long after its expiry the cluster still takes a reservation's confirm.
	lateConfirm = time.Hour
	// How long the end of a scope waits, so that a prompt retry finds its key and its slot free.
	closePatience = 2 * time.Second
	// Bounds how often a reservation is renewed.
	leastTTL       = time.Second
	maxResultBytes = 4096
)

type stage int

const (
	open stage = iota
	releasing
	confirming
	// The work was done, and the cluster refused its confirm.
	owed
)

// Reservation is a held charge. Confirm it, and in any case Close it. It is safe for concurrent use.
//
// The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
// task, which outlives a caller who stops waiting.
type Reservation struct {
	// Admission is the decision that made it.
	Admission
	ID     string
	client *Client

	mu       sync.Mutex
	stage    stage
	isClosed bool
	ttl      time.Duration
	actual   confirmBody
	strike   bool
	renewal  *time.Timer
	// The totals that it was extended to. A confirm states them, since an attempt at an earlier
	// extend may reach the cluster late, and set the hold back.
	extended confirmBody
}

// Extension is a change to an open reservation. What is left out stays as it is.
type Extension struct {
	// TTL makes it expire this long from now.
	TTL time.Duration
	// Units is the new total, which must fit. So is each of the Amounts.
	Units   *int64
	Amounts Amounts
}

// Confirmed is what a confirm charged.
type Confirmed struct {
	Units   int64   `json:"units"`
	Amounts Amounts `json:"amounts"`
	// Uncharged has the units that did not fit each quota with overage = "cap".
	Uncharged Amounts `json:"uncharged"`
}

type confirmBody struct {
	Units   *int64          `json:"units,omitempty"`
	Amounts Amounts         `json:"amounts,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
}

// over gives b, with base's totals where it has none. It shares no map with either.
func (b confirmBody) over(base confirmBody) confirmBody {
	b.Units = cloneInt(cmp.Or(b.Units, base.Units))
	amounts := Amounts{}
	maps.Copy(amounts, base.Amounts)
	maps.Copy(amounts, b.Amounts)
	b.Amounts = amounts
	return b
}

type extendBody struct {
	TTLMs   int64   `json:"ttl_ms,omitempty"`
	Units   *int64  `json:"units,omitempty"`
	Amounts Amounts `json:"amounts,omitempty"`
}

type settled struct {
	Confirmed
	State string `json:"state"`
}

func (s settled) isWhole() bool { return s.State != "" }

func newReservation(client *Client, decided decision) (*Reservation, error) {
	held, admission := decided.Reservation, decided.admission()
	if held == nil {
		return nil, unavailable("a reserve was admitted with no reservation", true)
	}
	ttl := max(0, held.ExpiresAt.Sub(decided.DecidedAt)-admission.Delay)
	return &Reservation{Admission: admission, ID: held.ID, client: client, ttl: ttl, strike: true}, nil
}

// SetUnits makes the confirm charge these, in place of those reserved.
func (r *Reservation) SetUnits(units int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.actual.Units = &units
}

// SetAmount makes the confirm charge this much of an amount, in place of what was reserved.
func (r *Reservation) SetAmount(name string, value int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.actual.Amounts == nil {
		r.actual.Amounts = Amounts{}
	}
	r.actual.Amounts[name] = value
}

// SetResult makes the confirm store result, for repeats of your idempotency key. Over 4 KiB of
// JSON is [ErrInvalid], and the reservation can be confirmed without it.
func (r *Reservation) SetResult(result any) error {
	text, err := json.Marshal(result)
	if err != nil {
		return invalid("result: " + err.Error())
	}
	if len(text) > maxResultBytes {
		return invalid("result: longer than 4 KiB")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.actual.Result = text
	return nil
}

// SetStrike says whether a lockout counts a release as a failed guess, as it does by default.
func (r *Reservation) SetStrike(strike bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.strike = strike
}

// Confirm charges it, once however often it is sent. From here on the work counts as done.
//
// If ctx ends, or after [ErrUnavailable], the client goes on confirming, for the TTL and an hour.
// After [ErrDoesNotFit] or [ErrInvalid], confirm again with less, or Close charges what was reserved.
func (r *Reservation) Confirm(ctx context.Context) (Confirmed, error) {
	r.mu.Lock()
	actual, wasReleased := r.actual.over(r.extended), r.stage == releasing
	if !wasReleased {
		r.enter(confirming)
	}
	r.mu.Unlock()
	if wasReleased {
		return Confirmed{}, coded("already_released", "a release of the reservation has begun")
	}
	confirm := func(lifetime context.Context) (Confirmed, error) {
		confirmed, err := r.send(lifetime, r.client.timeout, "confirm", actual)
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case errors.Is(err, ErrUnavailable):
			r.persist(actual)
		case isRejected(err) && r.isClosed:
			r.persist()
		case isRejected(err):
			r.stage = owed
		}
		return confirmed, err
	}
	return finish(ctx, r.client.tasks, confirm, func(_ Confirmed, err error) {
		r.client.report(err, "a confirm failed", "reservation", r.ID)
		r.Close()
	})
}

// Release gives back the units and slots, even if ctx ends. It is no error if it has expired.
// Once a confirm has begun it gives nothing back, and is [ErrEnded].
func (r *Reservation) Release(ctx context.Context) error {
	r.mu.Lock()
	strike, isDone := r.strike, r.stage == confirming || r.stage == owed
	if !isDone {
		r.enter(releasing)
	}
	r.mu.Unlock()
	if isDone {
		r.Close()
		return coded("already_confirmed", "a confirm of the reservation has begun")
	}
	release := func(lifetime context.Context) (struct{}, error) { return struct{}{}, r.release(lifetime, strike) }
	_, err := finish(ctx, r.client.tasks, release, func(_ struct{}, err error) { r.reportRelease(err) })
	return err
}

// Extend moves its expiry, or holds another total. After a [*Refusal] it stays as it was.
func (r *Reservation) Extend(ctx context.Context, to Extension) error {
	body := extendBody{TTLMs: millis(to.TTL), Units: to.Units, Amounts: to.Amounts}
	if _, err := r.send(ctx, r.client.timeout, "extend", body); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.extended = confirmBody{Units: to.Units, Amounts: to.Amounts}.over(r.extended)
	if to.TTL != 0 {
		r.ttl = to.TTL
		r.renewIn(r.ttl / 2)
	}
	return nil
}

// Close ends its scope: it releases, unless a confirm has begun. It waits for 2 s at most, after
// which the client goes on alone, and logs any failure.
func (r *Reservation) Close() {
	var done <-chan struct{}
	r.mu.Lock()
	r.isClosed = true
	switch strike := r.strike; r.stage {
	case open:
		r.enter(releasing)
		done = r.client.tasks.start(func(lifetime context.Context) { r.reportRelease(r.release(lifetime, strike)) })
	case owed:
		r.enter(confirming)
		done = r.persist()
	}
	r.mu.Unlock()
	if done != nil {
		endsWithin(closePatience, done)
	}
}

// withdraw releases one for which no work was begun, and so no guess was made.
func (r *Reservation) withdraw() {
	r.SetStrike(false)
	r.Close()
}

func (r *Reservation) isOpen() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stage == open
}

// hasActual reports whether the work has said what it used.
func (r *Reservation) hasActual() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.actual.Units != nil || r.actual.Amounts != nil
}

// keepOpen renews it each time that half of its TTL has passed, until it is settled.
func (r *Reservation) keepOpen() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.renewal = time.AfterFunc(r.ttl/2, func() {
		r.mu.Lock()
		ttl := max(r.ttl, leastTTL)
		r.mu.Unlock()
		// After any other error it has ended. If it expired, it can still be confirmed.
		if errors.Is(r.Extend(r.client.tasks.lifetime, Extension{TTL: ttl}), ErrUnavailable) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.renewIn(leastTTL / 2)
		}
	})
}

// renewIn needs the lock.
func (r *Reservation) renewIn(span time.Duration) {
	if r.renewal != nil && r.stage == open {
		r.renewal.Reset(span)
	}
}

// enter needs the lock.
func (r *Reservation) enter(next stage) {
	r.stage = next
	if r.renewal != nil {
		r.renewal.Stop()
	}
}

// persist outlasts an outage, and makes the first of these confirms that the cluster takes, or else
// charges what was reserved. It needs the lock.
func (r *Reservation) persist(choices ...confirmBody) <-chan struct{} {
	patience := r.ttl + lateConfirm
	choices = append(choices, r.extended, confirmBody{})
	return r.client.tasks.start(func(lifetime context.Context) {
		var err error
		for _, body := range choices {
			if _, err = r.send(lifetime, patience, "confirm", body); !isRejected(err) {
				break
			}
		}
		r.client.report(err, "a reservation is not known to be charged", "reservation", r.ID)
	})
}

func (r *Reservation) release(ctx context.Context, strike bool) error {
	_, err := r.send(ctx, r.client.timeout, "release", map[string]bool{"strike": strike})
	if hasCode(err, "expired") {
		return nil
	}
	return err
}

func (r *Reservation) reportRelease(err error) {
	r.client.report(err, "a reservation is left to expire", "reservation", r.ID)
}

func (r *Reservation) send(ctx context.Context, timeout time.Duration, verb string, body any) (Confirmed, error) {
	path := "/v1/reservations/" + url.PathEscape(r.ID) + "/" + verb
	m := message{method: http.MethodPost, path: path, body: encode(body), id: requestID(""), isBatchable: true}
	said, err := send[settled](ctx, r.client, timeout, m)
	return said.Confirmed, err
}

func isRejected(err error) bool {
	return errors.Is(err, ErrDoesNotFit) || errors.Is(err, ErrInvalid)
}
