package quorate_test

// What is particular to this client. The scenarios in clients/scenarios have the rest.

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"quorate.example/quorate"
)

// relay stands in front of a node, and keeps from it what passes does not.
func relay(t *testing.T, passes func(*http.Request) bool) *httptest.Server {
	node := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: nodes[0]})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !passes(r) {
			panic(http.ErrAbortHandler)
		}
		node.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	return server
}

func TestBadSettingIsRefusedInWordsThatHoldNoSecret(t *testing.T) {
	for _, config := range []quorate.Config{
		{},
		{Nodes: []string{""}},
		{Nodes: []string{"ftp://a"}},
		{Nodes: []string{"a:1,b:2"}},
		{Nodes: []string{"s3cret@a:1"}},
		{Nodes: []string{"a:1?token=s3cret"}},
		{Nodes: nodes, Token: "s3cret\nmore"},
		{Nodes: nodes, Timeout: -1},
	} {
		if _, err := quorate.New(config); !errors.Is(err, quorate.ErrInvalid) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%v gave %v", config.Nodes, err)
		}
	}
	equal(t, strings.Contains(fmt.Sprintf("%+v", setUp(t, quorate.Config{}).client), token), false)
}

func TestSettingsMayBeAsAFileHasThem(t *testing.T) {
	f := setUp(t, quorate.Config{Nodes: []string{" http://" + nodes[0] + "/\r\n"}, Token: "\ufeff" + token + "\r\n"})
	equal(t, must(f.client.Check(ctx, f.request("spend"))).Cost, 3)
}

func TestBareAddressMeansTLSOnceThereIsAnAuthority(t *testing.T) {
	server := relay(t, func(*http.Request) bool { return true })
	server.EnableHTTP2 = true
	server.StartTLS()
	address, roots := []string{server.Listener.Addr().String()}, x509.NewCertPool()
	roots.AddCert(server.Certificate())
	f := setUp(t, quorate.Config{Nodes: address, TLS: &tls.Config{RootCAs: roots}})
	equal(t, must(f.client.Check(ctx, f.request("spend"))).Cost, 3)

	f = setUp(t, quorate.Config{Nodes: address, TLS: &tls.Config{RootCAs: x509.NewCertPool()}, Timeout: time.Second})
	_, err := f.client.Check(ctx, f.request("spend"))
	var failed *quorate.Error
	equal(t, errors.As(err, &failed) && errors.Is(err, quorate.ErrUnavailable) && !failed.MayHaveSpent, true)
}

func TestProxyThatIsGivenIsUsed(t *testing.T) {
	var seen atomic.Int64
	proxy := relay(t, func(*http.Request) bool { return seen.Add(1) > 0 })
	proxy.Start()
	f := setUp(t, quorate.Config{Proxy: must(url.Parse(proxy.URL))})
	must(f.client.Check(ctx, f.request("spend")))
	equal(t, seen.Load(), 1)
}

func TestShortDeadlinesLeaveANodeThatHangs(t *testing.T) {
	hanging := must(net.Listen("tcp", "127.0.0.1:0"))
	defer hanging.Close()
	f := setUp(t, quorate.Config{Nodes: []string{hanging.Addr().String(), nodes[0]}})
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := f.client.Check(brief, f.request("spend"))
	equal(t, errors.Is(err, context.DeadlineExceeded) && errors.Is(err, quorate.ErrUnavailable), true)
	// This one gives a node all its time, so it has no second to ask.
	request := f.request("spend")
	request.Timeout = 2 * time.Second
	must(f.client.Check(ctx, request))
}

func TestPanicInTheWorkReleases(t *testing.T) {
	f := setUp(t, quorate.Config{})
	defer func() {
		equal(t, recover(), any("the disk is full"))
		f.counts("units", 0, 0)
	}()
	_ = f.client.Do(ctx, f.request("spend"), func(*quorate.Reservation) error { panic("the disk is full") })
}

func TestWorkThatIsDoneIsChargedThoughItsContextHasEnded(t *testing.T) {
	f := setUp(t, quorate.Config{})
	ended, cancel := context.WithCancel(ctx)
	hold := must(f.client.Reserve(ended, f.request("spend")))
	equal(t, f.client.Do(ended, f.request("spend"), func(*quorate.Reservation) error { cancel(); return nil }), nil)
	_, _ = hold.Confirm(ended)
	equal(t, errors.Is(hold.Release(ctx), quorate.ErrEnded), true)
	reused := quorate.Request{Operation: "spend", Keys: quorate.Keys{"account": f.keys["account"]}}
	_, _ = f.client.Record(ended, reused)
	reused.Keys["account"] = "another"
	equal(t, f.client.Close(), nil)
	f.counts("units", 9, 0)
}

func TestResultThatIsTooLongDoesNotChangeTheCharge(t *testing.T) {
	f := setUp(t, quorate.Config{})
	hold := must(f.client.Reserve(ctx, f.request("spend")))
	hold.SetUnits(9)
	equal(t, errors.Is(hold.SetResult(strings.Repeat("x", 5000)), quorate.ErrInvalid), true)
	equal(t, must(hold.Confirm(ctx)).Units, 9)
	equal(t, must(f.client.Refund(ctx, quorate.Refund{Name: "units", Keys: f.keys, Units: 2})).Used, 7)
}

func TestMoreCallsThanABatchTakesAreEachCharged(t *testing.T) {
	f := setUp(t, quorate.Config{Timeout: time.Minute})
	var running sync.WaitGroup
	for range 1200 {
		running.Add(1)
		go func() {
			defer running.Done()
			must(f.client.Record(ctx, quorate.Request{Operation: "remove", Keys: f.keys, Cost: quorate.Int(1)}))
		}()
	}
	running.Wait()
	f.counts("units", 1200, 0)
}

func TestCloseGivesUpOnAConfirmInTheBackgroundAndSaysWhich(t *testing.T) {
	server := relay(t, func(r *http.Request) bool { return !strings.HasSuffix(r.URL.Path, "/confirm") })
	server.Start()
	f := setUp(t, quorate.Config{Nodes: []string{server.URL}, Timeout: 1200 * time.Millisecond})
	hold := must(f.client.Reserve(ctx, f.request("spend")))
	_, err := hold.Confirm(ctx)
	equal(t, errors.Is(err, quorate.ErrUnavailable), true)
	equal(t, errors.Is(f.client.Close(), quorate.ErrUnavailable), true)
	eventually(t, true, func() bool { return strings.Contains(f.logged(), hold.ID) })
}
