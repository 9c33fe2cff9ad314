package quorate_test

// The tests run under clients/scenarios/with_nodes.py.

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"quorate.example/quorate"
)

var (
	nodes = strings.Split(os.Getenv("QUORATE_URL"), ",")
	token = os.Getenv("QUORATE_TOKEN")
	ctx   = context.Background()
)

func TestMain(m *testing.M) {
	if token == "" {
		fmt.Println("run this under clients/scenarios/with_nodes.py")
		os.Exit(1)
	}
	m.Run()
}

// fixture is a client and an account for one test.
type fixture struct {
	*testing.T
	client *quorate.Client
	keys   quorate.Keys
	mu     sync.Mutex
	log    strings.Builder
}

func setUp(t *testing.T, config quorate.Config) *fixture {
	f := &fixture{T: t, keys: quorate.Keys{"account": fmt.Sprint(rand.Uint64())}}
	if config.Nodes == nil {
		config.Nodes = nodes
	}
	if config.Token == "" {
		config.Token = token
	}
	config.Logger = slog.New(slog.NewTextHandler(f, nil))
	f.client = must(quorate.New(config))
	t.Cleanup(func() { _ = f.client.Close() })
	return f
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fixture) request(operation string) quorate.Request {
	return quorate.Request{Operation: operation, Keys: f.keys}
}

// counts waits until the account's counter has these figures.
func (f *fixture) counts(name string, confirmed, reserved int64) {
	f.Helper()
	eventually(f.T, [2]int64{confirmed, reserved}, func() [2]int64 {
		usage := must(f.client.Usage(ctx, name, f.keys))
		return [2]int64{usage.Confirmed, usage.Reserved}
	})
}

func eventually[T comparable](t *testing.T, wanted T, look func() T) {
	t.Helper()
	found := look()
	for end := time.Now().Add(20 * time.Second); found != wanted && time.Now().Before(end); found = look() {
		time.Sleep(10 * time.Millisecond)
	}
	equal(t, found, wanted)
}

func equal[T comparable](t *testing.T, found, wanted T) {
	t.Helper()
	if found != wanted {
		t.Fatalf("found %v, and not %v", found, wanted)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func asAdmin(t *testing.T, method, path, body string) (answer map[string]any) {
	t.Helper()
	request := must(http.NewRequest(method, "http://"+nodes[0]+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+os.Getenv("QUORATE_ADMIN_TOKEN"))
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		t.Fatal(response.Status, answer, err)
	}
	return answer
}
