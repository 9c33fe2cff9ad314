"""An admitted request, from the start of its handler to its settlement.

A response of a known, small length is held back until it is settled, so it can still be replaced.
Any other is a stream: it leaves as it comes, and only its last message waits for the settlement.
"""

import asyncio
from http import HTTPStatus

from .._async import AsyncHold
from .._engine import log
from .._errors import QuorateError, Unavailable
from . import _answers, _repeats
from ._head import SAFE_METHODS
from ._types import App, Message, Receive, Scope, Send, decoded, encoded

MAX_HELD_BYTES = 1 << 20
# After its caller hangs up, a stream has this long to stop and say what it used.
HANG_UP_PATIENCE = 1.0
CONTENT = {"http.response.body", "http.response.pathsend", "http.response.zerocopysend"}


class HungUp(ConnectionError):
    """What `send` raises once the caller has gone, as ASGI asks of a server."""


class Exchange:
    def __init__(
        self, hold: AsyncHold, scope: Scope, send: Send, request_id: str, *, may_be_repeated: bool
    ) -> None:
        self._hold = hold
        self._scope = scope
        self._send = send
        self._request_id = request_id
        self._inbox: asyncio.Queue[Message | Exception] = asyncio.Queue(1)
        self._has_hung_up = False
        self._start: Message | None = None
        self._held: list[Message] | None = None
        # The body so far, while it may be stored for repeats.
        self._body = b"" if may_be_repeated else None
        self._is_streaming = asyncio.Event()
        self._has_produced = False
        self._is_complete = False
        self._is_replaced = False

    async def run(self, app: App, read: list[Message], receive: Receive) -> None:
        helpers = [
            asyncio.create_task(it) for it in (self._hold._keep_open(), self._listen(receive))
        ]

        async def receive_again() -> Message:
            if read:
                return read.pop(0)
            message = await self._inbox.get()
            if isinstance(message, Exception) or message["type"] == "http.disconnect":
                self._inbox.put_nowait(message)
            if isinstance(message, Exception):
                raise message
            return message

        try:
            await app(self._scope, receive_again, self._relay)
        except Exception as error:
            # To hang up must not be a way to guess for free.
            self._hold.strike &= self._has_hung_up
            if not is_hang_up(error):
                raise
        finally:
            for helper in helpers:
                helper.cancel()
            if not self._is_complete:
                was_served = self._has_produced or self._has_hung_up
                await self._settle(has_failed=not (self._is_streaming.is_set() and was_served))

    async def _listen(self, receive: Receive) -> None:
        """Reads ahead of the handler, which may never ask whether its caller is still there."""
        try:
            while (message := await receive())["type"] != "http.disconnect":
                await self._inbox.put(message)
        except Exception as error:
            # An outer middleware may refuse a body in this way, and the handler is to see that.
            await self._inbox.put(error)
            return
        self._has_hung_up = not self._is_complete
        await asyncio.gather(self._inbox.put(message), self._end_stream())

    async def _end_stream(self) -> None:
        if self._has_hung_up:
            await self._is_streaming.wait()
            await asyncio.sleep(HANG_UP_PATIENCE)
            await self._settle(has_failed=False)

    async def _relay(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._begin(message)
        elif self._start is not None and message["type"] in CONTENT and not self._is_complete:
            await self._continue(self._start, message)
        elif self._held is not None:
            self._held.append(message)
        elif not self._is_replaced:
            await self._send(message)

    async def _begin(self, message: Message) -> None:
        own = list(message.get("headers", ()))
        headers, status = dict(decoded(own)), message["status"]
        added = {
            name: it for name, it in self._hold.admission.headers.items() if name not in headers
        }
        start = self._start = {**message, "headers": own + encoded(added)}
        length = headers.get("content-length", "")
        if self._is_failure(status):
            self._is_complete = True
            self._hold.strike &= status < HTTPStatus.INTERNAL_SERVER_ERROR
            await self._settle(has_failed=True)
        elif status in {204, 304} or (length.isdecimal() and int(length) <= MAX_HELD_BYTES):
            self._held = [start]
            return
        else:
            self._is_streaming.set()
        await self._forward(start)

    async def _continue(self, start: Message, message: Message) -> None:
        if self._body is not None:
            self._body += message.get("body", b"")
            if (
                message["type"] != "http.response.body"
                or len(self._body) > _repeats.MAX_RESULT_BYTES
            ):
                self._body = None
        if message.get("more_body", False):
            if self._held is not None:
                self._held.append(message)
            elif self._has_hung_up:
                raise HungUp
            else:
                self._has_produced |= message.get("body") != b""
                await self._forward(message)
            return
        self._is_complete = True
        if self._body is not None and self._hold.result is None:
            self._hold.result = _repeats.stored(start, self._body)
        error = await self._settle(has_failed=False)
        held, self._held = self._held, None
        if error is None or held is None:
            for each in [*(held or ()), message]:
                await self._forward(each)
            return
        # A read whose response is withheld has served nothing. Any other work is done.
        if self._scope["method"] in SAFE_METHODS and isinstance(error, Unavailable):
            self._hold._release(strike=False)
        self._is_replaced = True
        await _answers.not_confirmed(self._request_id, error).send(self._send)

    async def _forward(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError as error:
            self._has_hung_up = True
            raise HungUp from error

    def _is_failure(self, status: int) -> bool:
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            # A failed login often redirects too, and a confirm would clear its strikes.
            return any(it.kind == "lockout" and not it.shadow for it in self._hold.admission.limits)
        return status >= HTTPStatus.BAD_REQUEST

    async def _settle(self, *, has_failed: bool) -> QuorateError | None:
        """Only the first counts, and not even that if the handler has settled."""
        try:
            await asyncio.shield(self._hold._close(has_failed=has_failed))
        except QuorateError as error:
            log.warning("the confirm of the request %s failed: %s", self._request_id, error)
            return error
        return None


def is_hang_up(error: BaseException | None) -> bool:
    """Frameworks raise an error of their own for it, or put it in a group."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_hang_up, error.exceptions))
    if isinstance(error, HungUp):
        return True
    is_translated = type(error).__name__ == "ClientDisconnect"
    return error is not None and is_translated and is_hang_up(error.__context__)
