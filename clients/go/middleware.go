package quorate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
)

// Bad input that an application's own callers can cause. Any other is a fault in its setup.
var callersFaults = []string{"invalid_request", "missing_key", "missing_size", "idempotency_unsupported", "body_too_large"}

type reservationKey struct{}

// FromContext gives a handler the reservation that [Client.Middleware] made for its request, or nil.
func FromContext(ctx context.Context) *Reservation {
	hold, _ := ctx.Value(reservationKey{}).(*Reservation)
	return hold
}

// Middleware reserves what describe gives for each request, and answers in the handler's place if
// that fails. With no Operation, the policy's routes pick one by the request's method and path.
// A key whose value is empty counts as absent.
//
// It settles when the handler returns or panics: a 2xx or a 3xx is confirmed, also if it was cut
// short, and any other response is released. A handler finds the reservation with [FromContext], to
// set what is charged, extend it, or settle it by itself.
func (c *Client) Middleware(describe func(*http.Request) Request) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var hold *Reservation
			request, err := withHTTP(describe(r), r)
			if err == nil {
				hold, err = c.begin(r.Context(), request)
			}
			if err != nil {
				c.refuse(w, request.ID, err)
				return
			}
			addHeaders(w, hold.Header)
			c.serve(next, w, r, hold)
		})
	}
}

// serve runs the handler, and settles by how that ends.
func (c *Client) serve(next http.Handler, w http.ResponseWriter, r *http.Request, hold *Reservation) {
	ctx := &watchedContext{Context: context.WithValue(r.Context(), reservationKey{}, hold)}
	watched, hasReturned := &watchedWriter{ResponseWriter: w, ctx: ctx}, false
	r = r.WithContext(ctx)
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = watchedBody{r.Body, ctx}
	}
	defer func() {
		if hasReturned && !ctx.mayHaveGivenUp() {
			watched.note(http.StatusOK)
		}
		c.settle(hold, watched.status, hasReturned)
	}()
	next.ServeHTTP(watched, r)
	hasReturned = true
}

func withHTTP(request Request, r *http.Request) (_ Request, err error) {
	request.ID = requestID(cmp.Or(request.ID, r.Header.Get("X-Request-Id")))
	// An absent header or user reads as "", and all such callers would share a counter that nobody pays for.
	request.Keys = maps.Clone(request.Keys)
	maps.DeleteFunc(request.Keys, func(_, value string) bool { return value == "" })
	if request.Size == nil && (r.ContentLength > 0 || r.Header.Get("Content-Length") == "0") {
		request.Size = Int(r.ContentLength)
	}
	if request.Operation == "" && request.Path == "" {
		request.Method = r.Method
		request.Path, err = routePath(r)
	}
	return request, err
}

// settle takes a status of 0 for a response that was never begun.
func (c *Client) settle(hold *Reservation, status int, hasReturned bool) {
	defer hold.Close()
	// A confirm clears a lockout's strikes, and a failed login often redirects too.
	hasLockout := slices.ContainsFunc(hold.Limits, func(it Limit) bool { return it.Kind == "lockout" && !it.Shadow })
	isDone := status < 300 || status < 400 && !hasLockout
	if status == 0 {
		isDone = hasReturned && !hasLockout && hold.hasActual()
	}
	if status >= 500 {
		hold.SetStrike(false)
	}
	if !isDone || !hold.isOpen() {
		return
	}
	// The end of the response waits for this, and the confirm goes on without it.
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	if _, err := hold.Confirm(ctx); !errors.Is(err, context.DeadlineExceeded) {
		c.report(err, "a confirm failed", "reservation", hold.ID, "request_id", hold.RequestID)
	}
}

// refuse names no node and no address.
func (c *Client) refuse(w http.ResponseWriter, id string, err error) {
	write := func(status int, body map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		addHeaders(w, http.Header{"X-Request-Id": {id}})
		w.WriteHeader(status)
		_, _ = w.Write(encode(body))
	}
	fail := func(status int, code, message string) {
		write(status, map[string]any{"request_id": id, "error": cause{code, message}})
	}
	var (
		refusal *Refusal
		replay  *Replay
		failed  *Error
	)
	switch {
	case errors.As(err, &refusal):
		addHeaders(w, refusal.Header)
		write(refusal.Status, map[string]any{"error": refusal.Body})
	case errors.As(err, &replay) && replay.IsOpen:
		w.Header().Set("Retry-After", "1")
		fail(http.StatusConflict, "in_progress", "a request with this idempotency key has not ended yet")
	case replay != nil:
		fail(http.StatusConflict, "already_done", "a request with this idempotency key was done")
	case errors.Is(err, ErrConflict):
		fail(http.StatusUnprocessableEntity, "idempotency_conflict", "this idempotency key was used for another request")
	case errors.As(err, &failed) && failed.Code == "no_route":
		fail(http.StatusForbidden, failed.Code, failed.Message)
	case failed != nil && slices.Contains(callersFaults, failed.Code):
		fail(http.StatusBadRequest, failed.Code, failed.Message)
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrStateFull), errors.Is(err, context.Canceled):
		if !errors.Is(err, context.Canceled) {
			c.report(err, "a request's limits cannot be checked", "request_id", id)
		}
		w.Header().Set("Retry-After", "1")
		fail(http.StatusServiceUnavailable, "unavailable", "the request's limits cannot be checked now, so it was not run")
	default:
		c.report(err, "a request's limits are not set up properly", "request_id", id)
		fail(http.StatusInternalServerError, "misconfigured", "the request's limits are not set up properly, so it was not run")
	}
}

// addHeaders leaves a header that the response already has as it is.
func addHeaders(w http.ResponseWriter, header http.Header) {
	for name, values := range header {
		if _, has := w.Header()[name]; !has {
			w.Header()[name] = slices.Clone(values)
		}
	}
}
