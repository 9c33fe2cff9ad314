package quorate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A running node answers within 2 s. The rest is room for the network.
	silence = 3 * time.Second
	// A request that has no answer after this long is in a queue, or its node hangs.
	probeAfter   = 2500 * time.Millisecond
	probeTimeout = time.Second
	// More than any answer of a node.
	maxReplyBytes = 128 << 20
)

// message is one attempt's request.
type message struct {
	method string
	// Encoded, with any query.
	path string
	body []byte
	id   string
	// How long the node may rightly keep it waiting.
	queue       time.Duration
	isBatchable bool
}

type node struct {
	url       string
	token     string
	transport *http.Transport
	batcher   batcher

	answeredAt atomic.Pointer[time.Time]
	probing    sync.Mutex
	// When the last probe failed. The lock above guards it.
	silentAt time.Time
}

// ask makes one attempt, of at most left. Its error is a *miss.
func (n *node) ask(ctx context.Context, m message, left time.Duration) (*reply, error) {
	ctx, cancel := context.WithTimeout(ctx, min(left, silence+m.queue))
	defer cancel()
	if m.queue > 0 {
		defer time.AfterFunc(probeAfter, func() {
			for n.isAlive() && sleep(ctx, probeAfter) == nil {
			}
			cancel()
		}).Stop()
	}
	if m.isBatchable {
		isAlone := n.batcher.underWay.Add(1) == 1
		defer n.batcher.underWay.Add(-1)
		if !isAlone {
			if answered, err := n.inBatch(ctx, m); answered != nil || err != nil {
				return answered, err
			}
		}
	}
	return n.exchange(ctx, m)
}

// exchange follows no redirect, and its errors do not quote the URL, which may hold a secret key.
func (n *node) exchange(ctx context.Context, m message) (*reply, error) {
	var hasConnected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { hasConnected.Store(true) }}
	traced := httptrace.WithClientTrace(ctx, trace)
	request, err := http.NewRequestWithContext(traced, m.method, n.url+m.path, bytes.NewReader(m.body))
	if err != nil {
		return nil, &miss{"cannot make a request for " + n.url, false}
	}
	request.Header.Set("Content-Type", "application/json")
	if n.token != "" {
		request.Header.Set("Authorization", "Bearer "+n.token)
	}
	if m.id != "" {
		request.Header.Set("X-Request-Id", m.id)
	}
	response, err := n.transport.RoundTrip(request)
	if err != nil {
		return nil, n.lost(err, hasConnected.Load())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return nil, n.lost(err, true)
	}
	now := time.Now()
	n.answeredAt.Store(&now)
	return &reply{url: n.url, status: response.StatusCode, header: response.Header, body: body}, nil
}

func (n *node) lost(err error, mayHaveLeft bool) *miss {
	why := err.Error()
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		why = "timed out"
	}
	if !mayHaveLeft {
		return &miss{fmt.Sprintf("cannot connect to %s (%s)", n.url, why), false}
	}
	return &miss{fmt.Sprintf("%s did not answer (%s)", n.url, why), true}
}

func (n *node) hasAnsweredSince(then time.Time) bool {
	at := n.answeredAt.Load()
	return at != nil && at.After(then)
}

// isAlive reports whether it has answered anything of late, or does so now. All who wait share one probe.
func (n *node) isAlive() bool {
	askedAt := time.Now()
	n.probing.Lock()
	defer n.probing.Unlock()
	if n.hasAnsweredSince(time.Now().Add(-probeAfter)) {
		return true
	}
	if n.silentAt.After(askedAt) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	answered, err := n.exchange(ctx, message{method: http.MethodGet, path: "/healthz"})
	if err != nil || answered.status != http.StatusOK {
		n.silentAt = time.Now()
		return false
	}
	return true
}

func segment(name string) (string, error) {
	// However these are encoded, a URL's reader takes them for another route.
	if name == "" || name == "." || name == ".." {
		return "", invalid(fmt.Sprintf("%q cannot be a name", name))
	}
	return url.PathEscape(name), nil
}

func parseURL(address string, hasTLS bool) (string, error) {
	whole := address
	switch {
	// These two do not quote the address, since that is where people put a token.
	case strings.Contains(address, "@"):
		return "", invalid("a node's URL takes no user name or password")
	case strings.ContainsAny(address, "?#"):
		return "", invalid("a node's URL must end before the ? or #")
	case strings.Contains(address, "://"):
	case hasTLS:
		whole = "https://" + address
	default:
		whole = "http://" + address
	}
	parsed, err := url.Parse(whole)
	isHTTP := err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
	if !isHTTP || parsed.Hostname() == "" {
		return "", invalid(fmt.Sprintf("%q is not HOST:PORT, or an http:// or https:// URL", address))
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}
