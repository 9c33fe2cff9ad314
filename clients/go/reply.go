package quorate

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// reply is what a node answered, before it is read as one thing or another.
type reply struct {
	url    string
	status int
	header http.Header
	body   []byte
}

// miss is an attempt that failed in a way that another node, or a later try, may not.
type miss struct {
	message        string
	mayHaveApplied bool
}

func (m *miss) Error() string { return m.message }

// answer is the body of a success.
type answer interface {
	// isWhole tells a node's answer from other JSON.
	isWhole() bool
}

// failureBody is a limit's refusal, or one of the API's errors.
type failureBody struct {
	RequestID    string          `json:"request_id"`
	Outcome      string          `json:"outcome"`
	RefusedBy    string          `json:"refused_by"`
	Kind         string          `json:"kind"`
	RetryAfterMs *int64          `json:"retry_after_ms"`
	Limits       []Limit         `json:"limits"`
	Error        json.RawMessage `json:"error"`
}

// cause is empty for a refusal, whose error object is the policy's own.
type cause struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var kindByLimit = map[string]error{
	"rate":        ErrRateLimited,
	"quota":       ErrQuotaSpent,
	"size":        ErrTooLarge,
	"concurrency": ErrNoSlot,
	"lockout":     ErrLockedOut,
}

func (r *reply) isClientError() bool { return r.status >= 400 && r.status < 500 }

func (r *reply) parseFailure() (body failureBody, why cause) {
	if r.status == http.StatusOK || json.Unmarshal(r.body, &body) != nil || body.RequestID == "" {
		return failureBody{}, cause{}
	}
	if body.RefusedBy != "" || json.Unmarshal(body.Error, &why) != nil {
		return body, cause{}
	}
	return body, why
}

func (r *reply) code() string {
	_, why := r.parseFailure()
	return why.Code
}

// failure is what a reply means that is not the success that was asked for.
func (r *reply) failure(mayHaveSpent bool) error {
	body, why := r.parseFailure()
	isTimeout := r.status == http.StatusRequestTimeout
	switch {
	case r.isClientError() && (body.RefusedBy != "" || why.Code == "banned"):
		return r.refusal(body, mayHaveSpent)
	case why.Code == "":
		return &miss{fmt.Sprintf("%s answered %d, but not as a Quorate node does", r.url, r.status), true}
	case r.isClientError() && !isTimeout, why.Code == "state_full":
		return coded(why.Code, why.Message)
	}
	return &miss{r.url + ": " + why.Message, !isTimeout && body.Outcome != "not_applied"}
}

func (r *reply) refusal(body failureBody, mayHaveSpent bool) *Refusal {
	kind, isKnown := kindByLimit[body.Kind]
	isForever := func(it Limit) bool { return it.Name == body.RefusedBy && it.ResetAt.IsZero() }
	switch {
	case body.RefusedBy == "":
		kind = ErrBanned
	case !isKnown:
		kind = ErrRefused
	case body.Kind == "quota" && slices.ContainsFunc(body.Limits, isForever):
		kind = ErrCapReached
	}
	refusal := &Refusal{
		RequestID: body.RequestID, RefusedBy: body.RefusedBy, Status: r.status, Body: body.Error,
		Limits: body.Limits, Header: r.passedOn(), MayHaveSpent: mayHaveSpent, kind: kind,
	}
	if body.RetryAfterMs != nil {
		wait := time.Duration(*body.RetryAfterMs) * time.Millisecond
		refusal.RetryAfter = &wait
	}
	return refusal
}

var (
	passedNames = []string{"Ratelimit", "Ratelimit-Policy", "Retry-After", "X-Request-Id"}
	// A limit's headers are known by their last words, since the policy picks their prefixes.
	passedSuffixes = []string{"-Limit", "-Remaining", "-Warning", "-Used", "-Cost", "-Reset", "-Scope", "-Subject"}
)

func (r *reply) passedOn() http.Header {
	passed := http.Header{}
	for name, values := range r.header {
		isSuffix := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
		if slices.Contains(passedNames, name) || slices.ContainsFunc(passedSuffixes, isSuffix) {
			passed[name] = values
		}
	}
	return passed
}
