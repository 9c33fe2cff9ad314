"""The blocking client, which runs the one for asyncio on a thread."""

import asyncio
import atexit
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Self, Unpack

from . import _settings
from ._answers import Admission, ChargePage, Grant, Recorded, Usage
from ._async import AsyncClient
from ._engine import SETTLING, log
from ._hold import BaseHold
from ._request import (
    ChargeFilter,
    CheckOptions,
    GrantOptions,
    Keys,
    RecordOptions,
    ReserveOptions,
    Seconds,
)
from ._settings import DEFAULT_DEADLINE, DEFAULT_NODE, Authority
from ._thread import LOOPS, clean_up, run


class Hold(BaseHold):
    """A held charge. `with` confirms it if the block ends well, and else releases it.

    A settlement goes on to its end though its caller is interrupted.
    """

    __slots__ = ()

    def confirm(
        self,
        units: int | None = None,
        *,
        amounts: Mapping[str, int] | None = None,
        result: object = None,
    ) -> None:
        """Charges it now. After `Unavailable`, the client goes on confirming for an hour."""
        self._mean_to_confirm(units, amounts, result)
        run(lambda: asyncio.shield(self._confirm()))

    def release(self, *, strike: bool | None = None) -> None:
        """Gives back its units and slots. It is no error if it has expired."""
        run(lambda: asyncio.shield(self._release(strike)))

    def extend(
        self,
        ttl: Seconds | None = None,
        *,
        units: int | None = None,
        amounts: Mapping[str, int] | None = None,
    ) -> None:
        """Makes it expire `ttl` from now, or hold a new total. If refused, it stays as it was."""
        run(lambda: self._extend(ttl, units, amounts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        clean_up(lambda: asyncio.shield(self._close(has_failed=kind is not None)))


class Client:
    """A client of one cluster. Make one and share it among threads, before or after a fork.

    A call goes to the node that answered last, and on to the others if that fails. Calls that are
    made at the same time share a request. As the program ends, it waits for the settlements under
    way, up to the deadline.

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
        self._inner = AsyncClient(nodes, token=token, authority=authority, deadline=deadline)

    @classmethod
    def from_env(cls, *, deadline: Seconds = DEFAULT_DEADLINE) -> Self:
        """Reads `QUORATE_URL`, `QUORATE_TOKEN` and `QUORATE_CA`."""
        return cls(**_settings.from_env(), deadline=deadline)

    def __repr__(self) -> str:
        return repr(self._inner).removeprefix("Async")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for the settlements under way, up to the deadline, and closes the connections."""
        clean_up(self._inner.aclose)

    def check(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[CheckOptions],
    ) -> Admission:
        """Decides a request, and charges it at once. If interrupted, it may have been charged."""
        return run(lambda: self._inner.check(operation, keys, **options))

    def reserve(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[ReserveOptions],
    ) -> Hold:
        """Decides a request, and holds its charge until it is confirmed or released.

        If interrupted, it releases a reservation whose answer comes within 3 s.
        """
        return run(
            lambda: self._inner._reserve(Hold, operation, keys, options),
            undo=lambda hold: hold._release(strike=False),
        )

    def record(
        self,
        operation: str | None = None,
        keys: Keys | None = None,
        **options: Unpack[RecordOptions],
    ) -> Recorded:
        """Charges work that is done, which no limit refuses. It goes on though interrupted."""
        return run(lambda: self._inner._record(operation, keys, options))

    def usage(self, name: str, keys: Keys | None = None) -> Usage:
        """Reads one counter of the limit `name`."""
        return run(lambda: self._inner.usage(name, keys))

    def refund(
        self,
        name: str,
        keys: Keys,
        units: int,
        *,
        at: datetime | None = None,
        idempotency_key: str | None = None,
    ) -> Usage:
        """Gives back confirmed units of a quota, as when a thing that is owned is deleted."""
        refund = self._inner.refund
        return run(lambda: refund(name, keys, units, at=at, idempotency_key=idempotency_key))

    def reset(self, name: str, keys: Keys) -> Usage:
        """Clears one counter."""
        return run(lambda: self._inner.reset(name, keys))

    def counters(self, name: str, *, page_size: int | None = None) -> list[Usage]:
        """Lists the counters of the limit `name` that are in use, most used first."""
        return run(lambda: self._inner.counters(name, page_size=page_size))

    def grant(
        self, id: str, name: str, keys: Keys, units: int, **options: Unpack[GrantOptions]
    ) -> Grant:
        """Gives one counter of the quota `name` prepaid units. A repeat of `id` adds nothing."""
        return run(lambda: self._inner.grant(id, name, keys, units, **options))

    def void_grant(self, id: str) -> Grant:
        """Voids what is left of a grant."""
        return run(lambda: self._inner.void_grant(id))

    def grants(
        self, name: str | None = None, keys: Keys | None = None, *, page_size: int | None = None
    ) -> list[Grant]:
        """Lists the grants of this quota and these keys, oldest first."""
        return run(lambda: self._inner.grants(name, keys, page_size=page_size))

    def charges(self, **filters: Unpack[ChargeFilter]) -> ChargePage:
        """Reads a page of the journal."""
        return run(lambda: self._inner.charges(**filters))


@atexit.register
def finish_settlements() -> None:
    if any(engine.loop.is_closed() for engine in list(SETTLING)):
        log.error("an event loop was closed with settlements under way, which may not be charged")
    if loop := LOOPS.get(os.getpid()):
        engines = [engine for engine in list(SETTLING) if engine.loop is loop]
        if engines:
            run(lambda: asyncio.gather(*(engine.close() for engine in engines)))
