package quorate

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const defaultPageSize = 100

// Usage is one counter.
type Usage struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	Keys Keys   `json:"keys"`
	// Limit includes top-ups and grants. It is nil, like Remaining, if it is unlimited.
	Limit     *int64 `json:"limit"`
	Remaining *int64 `json:"remaining"`
	// Used is Confirmed plus Reserved.
	Used      int64 `json:"used"`
	Confirmed int64 `json:"confirmed"`
	Reserved  int64 `json:"reserved"`
	// ResetAt is zero if it never resets.
	ResetAt time.Time `json:"reset_at"`
	// Grants are those that can be spent now, in the order of spending.
	Grants []Balance `json:"grants"`
	// History has a quota's closed periods that saw any use, newest first.
	History []Period `json:"history"`
}

// Balance is what is left of a grant.
type Balance struct {
	ID        string `json:"id"`
	Remaining int64  `json:"remaining"`
	// ExpiresAt is zero if it never does.
	ExpiresAt time.Time `json:"expires_at"`
}

// Period is one of a quota's that has closed.
type Period struct {
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`
	Limit     *int64    `json:"limit"`
	Used      int64     `json:"used"`
	Confirmed int64     `json:"confirmed"`
	Reserved  int64     `json:"reserved"`
	// Granted is how much of Confirmed was paid by grants.
	Granted int64 `json:"granted"`
}

// Refund is confirmed units to give back to a counter of the quota Name.
type Refund struct {
	Name  string
	Keys  Keys
	Units int64
	// At is a time in the period to refund; by default, now.
	At time.Time
	// IdempotencyKey covers your own retries for 35 days.
	IdempotencyKey string
}

// GrantTerms are units for a counter of the quota Name, beside its allowance.
type GrantTerms struct {
	// ID is yours to pick, such as the payment's. A repeat adds nothing.
	ID    string `json:"id"`
	Name  string `json:"name"`
	Keys  Keys   `json:"keys"`
	Units int64  `json:"units"`
	// StartsAt is by default now, and ExpiresAt never.
	StartsAt  time.Time `json:"starts_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// Priority orders spending, lowest first. The period's allowance has 0.
	Priority int    `json:"priority"`
	Note     string `json:"note"`
}

// Grant is a grant as it stands. Its Units are the sum of the five figures here.
type Grant struct {
	GrantTerms
	Spent     int64     `json:"spent"`
	Reserved  int64     `json:"reserved"`
	Remaining int64     `json:"remaining"`
	Expired   int64     `json:"expired"`
	Voided    int64     `json:"voided"`
	VoidedAt  time.Time `json:"voided_at"`
	// Replayed says that the call had been made before, perhaps by the client's own retry.
	Replayed bool `json:"replayed"`
}

// GrantQuery picks grants: only the quota Name's, and only those that have these Keys.
type GrantQuery struct {
	Name     string
	Keys     Keys
	PageSize int
}

// ChargeQuery picks charges from the journal. Each field is optional.
type ChargeQuery struct {
	// After is a page's NextCursor, or a charge's ID.
	After   string
	Account string
	// Name is a quota that must have a part in the charge.
	Name     string
	From, To time.Time
	PageSize int
}

// Charge is one change of what quotas have confirmed.
type Charge struct {
	ID string `json:"id"`
	// Type is check, confirm, expiry, record, refund, reset or import.
	Type string `json:"type"`
	// At is a time in the period that was charged.
	At          time.Time         `json:"at"`
	DecidedAt   time.Time         `json:"decided_at"`
	Operation   string            `json:"operation"`
	RequestID   string            `json:"request_id"`
	Reservation string            `json:"reservation"`
	Keys        Keys              `json:"keys"`
	Labels      map[string]string `json:"labels"`
	// Quotas has the units by quota. Those of a refund or a reset are negative.
	Quotas    Amounts `json:"quotas"`
	Amounts   Amounts `json:"amounts"`
	Uncharged Amounts `json:"uncharged"`
}

// ChargePage is a part of the journal, in the order of the log.
type ChargePage struct {
	Charges []Charge `json:"charges"`
	// NextCursor is the After of the next page. At the journal's end it gives what is charged later.
	NextCursor string `json:"next_cursor"`
	HasMore    bool   `json:"has_more"`
}

type grantPage struct {
	Grants     []Grant `json:"grants"`
	NextCursor string  `json:"next_cursor"`
}

// termsBody is the body of a refund or a grant.
type termsBody struct {
	ID             string `json:"id,omitempty"`
	Name           string `json:"name"`
	Keys           Keys   `json:"keys,omitempty"`
	Units          int64  `json:"units"`
	At             string `json:"at,omitempty"`
	StartsAt       string `json:"starts_at,omitempty"`
	ExpiresAt      string `json:"expires_at,omitempty"`
	Priority       int    `json:"priority,omitempty"`
	Note           string `json:"note,omitempty"`
	IdempotencyKey string `json:"idempotency_key,omitempty"`
}

func (u Usage) isWhole() bool      { return u.Kind != "" }
func (g Grant) isWhole() bool      { return g.ID != "" }
func (p grantPage) isWhole() bool  { return p.Grants != nil }
func (p ChargePage) isWhole() bool { return p.Charges != nil }

// Usage reads the counter that keys pick of the limit name.
func (c *Client) Usage(ctx context.Context, name string, keys Keys) (Usage, error) {
	escaped, err := segment(name)
	if err != nil {
		return Usage{}, err
	}
	path := "/v1/usage/" + escaped + "?" + withKeys(url.Values{}, keys)
	return send[Usage](ctx, c, c.timeout, message{method: http.MethodGet, path: path})
}

// Refund gives back confirmed units of a quota, and gives its counter afterwards.
func (c *Client) Refund(ctx context.Context, refund Refund) (Usage, error) {
	if err := checkNames(refund.Keys, refund.IdempotencyKey); err != nil {
		return Usage{}, err
	}
	body := encode(termsBody{
		Name: refund.Name, Keys: refund.Keys, Units: refund.Units, At: timestamp(refund.At),
		IdempotencyKey: cmp.Or(refund.IdempotencyKey, randomID()),
	})
	return send[Usage](ctx, c, c.timeout, message{method: http.MethodPost, path: "/v1/refund", body: body})
}

// Grant adds a grant.
func (c *Client) Grant(ctx context.Context, terms GrantTerms) (Grant, error) {
	if err := checkNames(terms.Keys, terms.ID); err != nil {
		return Grant{}, err
	}
	body := encode(termsBody{
		ID: terms.ID, Name: terms.Name, Keys: terms.Keys, Units: terms.Units, Priority: terms.Priority,
		StartsAt: timestamp(terms.StartsAt), ExpiresAt: timestamp(terms.ExpiresAt), Note: terms.Note,
	})
	return send[Grant](ctx, c, c.timeout, message{method: http.MethodPost, path: "/v1/grants", body: body})
}

// VoidGrant voids what is left of a grant.
func (c *Client) VoidGrant(ctx context.Context, id string) (Grant, error) {
	escaped, err := segment(id)
	if err != nil {
		return Grant{}, err
	}
	return send[Grant](ctx, c, c.timeout, message{method: http.MethodDelete, path: "/v1/grants/" + escaped})
}

// Grants lists grants, oldest first, and fetches each page as it is needed. An error ends the list.
func (c *Client) Grants(ctx context.Context, query GrantQuery) iter.Seq2[Grant, error] {
	size := strconv.Itoa(cmp.Or(query.PageSize, defaultPageSize))
	return func(yield func(Grant, error) bool) {
		for cursor := ""; ; {
			// These come first, and even when empty, so that no key is taken for one of them.
			own := url.Values{"name": {query.Name}, "cursor": {cursor}, "limit": {size}}
			m := message{method: http.MethodGet, path: "/v1/grants?" + withKeys(own, query.Keys)}
			page, err := send[grantPage](ctx, c, c.timeout, m)
			if err != nil {
				yield(Grant{}, err)
				return
			}
			for _, grant := range page.Grants {
				if !yield(grant, nil) {
					return
				}
			}
			if cursor = page.NextCursor; cursor == "" {
				return
			}
		}
	}
}

// Charges reads the journal to its present end, page by page. An error ends the list. To get each
// charge exactly once, store a page's NextCursor together with its charges, and go on after it.
func (c *Client) Charges(ctx context.Context, query ChargeQuery) iter.Seq2[ChargePage, error] {
	return func(yield func(ChargePage, error) bool) {
		for after := query.After; ; {
			values := url.Values{"limit": {strconv.Itoa(cmp.Or(query.PageSize, defaultPageSize))}}
			for name, value := range map[string]string{
				"after": after, "account": query.Account, "name": query.Name,
				"from": timestamp(query.From), "to": timestamp(query.To),
			} {
				if value != "" {
					values.Set(name, value)
				}
			}
			// A search may be long, so a probe tells it from a node that hangs.
			m := message{method: http.MethodGet, path: "/v1/charges?" + values.Encode(), queue: maxWait}
			page, err := send[ChargePage](ctx, c, c.timeout, m)
			if !yield(page, err) || !page.HasMore {
				return
			}
			after = page.NextCursor
		}
	}
}

func withKeys(query url.Values, keys Keys) string {
	for name, value := range keys {
		query.Add(name, value)
	}
	return query.Encode()
}
