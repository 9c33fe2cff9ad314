"""The client for asyncio."""

import asyncio
import os
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack

from . import _settings
from ._answers import Admission, Charge, ChargePage, Grant, Json, Recorded, Usage, read, usage_of
from ._engine import Engine, log
from ._errors import QuorateError
from ._hold import BaseHold
from ._node import Reply
from ._request import (
    ChargeFilter,
    CheckOptions,
    GrantOptions,
    Keys,
    RecordOptions,
    ReserveOptions,
    Seconds,
    body_of,
    given,
    need_time,
    segment,
    with_query,
    without_none,
)
from ._settings import DEFAULT_DEADLINE, DEFAULT_NODE, Authority

H = TypeVar("H", bound=BaseHold)


class AsyncHold(BaseHold):
    """A held charge. `async with` confirms it if the block ends well, and else releases it.

    A settlement goes on to its end though its caller is cancelled. One that is called and never
    awaited, as in a handler that is a plain function, is made as the block or the request ends.
    """

    __slots__ = ()

    def confirm(
        self,
        units: int | None = None,
        *,
        amounts: Mapping[str, int] | None = None,
        result: object = None,
    ) -> Coroutine[Any, Any, None]:
        """Charges it now. After `Unavailable`, the client goes on confirming for an hour."""
        self._mean_to_confirm(units, amounts, result)
        return shielded(self._confirm)

    def release(self, *, strike: bool | None = None) -> Coroutine[Any, Any, None]:
        """Gives back its units and slots. It is no error if it has expired."""
        self._mean_to_release(strike)
        return shielded(self._release)

    async def extend(
        self,
        ttl: Seconds | None = None,
        *,
        units: int | None = None,
        amounts: Mapping[str, int] | None = None,
    ) -> None:
        """Makes it expire `ttl` from now, or hold a new total. If refused, it stays as it was."""
        await self._extend(ttl, units, amounts)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await asyncio.shield(self._close(has_failed=kind is not None))


async def shielded(settle: Callable[[], asyncio.Task[None]]) -> None:
    await asyncio.shield(settle())


class Reserving(Coroutine[Any, Any, AsyncHold]):
    """Gives an `AsyncHold`, to `async with` or to `await`."""

    def __init__(self, reserving: Coroutine[Any, Any, AsyncHold]) -> None:
        self._reserving = reserving

    def __await__(self) -> Generator[Any, Any, AsyncHold]:
        return self._reserving.__await__()

    def send(self, value: object, /) -> object:
        return self._reserving.send(value)

    def throw(self, *error: Any) -> object:  # noqa: ANN401
        return self._reserving.throw(*error)

    def close(self) -> None:
        self._reserving.close()

    async def __aenter__(self) -> AsyncHold:
        self._hold = await self._reserving
        return self._hold

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._hold.__aexit__(kind)


class AsyncClient:
    """A client of one cluster, for asyncio. Make one and share it: it connects when it is used.

    A call goes to the node that answered last, and on to the others if that fails. Calls that are
    made at the same time share a request. `aclose`, or else the end of `asyncio.run`, waits for
    the settlements under way.

    Args:
        nodes: URLs, in a list or with commas between. A bare `HOST:PORT` means `http`, or `https`
            if there is an authority.
        token: Sent as a bearer token.
        authority: The path of `ca.crt`, which is trusted in place of the machine's authorities.
        deadline: How long a call may take, retries included. Keep it above your operations' `wait`.
    """

    def __init__(
        self,
        nodes: str | Iterable[str] = DEFAULT_NODE,
        *,
        token: str | None = None,
        authority: Authority | None = None,
        deadline: Seconds = DEFAULT_DEADLINE,
    ) -> None:
        self._addresses = _settings.addresses(nodes, token, authority)
        self._deadline = _settings.deadline_of(deadline)
        # Connections belong to an event loop, and a client may outlive one or be used on several.
        self._engines: dict[asyncio.AbstractEventLoop, Engine] = {}
        weakref.finalize(self, disconnect, self._engines).atexit = False

    @classmethod
    def from_env(cls, *, deadline: Seconds = DEFAULT_DEADLINE) -> Self:
        """Reads `QUORATE_URL`, `QUORATE_TOKEN` and `QUORATE_CA`."""
        return cls(**_settings.from_env(), deadline=deadline)

    def __repr__(self) -> str:
        return f"AsyncClient({[address.url for address in self._addresses]})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Waits for the settlements under way, up to the deadline, and closes the connections."""
        if engine := self._engines.pop(asyncio.get_running_loop(), None):
            await engine.close()

    async def check(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[CheckOptions],
    ) -> Admission:
        """Decides a request, and charges it at once. If cancelled, it may have been charged."""
        body = body_of("check", operation, keys, options)
        reply = await self._engine().decide("check", body, options)
        return Admission(reply.body, reply.headers)

    def reserve(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[ReserveOptions],
    ) -> Reserving:
        """Decides a request, and holds its charge until it is confirmed or released.

        If cancelled, it releases a reservation whose answer comes within 3 s.
        """
        return Reserving(self._reserve(AsyncHold, operation, keys, options))

    async def record(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[RecordOptions],
    ) -> Recorded:
        """Charges work that is done, which no limit refuses. It goes on though it is cancelled."""
        return await self._record(operation, keys, options)

    async def usage(self, name: str, keys: Keys | None = None) -> Usage:
        """Reads one counter of the limit `name`."""
        target = with_query(f"/v1/usage/{segment(name)}", keys)
        return usage_of(await self._engine().call("GET", target, "used"))

    async def refund(
        self,
        name: str,
        keys: Keys,
        units: int,
        *,
        at: datetime | None = None,
        idempotency_key: str | None = None,
    ) -> Usage:
        """Gives back confirmed units of a quota, as when a thing that is owned is deleted."""
        key = idempotency_key or os.urandom(16).hex()
        need_time("at", at)
        body = without_none(name=name, keys=keys, units=units, at=at, idempotency_key=key)
        return usage_of(await self._engine().call("POST", "/v1/refund", "used", body))

    async def reset(self, name: str, keys: Keys) -> Usage:
        """Clears one counter."""
        body = {"name": name, "keys": keys, "idempotency_key": os.urandom(16).hex()}
        return usage_of(await self._engine().call("POST", "/v1/reset", "used", body))

    async def counters(self, name: str, *, page_size: int | None = None) -> list[Usage]:
        """Lists the counters of the limit `name` that are in use, most used first."""
        path = f"/v1/counters/{segment(name)}"
        return [usage_of(it) for it in await self._list(path, "counters", None, limit=page_size)]

    async def grant(
        self, id: str, name: str, keys: Keys, units: int, **options: Unpack[GrantOptions]
    ) -> Grant:
        """Gives one counter of the quota `name` prepaid units. A repeat of `id` adds nothing."""
        body = {"id": id, "name": name, "keys": keys, "units": units, **given("grant", options)}
        return read(Grant, await self._engine().call("POST", "/v1/grants", "units", body))

    async def void_grant(self, id: str) -> Grant:
        """Voids what is left of a grant."""
        return read(
            Grant, await self._engine().call("DELETE", f"/v1/grants/{segment(id)}", "units")
        )

    async def grants(
        self, name: str | None = None, keys: Keys | None = None, *, page_size: int | None = None
    ) -> list[Grant]:
        """Lists the grants of this quota and these keys, oldest first."""
        listed = await self._list("/v1/grants", "grants", keys, name=name, limit=page_size)
        return [read(Grant, it) for it in listed]

    async def charges(self, **filters: Unpack[ChargeFilter]) -> ChargePage:
        """Reads a page of the journal."""
        names = {"start": "from", "end": "to", "page_size": "limit"}
        query = {names.get(name, name): it for name, it in given("charges", filters).items()}
        page = await self._engine().call("GET", with_query("/v1/charges", None, **query), "charges")
        return read(ChargePage, {**page, "charges": [read(Charge, it) for it in page["charges"]]})

    def _engine(self) -> Engine:
        loop = asyncio.get_running_loop()
        if (engine := self._engines.get(loop)) is None:
            for old in list(self._engines):
                if old.is_closed():
                    self._engines.pop(old, None)
            engine = self._engines[loop] = Engine(self._addresses, self._deadline)
        return engine

    async def _reserve(
        self,
        make: Callable[[Callable[[], Engine], Reply], H],
        operation: str | None,
        keys: Keys | None,
        options: Mapping[str, Any],
    ) -> H:
        async def undo(reply: Reply) -> None:
            # A replay of the caller's key holds another request's charge.
            if not (has_callers_key and reply.body.get("replayed")):
                # No work was begun, so no guess was made.
                await BaseHold(self._engine, reply)._release(strike=False)

        engine, body = self._engine(), body_of("reserve", operation, keys, options)
        has_callers_key = "idempotency_key" in body
        return make(self._engine, await engine.decide("reserve", body, options, undo))

    def _record(
        self, operation: str | None, keys: Keys | None, options: Mapping[str, Any]
    ) -> asyncio.Future[Recorded]:
        async def record() -> Recorded:
            try:
                reply = await engine.decide("record", body, options)
            except (QuorateError, asyncio.CancelledError) as error:
                if heard.cancelled():
                    why = str(error) or "its loop ended"
                    log.error("a record whose caller has gone may not be charged: %s", why)
                raise
            return Recorded(reply.body, reply.headers)

        engine, body = self._engine(), body_of("record", operation, keys, options)
        heard = asyncio.shield(engine.spawn(record()))
        return heard

    async def _list(self, path: str, field: str, keys: Keys | None, **query: object) -> list[Json]:
        found: list[Json] = []
        while True:
            page = await self._engine().call("GET", with_query(path, keys, **query), field)
            found += page[field]
            if not (cursor := page.get("next_cursor")):
                return found
            query["cursor"] = cursor


def disconnect(engines: dict[asyncio.AbstractEventLoop, Engine]) -> None:
    """A loop would keep the connections of a client that was dropped unclosed."""
    for loop, engine in engines.items():
        # The loop may be closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(engine.disconnect)
