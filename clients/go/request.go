package quorate

import (
	"maps"
	"net/http"
	"time"
)

// Keys are what limits count by, such as {"account": "acme"}.
type Keys map[string]string

// Amounts are whole numbers by the names of the policy's amounts or quotas.
type Amounts map[string]int64

// Int gives a pointer, for the fields in which 0 is a value and nil is the default.
func Int(n int64) *int64 { return &n }

// NoWait, as a request's Wait, keeps it out of any queue, whatever its operation says.
const NoWait time.Duration = -1

// Request is what to check, reserve or record. The cluster judges its values when it is sent.
type Request struct {
	// Operation is one of the policy's. Give it, or Method and Path, which pick one by its routes.
	Operation    string
	Method, Path string
	Keys         Keys
	// Cost is the units to charge, in place of the operation's.
	Cost    *int64
	Amounts Amounts
	// Limits are values for the limits that have from_request.
	Limits map[string]StatedLimit
	// Labels are up to 8 short strings, which the journal keeps with the charge.
	Labels map[string]string
	// Size is in bytes, for a size limit.
	Size *int64
	// TTL is how long a reservation stays open, in place of the operation's.
	TTL time.Duration
	// Wait is how long to queue for room, in place of the operation's. It adds to the client's timeout.
	Wait time.Duration
	// DryRun makes a check answer as if, and spend nothing.
	DryRun bool
	// At is when the work of a record was done; by default, now.
	At time.Time
	// IdempotencyKey covers your own retries, in any process, for 24 hours. The client's need none.
	IdempotencyKey string
	// Fingerprint makes a repeat of the key with another one [ErrConflict].
	Fingerprint string
	// ID names the call in logs and the journal, if it has up to 128 letters, digits and -_.:/+=@.
	ID string
	// Timeout is how long this call may take, in place of the client's.
	Timeout time.Duration
}

// StatedLimit is a limit as one request states it. What is left out is the policy's.
type StatedLimit struct {
	Limit  *int64
	Window time.Duration
}

// Admission is an admitted request, whose work may be done.
type Admission struct {
	RequestID string
	Operation string
	Cost      int64
	// Delay is how long to wait before the work, under on_exceed = "delay".
	Delay  time.Duration
	Limits []Limit
	// Header is what to pass on to your own caller: RateLimit-*, Quota-* and the like.
	Header http.Header
}

// Recorded is the answer to a record.
type Recorded struct {
	Admission
	// Replayed says that your idempotency key was used before, so nothing was added.
	Replayed bool
	// Uncharged has the units that did not fit each quota with overage = "cap".
	Uncharged Amounts
}

// Limit is where one limit stands.
type Limit struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Limit is nil, like Remaining, if it is unlimited.
	Limit     *int64 `json:"limit"`
	Remaining *int64 `json:"remaining"`
	// Used includes reserved units.
	Used int64 `json:"used"`
	// ResetAt is zero if it never resets.
	ResetAt     time.Time `json:"reset_at"`
	Shadow      bool      `json:"shadow"`
	WouldRefuse bool      `json:"would_refuse"`
}

type checkBody struct {
	Operation      string                `json:"operation,omitempty"`
	Method         string                `json:"method,omitempty"`
	Path           string                `json:"path,omitempty"`
	Keys           Keys                  `json:"keys,omitempty"`
	Cost           *int64                `json:"cost,omitempty"`
	Amounts        Amounts               `json:"amounts,omitempty"`
	Limits         map[string]statedBody `json:"limits,omitempty"`
	Labels         map[string]string     `json:"labels,omitempty"`
	Size           *int64                `json:"size,omitempty"`
	TTLMs          int64                 `json:"ttl_ms,omitempty"`
	WaitMs         *int64                `json:"wait_ms,omitempty"`
	DryRun         bool                  `json:"dry_run,omitempty"`
	At             string                `json:"at,omitempty"`
	IdempotencyKey string                `json:"idempotency_key,omitempty"`
	Fingerprint    string                `json:"fingerprint,omitempty"`
}

type statedBody struct {
	Limit    *int64 `json:"limit,omitempty"`
	WindowMs int64  `json:"window_ms,omitempty"`
}

// body leaves out the wait, which each attempt works out anew.
func (r Request) body() checkBody {
	limits := make(map[string]statedBody, len(r.Limits))
	for name, it := range r.Limits {
		limits[name] = statedBody{Limit: it.Limit, WindowMs: millis(it.Window)}
	}
	return checkBody{
		Operation: r.Operation, Method: r.Method, Path: r.Path, Keys: r.Keys,
		Cost: r.Cost, Amounts: r.Amounts, Limits: limits, Labels: r.Labels, Size: r.Size,
		TTLMs: millis(r.TTL), DryRun: r.DryRun, At: timestamp(r.At),
		IdempotencyKey: r.IdempotencyKey, Fingerprint: r.Fingerprint,
	}
}

// clone is for a task, which may read the request after its caller has returned and changed it.
func (r Request) clone() Request {
	r.Keys, r.Amounts, r.Labels = maps.Clone(r.Keys), maps.Clone(r.Amounts), maps.Clone(r.Labels)
	r.Cost, r.Size, r.Limits = cloneInt(r.Cost), cloneInt(r.Size), maps.Clone(r.Limits)
	for name, it := range r.Limits {
		r.Limits[name] = StatedLimit{Limit: cloneInt(it.Limit), Window: it.Window}
	}
	return r
}

func cloneInt(n *int64) *int64 {
	if n == nil {
		return nil
	}
	return Int(*n)
}

// millis rounds up, so that a time that is not zero stays so.
func millis(span time.Duration) int64 {
	if span%time.Millisecond > 0 {
		return span.Milliseconds() + 1
	}
	return span.Milliseconds()
}

// timestamp is empty for the zero time.
func timestamp(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.UTC().Format(time.RFC3339Nano)
}
