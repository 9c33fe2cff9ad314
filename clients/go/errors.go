package quorate

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// The kinds of [*Refusal], for [errors.Is]. Each is also [ErrRefused].
var (
	ErrRefused     = errors.New("quorate: refused")
	ErrRateLimited = errors.New("quorate: a rate limit is used up")
	ErrQuotaSpent  = errors.New("quorate: a quota has too little left")
	ErrCapReached  = errors.New("quorate: a cap on things owned is reached")
	ErrTooLarge    = errors.New("quorate: the request is over a size limit")
	ErrNoSlot      = errors.New("quorate: a concurrency limit has no free slot")
	ErrLockedOut   = errors.New("quorate: locked out")
	ErrBanned      = errors.New("quorate: banned")
)

// ErrReplayed is the kind of a [*Replay].
var ErrReplayed = errors.New("quorate: a request with this idempotency key was already admitted")

// The kinds of [*Error], for [errors.Is].
var (
	// ErrInvalid is bad input or a bad setting, which changed nothing.
	ErrInvalid = errors.New("quorate: invalid")
	// ErrConflict says that the idempotency key, or the grant's id, was used for another request.
	ErrConflict = errors.New("quorate: conflict")
	// ErrUnauthorized says that the token is missing or wrong, or may not make this call.
	ErrUnauthorized = errors.New("quorate: unauthorized")
	// ErrDoesNotFit is a confirm of too many units for overage = "refuse". The reservation is still open.
	ErrDoesNotFit = errors.New("quorate: does not fit")
	// ErrEnded says that the reservation has already ended in another way.
	ErrEnded = errors.New("quorate: the reservation has ended")
	// ErrStateFull says that the state is at a cap, or the account at its share of one.
	ErrStateFull = errors.New("quorate: the state is full")
	// ErrUnavailable says that no node decided in time, or that it was not safe to ask again.
	ErrUnavailable = errors.New("quorate: unavailable")
)

// Refusal is the answer of a limit or a ban: the work must not be done. It is never retried.
type Refusal struct {
	RequestID string
	// RefusedBy is the limit's name, and empty for a ban.
	RefusedBy string
	// Status is the limit's, such as 429.
	Status int
	// RetryAfter is when the same request will fit, and nil if waiting cannot help.
	RetryAfter *time.Duration
	// Body is the policy's error object.
	Body   json.RawMessage
	Limits []Limit
	// Header is what to pass on to your own caller, Retry-After among it.
	Header http.Header
	// MayHaveSpent says that an earlier attempt had no clear answer, and may have been admitted.
	MayHaveSpent bool
	kind         error
}

func (r *Refusal) Error() string {
	if r.RefusedBy == "" {
		return r.kind.Error()
	}
	return r.kind.Error() + ": " + r.RefusedBy
}

func (r *Refusal) Unwrap() []error { return []error{r.kind, ErrRefused} }

// Replay says that the request repeats an admitted one, so the work must not be done again.
type Replay struct {
	// IsOpen says that the first is not settled yet. A release or an expiry frees the key.
	IsOpen bool
	// Result is what the first one's confirm stored, if anything.
	Result json.RawMessage
	// MayBeOwn says that the first may be an earlier attempt of this call, for which no work was done.
	MayBeOwn bool
}

func (r *Replay) Error() string { return ErrReplayed.Error() }
func (r *Replay) Unwrap() error { return ErrReplayed }

// Error is any other failure. The client has made every retry that is safe and that fits the
// timeout. If the context ended, it wraps that context's error. It holds no token, and no key's value.
type Error struct {
	// Code is the API's, such as "missing_key". It is empty if no node decided.
	Code    string
	Message string
	// MayHaveSpent says that an attempt had no clear answer, and may have taken effect.
	MayHaveSpent bool
	kinds        []error
}

func (e *Error) Error() string   { return "quorate: " + e.Message }
func (e *Error) Unwrap() []error { return e.kinds }

var kindByCode = map[string]error{
	"idempotency_conflict": ErrConflict,
	"unauthorized":         ErrUnauthorized,
	"forbidden":            ErrUnauthorized,
	"does_not_fit":         ErrDoesNotFit,
	"state_full":           ErrStateFull,
	"expired":              ErrEnded,
	"already_confirmed":    ErrEnded,
	"already_released":     ErrEnded,
	"unknown_reservation":  ErrEnded,
}

func coded(code, message string) *Error {
	kind, isKnown := kindByCode[code]
	if !isKnown {
		kind = ErrInvalid
	}
	return &Error{Code: code, Message: message, kinds: []error{kind}}
}

func hasCode(err error, code string) bool {
	var failed *Error
	return errors.As(err, &failed) && failed.Code == code
}

func invalid(message string) *Error { return coded("invalid_request", message) }

func unavailable(why string, mayHaveSpent bool) *Error {
	return &Error{Message: "unavailable: " + why, MayHaveSpent: mayHaveSpent, kinds: []error{ErrUnavailable}}
}

// interrupted is the error of a call whose context has ended.
func interrupted(ctx context.Context, mayHaveSpent bool) *Error {
	kinds := []error{ctx.Err()}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		kinds = append(kinds, ErrUnavailable)
	}
	return &Error{Message: ctx.Err().Error(), MayHaveSpent: mayHaveSpent, kinds: kinds}
}
