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
	"os"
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
	f := setUp(t, quorate.Config{Nodes: []string{"\ufeff http://" + nodes[0] + "/, " + nodes[1] + "\r\n"}, Token: "\ufeff" + token + "\r\n"})
	equal(t, must(f.client.Check(ctx, f.request("spend"))).Cost, 3)
}

func TestBareAddressMeansTLSOnceThereIsAnAuthority(t *testing.T) {
	server := relay(t, func(*http.Request) bool { return true })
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

func TestConnectionThatGoesDeadIsNotUsedAgain(t *testing.T) {
	var first atomic.Value
	server := relay(t, func(r *http.Request) bool {
		if first.CompareAndSwap(nil, r.RemoteAddr) || first.Load() != r.RemoteAddr {
			return true
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
		return false
	})
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.EnableHTTP2 = true
	server.StartTLS()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	f := setUp(t, quorate.Config{Nodes: []string{server.URL}, TLS: &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}}})
	request := f.request("spend")
	request.Wait = quorate.NoWait
	must(f.client.Check(ctx, request))
	must(f.client.Check(ctx, request))
	f.counts("units", 6, 0)
}

func TestNameThatIsNotUTF8IsRefused(t *testing.T) {
	f := setUp(t, quorate.Config{Token: os.Getenv("QUORATE_ADMIN_TOKEN")})
	bad := quorate.Keys{"account": "\xff"}
	for _, err := range []error{
		errorOf(f.client.Check(ctx, quorate.Request{Operation: "spend", Keys: bad})),
		errorOf(f.client.Record(ctx, quorate.Request{Operation: "spend", Keys: f.keys, IdempotencyKey: "\xff"})),
		errorOf(f.client.Reserve(ctx, quorate.Request{Operation: "spend", Keys: f.keys, IdempotencyKey: "k", Fingerprint: "\xff"})),
		errorOf(f.client.Refund(ctx, quorate.Refund{Name: "units", Keys: bad, Units: 1})),
		errorOf(f.client.Grant(ctx, quorate.GrantTerms{ID: "\xff", Name: "units", Keys: f.keys, Units: 1})),
	} {
		equal(t, errors.Is(err, quorate.ErrInvalid) && strings.Contains(err.Error(), "UTF-8"), true)
	}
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

func TestCancelledReservesLeaveANodeThatHangs(t *testing.T) {
	hanging := must(net.Listen("tcp", "127.0.0.1:0"))
	defer hanging.Close()
	f := setUp(t, quorate.Config{Nodes: []string{hanging.Addr().String(), nodes[0]}})
	brief, cancel := context.WithCancel(ctx)
	go func() {
		connection := must(hanging.Accept())
		defer connection.Close()
		cancel()
		_, _ = io.Copy(io.Discard, connection)
	}()
	equal(t, errors.Is(errorOf(f.client.Reserve(brief, f.request("spend"))), context.Canceled), true)
	equal(t, f.client.Close(), nil)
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

func TestConfirmThatIsTurnedAwayChargesTheLastTotalThoughTheHoldWasSetBack(t *testing.T) {
	f := setUp(t, quorate.Config{})
	hold := must(f.client.Reserve(ctx, f.request("spend")))
	equal(t, hold.Extend(ctx, quorate.Extension{Units: quorate.Int(9)}), nil)
	asAdmin(t, "POST", "/v1/reservations/"+hold.ID+"/extend", `{"units": 5}`)
	hold.SetUnits(-1)
	equal(t, errors.Is(errorOf(hold.Confirm(ctx)), quorate.ErrInvalid), true)
	hold.Close()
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

func TestCloseDoesNotWaitOutABackgroundConfirmsPause(t *testing.T) {
	var confirms atomic.Int64
	server := relay(t, func(r *http.Request) bool { return !strings.HasSuffix(r.URL.Path, "/confirm") || confirms.Add(1) > 3 })
	server.Start()
	f := setUp(t, quorate.Config{Nodes: []string{server.URL}, Timeout: 1200 * time.Millisecond})
	hold := must(f.client.Reserve(ctx, f.request("spend")))
	equal(t, errors.Is(errorOf(hold.Confirm(ctx)), quorate.ErrUnavailable), true)
	// The pause is now 1.6 s at least.
	eventually(t, 3, confirms.Load)
	equal(t, f.client.Close(), nil)
	f.counts("units", 3, 0)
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
