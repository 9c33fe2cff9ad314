"""An ASGI middleware: reserve, run the handler, and settle by how it ended."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._async import AsyncClient
from .._engine import plain_id
from .._errors import QuorateError
from .._request import Request
from . import _answers, _head, _repeats
from ._exchange import Exchange
from ._types import App, Message, Receive, Scope, Send

__all__ = ["LimitMiddleware"]

T = TypeVar("T")


class LimitMiddleware:
    """Protects the HTTP requests of an ASGI application. WebSockets pass uncounted.

    It confirms a 2xx or a 3xx and releases anything else. A response of known length leaves only
    once its charge is confirmed. A stream is settled when it ends or its caller hangs up. A request
    that is refused, or that the cluster cannot decide, never reaches the handler.

    The handler finds its `AsyncHold` in `scope["state"]["quorate"]`, which in Starlette is
    `request.state.quorate`. It may set the `units` and `amounts`, or settle it by itself.

    A repeat of an `Idempotency-Key` gets the first response again, and no handler runs for it. So
    put this inside your authentication.

    Args:
        client: The middleware closes it when the application shuts down.
        describe: Says what to reserve for a request, or None if it is free. With no `operation`,
            the policy's routes pick one.
        user: Says who sent a request, so that each has idempotency keys of their own. Without it,
            a repeat must have the first request's keys and headers.
    """

    def __init__(
        self,
        app: App,
        client: AsyncClient,
        describe: Callable[[Scope], Request | Awaitable[Request | None] | None],
        *,
        user: Callable[[Scope], str | Awaitable[str | None] | None] | None = None,
    ) -> None:
        if not isinstance(client, AsyncClient):
            raise TypeError("LimitMiddleware needs a quorate.AsyncClient")
        self._app = app
        self._client = client
        self._describe = describe
        self._user = user

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def close_first(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown."):
                await self._client.aclose()
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, close_first)
        elif scope["type"] == "http" and (asked := await given(self._describe(scope))) is not None:
            await self._protect(_head.with_http(asked, scope), scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _protect(self, asked: Request, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = plain_id(asked.get("request_id")) or f"req_{os.urandom(12).hex()}"
        asked["request_id"] = request_id
        if _head.is_ambiguous(asked.get("path") or ""):
            await _answers.ambiguous_path(request_id).send(send)
            return
        read: list[Message] = []
        if may_be_repeated := asked.get("idempotency_key") is not None:
            try:
                content = asked.get("fingerprint") or await _repeats.fingerprint(
                    scope, receive, read
                )
            except OSError:
                await _answers.unreadable_request(request_id).send(send)
                return
            user = await given(self._user(scope)) if self._user else None
            _repeats.bind(asked, content, user, scope)
        try:
            hold = await self._client.reserve(**asked)
        except QuorateError as error:
            await _answers.not_admitted(request_id, error).send(send)
            return
        if hold.admission.delay:
            try:
                await asyncio.sleep(hold.admission.delay)
            except asyncio.CancelledError:
                hold._release(strike=False)
                raise
        scope.setdefault("state", {})["quorate"] = hold
        exchange = Exchange(hold, scope, send, request_id, may_be_repeated=may_be_repeated)
        await exchange.run(self._app, read, receive)


async def given(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value
