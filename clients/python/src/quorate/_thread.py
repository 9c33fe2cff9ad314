"""The thread on which a process's blocking clients do their work.

It lets the calls of many threads share a batch, and a settlement outlive its caller. A thread does
not survive a fork, so each process starts its own at its first call.
"""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypeVar

from ._errors import Unavailable

T = TypeVar("T")

# A signal that arrives just as a wait begins does not end it, and on Windows none does.
WAKE_EVERY = 0.25


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.Thread(target=self._serve, name="quorate", daemon=True)

    def _serve(self) -> None:
        with closing(self):
            self.run_forever()

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        try:
            return await super().getaddrinfo(*args, **kwargs)
        except RuntimeError:
            # Python stops its thread pools as the main thread ends, before the last settlements.
            return socket.getaddrinfo(*args, **kwargs)


# By process id, since a server written in C may fork without Python's hooks. There is no lock,
# which a fork could leave held.
LOOPS: dict[int, Loop] = {}


def own_loop() -> Loop:
    pid = os.getpid()
    if pid not in LOOPS:
        new = Loop()
        # First, since a loop that nothing runs would hang every later call.
        new.thread.start()
        if LOOPS.setdefault(pid, new) is not new:
            new.call_soon_threadsafe(new.stop)
    return LOOPS[pid]


def can_wait() -> bool:
    """A finaliser may run on the thread itself, or after Python has stopped it."""
    return not sys.is_finalizing() and own_loop().thread.ident != threading.get_ident()


def clean_up(start: Callable[[], Awaitable[object]]) -> None:
    """As `run`, for what the collection of a generator calls. There it only begins it."""
    if can_wait():
        run(start)
    elif not sys.is_finalizing():
        own_loop().call_soon(lambda: asyncio.ensure_future(start()))


def run(start: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None) -> T:
    """Calls `start` on the thread, and waits for what it returns.

    If the wait is interrupted, as by Ctrl-C, that is cancelled. `undo` gets a result that was too
    late for this.
    """
    if not can_wait():
        why = "a blocking call cannot be made on the client's own thread, or as Python shuts down"
        raise Unavailable(why, may_have_spent=False)
    loop = own_loop()
    begun: list[asyncio.Future[T]] = []
    running = threading.Lock()
    running.acquire()

    def begin() -> None:
        future: asyncio.Future[T]
        try:
            future = asyncio.ensure_future(start())
        except Exception as error:
            future = loop.create_future()
            future.set_exception(error)
        begun.append(future)
        future.add_done_callback(lambda _: running.release())

    def abandon() -> None:
        for future in begun:
            future.cancel()
            future.add_done_callback(drop)

    def drop(future: asyncio.Future[T]) -> None:
        if not future.cancelled() and future.exception() is None and undo:
            undo(future.result())

    try:
        loop.call_soon_threadsafe(begin)
        while not running.acquire(timeout=WAKE_EVERY):
            pass
    except BaseException:
        loop.call_soon_threadsafe(abandon)
        raise
    return begun[0].result()
