// Package quorate is a client for Quorate, a cluster that keeps rate limits and quotas.
//
// A call goes to the node that answered last, and on to the others if that fails. When all have
// failed, it backs off within its timeout. Every call carries an idempotency key, so a retry never
// charges a quota twice. Calls that are made at the same time share one request.
//
// A nil error from [Client.Check] or [Client.Reserve] means that the work may be done. Whatever a
// limit refuses is a [*Refusal]. [Client.Do] and [Client.Middleware] settle a reservation by how
// the work ended.
package quorate

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	// Room for a node that hangs, a change of leader and two pauses.
	defaultTimeout = 10 * time.Second
	connectTimeout = 2 * time.Second
)

// Config is the settings of a [Client]. Only Nodes is required.
type Config struct {
	// Nodes are URLs, or HOST:PORT, which means http, or https if TLS is set. One string may have
	// several, with commas between them.
	Nodes []string
	// Token is sent as a bearer token, less the space around it.
	Token string
	// Timeout is how long a call may take, retries included: 10 s by default. A context's deadline
	// can only shorten it. Keep it above the wait of the policy's operations.
	Timeout time.Duration
	// TLS has the authority to trust in place of the machine's, and any client certificate.
	TLS *tls.Config
	// Proxy sees the token unless the nodes have TLS. HTTP_PROXY and its kin are ignored.
	Proxy *url.URL
	// Logger takes failures that no caller waits for. By default it is [slog.Default].
	Logger *slog.Logger
}

// Client is a client of one cluster. It is safe for concurrent use: make one and share it.
type Client struct {
	nodes []*node
	// The node to ask first, so that a dead one costs a run of calls one timeout.
	preferred atomic.Int64
	transport *http.Transport
	timeout   time.Duration
	logger    *slog.Logger
	tasks     *tasks
}

// New makes a client, and connects to nothing yet. A bad setting is [ErrInvalid].
func New(config Config) (*Client, error) {
	token := trimmed(config.Token)
	switch {
	case len(config.Nodes) == 0:
		return nil, invalid("no node was given")
	case config.Timeout < 0:
		return nil, invalid("the timeout is negative")
	case strings.ContainsFunc(token, unicode.IsControl):
		return nil, invalid("the token holds a control character")
	}
	dialer := &net.Dialer{
		Timeout: connectTimeout,
		// A connection can go dead while its node answers on others.
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 2},
	}
	// Over HTTP/1.1 an attempt that meets silence takes its connection with it. HTTP/2 would send
	// every later one, and every probe, down the same dead connection.
	secure := config.TLS.Clone()
	if secure != nil {
		secure.NextProtos = nil
	}
	client := &Client{
		transport: &http.Transport{
			Proxy:               http.ProxyURL(config.Proxy),
			DialContext:         dialer.DialContext,
			TLSClientConfig:     secure,
			TLSHandshakeTimeout: connectTimeout,
			MaxIdleConnsPerHost: 256,
			// Less than a node's, so that no request meets a connection that it is closing.
			IdleConnTimeout: 90 * time.Second,
		},
		timeout: cmp.Or(config.Timeout, defaultTimeout),
		logger:  config.Logger,
		tasks:   newTasks(),
	}
	for _, address := range strings.Split(strings.Join(config.Nodes, ","), ",") {
		base, err := parseURL(trimmed(address), config.TLS != nil)
		if err != nil {
			return nil, err
		}
		client.nodes = append(client.nodes, &node{url: base, token: token, transport: client.transport})
	}
	return client, nil
}

// trimmed is a setting less what a file has around it.
func trimmed(setting string) string {
	return strings.TrimSpace(strings.TrimPrefix(setting, "\ufeff"))
}

// Check decides a request, and charges it at once. If ctx ends first, it may or may not be charged.
func (c *Client) Check(ctx context.Context, request Request) (Admission, error) {
	decided, err := c.decide(ctx, ctx, "check", request)
	if err != nil {
		return Admission{}, err
	}
	return decided.admission(), nil
}

// Reserve decides a request, and holds its charge until it is settled. Defer [Reservation.Close].
//
// If ctx ends first, a hold whose answer comes within 3 s is released. Any other is left to expire.
func (c *Client) Reserve(ctx context.Context, request Request) (*Reservation, error) {
	if request.DryRun {
		return nil, invalid("only a check can be a dry run")
	}
	if ctx.Err() != nil {
		return nil, interrupted(ctx, false)
	}
	request = request.clone()
	reserve := func(lifetime context.Context) (*Reservation, error) {
		hearing, stop := context.WithCancel(lifetime)
		defer stop()
		defer context.AfterFunc(ctx, func() {
			_ = sleep(hearing, silence)
			stop()
		})()
		decided, err := c.decide(hearing, ctx, "reserve", request)
		if err != nil {
			return nil, err
		}
		return newReservation(c, decided)
	}
	return finish(ctx, c.tasks, reserve, func(hold *Reservation, err error) {
		if err == nil {
			hold.withdraw()
		}
	})
}

// Do reserves, waits out any delay, and runs work, during which the reservation does not expire.
// If work returns nil it confirms, even if ctx has ended. After an error or a panic it releases.
// The work may set what is charged, extend the reservation, or settle it by itself.
func (c *Client) Do(ctx context.Context, request Request, work func(*Reservation) error) error {
	hold, err := c.begin(ctx, request)
	if err != nil {
		return err
	}
	defer hold.Close()
	if err := work(hold); err != nil || !hold.isOpen() {
		return err
	}
	_, err = hold.Confirm(context.WithoutCancel(ctx))
	return err
}

// begin gives a reservation whose work may start now, and which is renewed until it is settled.
func (c *Client) begin(ctx context.Context, request Request) (*Reservation, error) {
	hold, err := c.Reserve(ctx, request)
	if err != nil {
		return nil, err
	}
	if sleep(ctx, hold.Delay) != nil {
		hold.withdraw()
		return nil, interrupted(ctx, false)
	}
	hold.keepOpen()
	return hold, nil
}

// Record charges work that is done, so no limit refuses it, and it goes on if ctx ends. To send it
// again after [ErrUnavailable], give it an IdempotencyKey from the start.
func (c *Client) Record(ctx context.Context, request Request) (Recorded, error) {
	request = request.clone()
	record := func(lifetime context.Context) (Recorded, error) {
		decided, err := c.decide(lifetime, lifetime, "record", request)
		if err != nil {
			return Recorded{}, err
		}
		return Recorded{Admission: decided.admission(), Replayed: decided.Replayed, Uncharged: decided.Uncharged}, nil
	}
	return finish(ctx, c.tasks, record, func(_ Recorded, err error) {
		c.report(err, "a record is not known to be charged", "operation", request.Operation)
	})
}

// Close waits for the settlements under way, so call it before the program ends. If any is left
// at the client's timeout, it gives up those and all later ones, and returns [ErrUnavailable].
func (c *Client) Close() error {
	defer c.transport.CloseIdleConnections()
	if !c.tasks.drain(c.timeout) {
		return unavailable("the client was closed with settlements under way", true)
	}
	return nil
}

// report logs an error that has no caller to go to.
func (c *Client) report(err error, message string, attributes ...any) {
	if err != nil {
		cmp.Or(c.logger, slog.Default()).Error("quorate: "+message, append(attributes, "error", err)...)
	}
}
