package main

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"quorate.example/quorate"
)

// request is the body of a check.
type request struct {
	Operation, Method, Path string
	Keys                    quorate.Keys
	Cost, Size              *int64
	Amounts                 quorate.Amounts
	Labels                  map[string]string
	Limits                  map[string]struct {
		Limit    *int64
		WindowMs int64 `json:"window_ms"`
	}
	TTLMs          int64  `json:"ttl_ms"`
	WaitMs         *int64 `json:"wait_ms"`
	DryRun         bool   `json:"dry_run"`
	At             time.Time
	IdempotencyKey string `json:"idempotency_key"`
	Fingerprint    string
}

func (r request) own() quorate.Request {
	own := quorate.Request{
		Operation: r.Operation, Method: r.Method, Path: r.Path, Keys: r.Keys, Cost: r.Cost, Size: r.Size,
		Amounts: r.Amounts, Labels: r.Labels, Limits: map[string]quorate.StatedLimit{}, At: r.At,
		TTL: milliseconds(r.TTLMs), DryRun: r.DryRun, IdempotencyKey: r.IdempotencyKey, Fingerprint: r.Fingerprint,
	}
	for name, it := range r.Limits {
		own.Limits[name] = quorate.StatedLimit{Limit: it.Limit, Window: milliseconds(it.WindowMs)}
	}
	if r.WaitMs != nil {
		own.Wait = quorate.NoWait
		if *r.WaitMs > 0 {
			own.Wait = milliseconds(*r.WaitMs)
		}
	}
	return own
}

// The first that fits is the error's type.
var types = []struct {
	kind error
	name string
}{
	{quorate.ErrRateLimited, "rate_limited"},
	{quorate.ErrQuotaSpent, "quota_spent"},
	{quorate.ErrCapReached, "cap_reached"},
	{quorate.ErrTooLarge, "too_large"},
	{quorate.ErrNoSlot, "no_slot"},
	{quorate.ErrLockedOut, "locked_out"},
	{quorate.ErrBanned, "banned"},
	{quorate.ErrRefused, "refused"},
	{quorate.ErrReplayed, "replayed"},
	{quorate.ErrConflict, "conflict"},
	{quorate.ErrUnauthorized, "unauthorized"},
	{quorate.ErrDoesNotFit, "does_not_fit"},
	{quorate.ErrStateFull, "state_full"},
	{quorate.ErrEnded, "ended"},
	{quorate.ErrInvalid, "invalid"},
	{quorate.ErrUnavailable, "unavailable"},
	{context.Canceled, "cancelled"},
	{errRaised, "raised"},
}

func describe(ok any, err error) object {
	if err == nil {
		return object{"ok": ok}
	}
	said := object{}
	var (
		refusal *quorate.Refusal
		replay  *quorate.Replay
		failed  *quorate.Error
	)
	switch {
	case errors.As(err, &refusal):
		said = object{
			"refused_by": refusal.RefusedBy, "status": refusal.Status, "retry_after_ms": nil,
			"headers": headers(refusal.Header), "error": refusal.Body, "may_have_spent": refusal.MayHaveSpent,
		}
		if refusal.RetryAfter != nil {
			said["retry_after_ms"] = refusal.RetryAfter.Milliseconds()
		}
	case errors.As(err, &replay):
		said = object{"result": replay.Result, "is_open": replay.IsOpen}
	case errors.As(err, &failed):
		said = object{"code": failed.Code, "may_have_spent": failed.MayHaveSpent}
	}
	said["message"] = err.Error()
	for _, it := range types {
		if errors.Is(err, it.kind) {
			said["type"] = it.name
			break
		}
	}
	return object{"error": said}
}

func admission(it quorate.Admission) object {
	return object{"operation": it.Operation, "cost": it.Cost, "limits": it.Limits, "headers": headers(it.Header)}
}

func headers(header http.Header) map[string]string {
	named := map[string]string{}
	for name := range header {
		named[strings.ToLower(name)] = header.Get(name)
	}
	return named
}

// table is never written as null.
func table(amounts quorate.Amounts) quorate.Amounts {
	if amounts == nil {
		return quorate.Amounts{}
	}
	return amounts
}
