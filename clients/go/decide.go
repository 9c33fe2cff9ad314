package quorate

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"regexp"
	"time"
)

const (
	// Half of what a key for retries lasts. A call that may go on for longer gets one that lasts a day.
	briefCall = 150 * time.Second
	// The most that an operation's wait can be.
	maxWait = time.Minute
)

var plainID = regexp.MustCompile(`^[\w.:/+=@-]{1,128}$`)

// decision is an admission as a node writes it.
type decision struct {
	Allowed     bool      `json:"allowed"`
	RequestID   string    `json:"request_id"`
	Operation   string    `json:"operation"`
	Cost        int64     `json:"cost"`
	DelayMs     int64     `json:"delay_ms"`
	Limits      []Limit   `json:"limits"`
	DecidedAt   time.Time `json:"decided_at"`
	Reservation *struct {
		ID        string    `json:"id"`
		ExpiresAt time.Time `json:"expires_at"`
	} `json:"reservation"`
	Replayed  bool            `json:"replayed"`
	State     string          `json:"state"`
	Result    json.RawMessage `json:"result"`
	Uncharged Amounts         `json:"uncharged"`
	header    http.Header
}

func (d decision) isWhole() bool { return d.Allowed && d.RequestID != "" }

func (d decision) admission() Admission {
	delay := time.Duration(d.DelayMs) * time.Millisecond
	return Admission{RequestID: d.RequestID, Operation: d.Operation, Cost: d.Cost, Delay: delay, Limits: d.Limits, Header: d.header}
}

// decide makes a check, a reserve or a record. The contexts are those of a [call].
//
// A key must be on the first attempt to be of use, so every call gets one. A request that can have
// none is not sent again once it may have been applied.
func (c *Client) decide(attempts, rounds context.Context, route string, request Request) (decision, error) {
	if request.Timeout < 0 {
		return decision{}, invalid("the timeout is negative")
	}
	if err := checkNames(request.Keys, request.IdempotencyKey, request.Fingerprint); err != nil {
		return decision{}, err
	}
	wait := max(0, request.Wait)
	timeout := cmp.Or(request.Timeout, c.timeout+min(wait, maxWait))
	body, id, hasCallersKey := request.body(), requestID(request.ID), request.IdempotencyKey != ""
	if !hasCallersKey {
		body.IdempotencyKey = randomID()
		if timeout <= briefCall {
			body.IdempotencyKey = "quorate-retry:" + body.IdempotencyKey
		}
	}
	asking := &call{client: c, attempts: attempts, rounds: rounds, endsAt: time.Now().Add(timeout)}
	asking.write = func() message {
		m := message{method: http.MethodPost, path: "/v1/" + route, id: id, isBatchable: true}
		if request.Wait != 0 {
			m.queue = min(wait, asking.spare())
			m.isBatchable, body.WaitMs = m.queue == 0, Int(millis(m.queue))
		} else if route != "record" {
			// The operation's own wait applies, which only the cluster knows.
			m.queue = maxWait
		}
		m.body = encode(body)
		return m
	}
	decided, in, err := run[decision](asking)
	if !hasCallersKey && hasCode(err, "idempotency_unsupported") {
		// The operation has a lockout, so no attempt with the key can have been applied.
		body.IdempotencyKey, asking.isInDoubt, asking.isOnce = "", false, !request.DryRun
		decided, in, err = run[decision](asking)
	}
	if err != nil {
		return decision{}, err
	}
	// Nobody else knows the client's own key, so a repeat of that is the answer that an attempt lost.
	decided.Replayed = decided.Replayed && hasCallersKey
	if decided.Replayed && route != "record" {
		return decision{}, &Replay{IsOpen: decided.State == "open", Result: decided.Result, MayBeOwn: asking.isInDoubt}
	}
	decided.header = in.passedOn()
	return decided, nil
}

// requestID is the caller's own if it is short and plain enough to be safe anywhere, as a node picks it.
func requestID(given string) string {
	if plainID.MatchString(given) {
		return given
	}
	return "req_" + randomID()
}

func randomID() string {
	var id [16]byte
	if _, err := rand.Read(id[:]); err != nil {
		panic(err)
	}
	return hex.EncodeToString(id[:])
}
