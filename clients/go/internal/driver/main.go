// Driver makes the client's public calls for the scenarios that all clients share. The protocol is
// in clients/scenarios/README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"quorate.example/quorate"
)

type object = map[string]any

type command struct {
	ID         int
	Do         string
	Call       int
	Calls      []command
	Nodes      []string
	Token      string
	DeadlineMs int64 `json:"deadline_ms"`
	Request    request
	Hold       string
	Then       string
	TTLMs      int64 `json:"ttl_ms"`
	Units      *int64
	Amounts    quorate.Amounts
	Result     json.RawMessage
	Strike     *bool
	Name       string
	Keys       quorate.Keys
	Grant      json.RawMessage
	Account    string
	After      string
	PageSize   int `json:"page_size"`
}

var errRaised = errors.New("the work failed")

type driver struct {
	// The last is the one in use.
	clients []*quorate.Client
	holds   sync.Map
	cancels sync.Map
	stdout  sync.Mutex
}

func main() {
	var d driver
	var running sync.WaitGroup
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var it command
		if err := input.Decode(&it); err != nil {
			log.Fatal(err)
		}
		if it.Do == "open" {
			d.print(it.ID, describe(object{}, d.open(it)))
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		d.cancels.Store(it.ID, cancel)
		client := d.clients[len(d.clients)-1]
		running.Add(1)
		go func() {
			defer running.Done()
			defer d.cancels.Delete(it.ID)
			d.print(it.ID, describe(d.run(ctx, client, it)))
		}()
	}
	running.Wait()
	for _, client := range d.clients {
		if err := client.Close(); err != nil {
			log.Fatal(err)
		}
	}
}

func (d *driver) print(id int, line object) {
	d.stdout.Lock()
	defer d.stdout.Unlock()
	line["id"] = id
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatal(err)
	}
}

func (d *driver) open(it command) error {
	client, err := quorate.New(quorate.Config{Nodes: it.Nodes, Token: it.Token, Timeout: milliseconds(it.DeadlineMs)})
	if err == nil {
		d.clients = append(d.clients, client)
	}
	return err
}

func (d *driver) run(ctx context.Context, client *quorate.Client, it command) (any, error) {
	switch it.Do {
	case "check":
		admitted, err := client.Check(ctx, it.Request.own())
		return admission(admitted), err
	case "record":
		recorded, err := client.Record(ctx, it.Request.own())
		return object{"cost": recorded.Cost, "replayed": recorded.Replayed, "uncharged": table(recorded.Uncharged)}, err
	case "reserve":
		hold, err := client.Reserve(ctx, it.Request.own())
		if err != nil {
			return nil, err
		}
		d.holds.Store(it.Hold, hold)
		return admission(hold.Admission), nil
	case "extend", "confirm", "release":
		hold, _ := d.holds.Load(it.Hold)
		return settle(ctx, hold.(*quorate.Reservation), it)
	case "work":
		return object{}, client.Do(ctx, it.Request.own(), func(hold *quorate.Reservation) error { return d.work(ctx, hold, it) })
	case "together":
		return d.together(ctx, client, it), nil
	case "cancel":
		if cancel, isRunning := d.cancels.Load(it.Call); isRunning {
			cancel.(context.CancelFunc)()
		}
		return object{}, nil
	}
	return meter(ctx, client, it)
}

func (d *driver) work(ctx context.Context, hold *quorate.Reservation, it command) error {
	d.print(it.ID, object{"working": true})
	setActual(hold, it)
	switch it.Then {
	case "raise":
		return errRaised
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

func (d *driver) together(ctx context.Context, client *quorate.Client, it command) object {
	answers, start := make([]object, len(it.Calls)), make(chan struct{})
	var running sync.WaitGroup
	for index, call := range it.Calls {
		running.Add(1)
		go func() {
			defer running.Done()
			<-start
			answers[index] = describe(d.run(ctx, client, call))
		}()
	}
	close(start)
	running.Wait()
	return object{"answers": answers}
}

func setActual(hold *quorate.Reservation, it command) {
	if it.Units != nil {
		hold.SetUnits(*it.Units)
	}
	for name, value := range it.Amounts {
		hold.SetAmount(name, value)
	}
}

func settle(ctx context.Context, hold *quorate.Reservation, it command) (any, error) {
	if it.Do == "extend" {
		return object{}, hold.Extend(ctx, quorate.Extension{TTL: milliseconds(it.TTLMs), Units: it.Units, Amounts: it.Amounts})
	}
	defer hold.Close()
	if it.Do == "release" {
		hold.SetStrike(it.Strike == nil || *it.Strike)
		return object{}, hold.Release(ctx)
	}
	setActual(hold, it)
	if it.Result != nil {
		if err := hold.SetResult(it.Result); err != nil {
			return nil, err
		}
	}
	confirmed, err := hold.Confirm(ctx)
	return object{"uncharged": table(confirmed.Uncharged)}, err
}

func meter(ctx context.Context, client *quorate.Client, it command) (any, error) {
	switch it.Do {
	case "usage":
		usage, err := client.Usage(ctx, it.Name, it.Keys)
		usage.Grants = append([]quorate.Balance{}, usage.Grants...)
		return usage, err
	case "grant":
		return client.Grant(ctx, parse[quorate.GrantTerms](it.Grant))
	case "void_grant":
		return client.VoidGrant(ctx, parse[string](it.Grant))
	case "grants":
		grants := []quorate.Grant{}
		for grant, err := range client.Grants(ctx, quorate.GrantQuery{Name: it.Name, Keys: it.Keys, PageSize: it.PageSize}) {
			if err != nil {
				return nil, err
			}
			grants = append(grants, grant)
		}
		return object{"grants": grants}, nil
	case "charges":
		charges, cursor := []quorate.Charge{}, ""
		query := quorate.ChargeQuery{Account: it.Account, Name: it.Name, After: it.After, PageSize: it.PageSize}
		for page, err := range client.Charges(ctx, query) {
			if err != nil {
				return nil, err
			}
			for _, charge := range page.Charges {
				charge.Amounts = table(charge.Amounts)
				charges = append(charges, charge)
			}
			cursor = page.NextCursor
		}
		return object{"charges": charges, "next_cursor": cursor}, nil
	}
	return nil, fmt.Errorf("unknown command %q", it.Do)
}

func parse[T any](text json.RawMessage) (value T) {
	if err := json.Unmarshal(text, &value); err != nil {
		log.Fatal(err)
	}
	return value
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }
