package quorate

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// watchedContext learns whether a handler could know that its request was cut off. One that could
// not has not given up, so if it writes nothing, that is a 200 as ever.
type watchedContext struct {
	context.Context
	mayKnow atomic.Bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.mayKnow.Store(true)
	return c.Context.Done()
}

func (c *watchedContext) Err() error {
	c.mayKnow.Store(true)
	return c.Context.Err()
}

func (c *watchedContext) mayHaveGivenUp() bool { return c.mayKnow.Load() && c.Context.Err() != nil }

// watchedBody is the other way in which a handler comes to know.
type watchedBody struct {
	io.ReadCloser
	ctx *watchedContext
}

func (b watchedBody) Read(data []byte) (int, error) {
	count, err := b.ReadCloser.Read(data)
	if err != nil && err != io.EOF {
		b.ctx.mayKnow.Store(true)
	}
	return count, err
}

// watchedWriter learns a response's status. Through it a handler can still flush and hijack.
type watchedWriter struct {
	http.ResponseWriter
	ctx    context.Context
	status int
}

func (w *watchedWriter) note(status int) { w.status = cmp.Or(w.status, status) }

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watchedWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.note(status)
	}
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.note(http.StatusOK)
	return w.ResponseWriter.Write(data)
}

func (w *watchedWriter) Flush() { _ = w.FlushError() }

func (w *watchedWriter) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		w.note(http.StatusOK)
	}
	return err
}

// CloseNotify is deprecated, but Gin's streams panic without it.
func (w *watchedWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { closed <- true })
	return closed
}

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	connection, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.note(http.StatusSwitchingProtocols)
	}
	return connection, buffers, err
}
