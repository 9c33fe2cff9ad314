package quorate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"quorate.example/quorate"
)

// application is a real server with the middleware in front of a handler.
type application struct {
	*fixture
	url  string
	runs atomic.Int64
	// The latest request, as the server made it.
	calling atomic.Pointer[http.Request]
}

type response struct {
	status     int
	code, text string
	header     http.Header
}

func serve(f *fixture, request quorate.Request, handler http.HandlerFunc) *application {
	app := &application{fixture: f}
	if request.Keys == nil {
		request.Keys = f.keys
	}
	limit := f.client.Middleware(func(r *http.Request) quorate.Request {
		app.calling.Store(r)
		own := request
		own.IdempotencyKey = r.Header.Get("Idempotency-Key")
		return own
	})
	server := httptest.NewUnstartedServer(limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app.runs.Add(1)
		handler(w, r)
	})))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	f.Cleanup(server.Close)
	app.url = server.URL
	return app
}

// send takes "METHOD PATH", and a header's name and value. A status of 0 is a broken connection.
func (a *application) send(ctx context.Context, route, body string, header ...string) response {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(ctx, method, a.url+path, strings.NewReader(body)))
	request.Close = true
	if header != nil {
		request.Header.Set(header[0], header[1])
	}
	answer, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return response{}
	}
	defer answer.Body.Close()
	text, _ := io.ReadAll(answer.Body)
	var failure struct{ Error struct{ Code string } }
	_ = json.Unmarshal(text, &failure)
	return response{answer.StatusCode, failure.Error.Code, string(text), answer.Header}
}

func (a *application) call(route string, header ...string) response {
	return a.send(ctx, route, "", header...)
}

// begin gives what hangs up.
func (a *application) begin(route string, header ...string) context.CancelFunc {
	calling, hangUp := context.WithCancel(ctx)
	a.Cleanup(hangUp)
	go a.send(calling, route, "", header...)
	return hangUp
}

// raw sends the text as it is.
func (a *application) raw(text string) *net.TCPConn {
	connection := must(net.Dial("tcp", strings.TrimPrefix(a.url, "http://")))
	a.Cleanup(func() { connection.Close() })
	must(io.WriteString(connection, text))
	return connection.(*net.TCPConn)
}

func byQuery(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("hangs") {
		<-r.Context().Done()
	}
	if r.URL.Query().Has("panics") {
		panic("the disk is full")
	}
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(status)
	}
}

func TestSuccessIsChargedAndFailureIsNot(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, byQuery)
	first := app.call("GET /api/items/1", "X-Request-Id", "r1")
	equal(t, first.header.Get("Quota-Limit")+" "+first.header.Get("X-Request-Id"), "1000 r1")
	for query, status := range map[string]int{"status=303": 303, "status=404": 404, "status=500": 500, "panics": 0} {
		equal(t, app.call("POST /api/items/1?"+query).status, status)
	}
	app.counts("units", 6, 0)
	equal(t, app.logged(), "")
}

func TestHandlerSaysWhatItUsedOrSettlesByItself(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, func(w http.ResponseWriter, r *http.Request) {
		hold := quorate.FromContext(r.Context())
		hold.SetUnits(7)
		hold.SetAmount("tokens", 0)
		if r.URL.Query().Has("free") {
			_ = hold.Release(r.Context())
		} else if r.URL.Query().Has("status") {
			must(hold.Confirm(r.Context()))
		}
		byQuery(w, r)
	})
	for _, query := range []string{"", "free", "status=500"} {
		app.call("GET /api/items/1?" + query)
	}
	app.counts("units", 14, 0)
	app.counts("budget", 0, 0)
	equal(t, app.logged(), "")
}

func TestRefusalIsThePolicysAndNoHandlerRuns(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{Operation: "scarce"}, byQuery)
	app.call("GET /")
	refused := app.call("GET /")
	equal(t, fmt.Sprint(refused.status, refused.text, app.runs.Load()), "429{\"error\":{\"code\":\"slow_down\"}}\n1")
	equal(t, must(strconv.Atoi(refused.header.Get("Retry-After"))) > 3000, true)
}

func TestBanIsA403(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, byQuery)
	asAdmin(t, "POST", "/v1/bans", `{"ttl_ms": 600000, "keys": {"account": "`+app.keys["account"]+`"}}`)
	refused := app.call("GET /api/items/1")
	equal(t, fmt.Sprint(refused.status, refused.code, app.runs.Load()), "403banned0")
}

func TestWhatIsNotDecidedIsNotRunAndTheAnswerNamesNoNode(t *testing.T) {
	broken := relay(t, func(*http.Request) bool { return false })
	broken.Start()
	for _, it := range []struct {
		config  quorate.Config
		request quorate.Request
		status  int
		code    string
	}{
		{quorate.Config{Nodes: []string{broken.URL}, Timeout: time.Second}, quorate.Request{}, 503, "unavailable"},
		{quorate.Config{Token: "wrong"}, quorate.Request{}, 500, "misconfigured"},
		{quorate.Config{}, quorate.Request{Operation: "spned"}, 500, "misconfigured"},
		{quorate.Config{}, quorate.Request{Keys: quorate.Keys{}}, 400, "missing_key"},
		{quorate.Config{}, quorate.Request{Keys: quorate.Keys{"account": ""}}, 400, "missing_key"},
		{quorate.Config{}, quorate.Request{Method: "GET", Path: "/none"}, 403, "no_route"},
	} {
		app := serve(setUp(t, it.config), it.request, byQuery)
		answer := app.call("GET /api/items/1")
		equal(t, fmt.Sprint(answer.status, answer.code), fmt.Sprint(it.status, it.code))
		equal(t, app.logged() != "", it.status >= 500)
		equal(t, app.runs.Load() == 0 && !strings.Contains(answer.text, "127.0.0.1"), true)
	}
}

func TestCallerCannotPickACheaperRoute(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, byQuery)
	for _, path := range []string{"a%2Fb", "%2e%2E", "..", "/1", "a%5Cb"} {
		equal(t, app.call("GET /api/items/"+path).status, 400)
	}
	// A client of net/http would encode this anew.
	equal(t, strings.HasPrefix(string(must(io.ReadAll(app.raw("GET /api/items/a%2F{ HTTP/1.0\r\n\r\n")))), "HTTP/1.0 400"), true)
	equal(t, app.runs.Load(), 0)
	app.call("POST /api/items/1?_method=delete")
	app.call("GET /api/items/1", "X-HTTP-Method-Override", "DELETE")
	app.call("GET /api/items/1?_method=delete")
	app.counts("units", 103, 0)
}

func TestSizeIsTheContentLength(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{Operation: "upload"}, byQuery)
	for size, status := range map[int]int{0: 200, 10: 200, 11: 413} {
		equal(t, app.send(ctx, "POST /", strings.Repeat("x", size)).status, status)
	}
}

func TestRepeatOfAnIdempotencyKeyDoesNotRun(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, byQuery)
	hangUp := app.begin("POST /api/items/1?hangs&status=200", "Idempotency-Key", "k")
	eventually(t, 1, app.runs.Load)
	equal(t, app.call("POST /api/items/1", "Idempotency-Key", "k").code, "in_progress")
	hangUp()
	app.counts("units", 3, 0)
	equal(t, app.call("POST /api/items/1", "Idempotency-Key", "k").code, "already_done")
	equal(t, app.call("DELETE /api/items/1", "Idempotency-Key", "k").status, 422)
	equal(t, app.runs.Load(), 1)
}

func TestStreamThatIsCutIsChargedWhatItProduced(t *testing.T) {
	for _, ending := range []string{"hangs", "hangs&panics"} {
		app := serve(setUp(t, quorate.Config{}), quorate.Request{}, func(w http.ResponseWriter, r *http.Request) {
			hold := quorate.FromContext(r.Context())
			w.(http.Flusher).Flush()
			hold.SetAmount("tokens", 12)
			_ = hold.Extend(r.Context(), quorate.Extension{Amounts: quorate.Amounts{"tokens": 400}})
			byQuery(w, r)
		})
		hangUp := app.begin("POST /api/items/1?" + ending)
		app.counts("budget", 0, 400)
		hangUp()
		app.counts("budget", 12, 0)
	}
}

func TestHandlerThatWritesNothingAfterAHangUpIsChargedUnlessItMayHaveGivenUp(t *testing.T) {
	for way, units := range map[string]int64{"unaware": 3, "context": 0, "notify": 0, "body": 0, "counted": 7, "panics": 0} {
		var app *application
		app = serve(setUp(t, quorate.Config{}), quorate.Request{Operation: "spend"}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-app.calling.Load().Context().Done()
			switch way {
			case "context":
				<-r.Context().Done()
			case "notify":
				<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			case "counted", "panics":
				quorate.FromContext(r.Context()).SetUnits(7)
				byQuery(w, r)
			}
		})
		length := 1
		if way == "body" {
			length = 2
		}
		connection := app.raw(fmt.Sprintf("POST /?hangs&%s HTTP/1.0\r\nContent-Length: %d\r\n\r\nx", way, length))
		eventually(t, 1, app.runs.Load)
		// The server takes this for a hang-up, and yet its answer arrives.
		equal(t, connection.CloseWrite(), nil)
		must(io.ReadAll(connection))
		app.counts("units", units, 0)
	}
}

func TestHijackedConnectionIsCharged(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{}, func(w http.ResponseWriter, _ *http.Request) {
		if connection, _, err := w.(http.Hijacker).Hijack(); err == nil {
			_, _ = io.WriteString(connection, "HTTP/1.1 204 No Content\r\n\r\n")
			connection.Close()
		}
		panic(http.ErrAbortHandler)
	})
	equal(t, app.call("GET /api/items/1").status, 204)
	app.counts("units", 3, 0)
}

func TestHoldIsRenewedUntilItsHandlerGivesUp(t *testing.T) {
	ids := make(chan string, 1)
	app := serve(setUp(t, quorate.Config{}), quorate.Request{TTL: 2 * time.Second}, func(_ http.ResponseWriter, r *http.Request) {
		ids <- quorate.FromContext(r.Context()).ID
		<-r.Context().Done()
	})
	hangUp := app.begin("POST /api/items/1")
	path := "/v1/reservations/" + <-ids
	expiry := func() time.Time {
		return must(time.Parse(time.RFC3339, fmt.Sprint(asAdmin(t, "GET", path, "")["expires_at"])))
	}
	first := expiry()
	eventually(t, true, func() bool { return expiry().Sub(first) > 1500*time.Millisecond })
	hangUp()
	eventually(t, "released", func() string { return fmt.Sprint(asAdmin(t, "GET", path, "")["state"]) })
}

func TestCallerWhoHangsUpDuringADelayIsNotServed(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{Operation: "later"}, byQuery)
	app.call("POST /")
	hangUp := app.begin("POST /")
	app.counts("units", 1, 1)
	hangUp()
	app.counts("units", 1, 0)
	equal(t, app.runs.Load(), 1)
}

func TestLockoutCountsA4xxARedirectAndAHangUpAndSuccessClearsIt(t *testing.T) {
	app := serve(setUp(t, quorate.Config{}), quorate.Request{Operation: "login"}, byQuery)
	for _, it := range [][2]int64{{401, 1}, {302, 2}, {500, 2}} {
		app.call(fmt.Sprint("POST /?status=", it[0]))
		app.counts("guesses", it[1], 0)
	}
	hangUp := app.begin("POST /?hangs")
	eventually(t, 4, app.runs.Load)
	hangUp()
	app.counts("guesses", 3, 0)
	app.call("POST /?status=200")
	app.counts("guesses", 0, 0)
}
