"""Importing this gives `limits`, and so slowapi and Flask-Limiter, two storage schemes:

    quorate://[TOKEN@]HOST:PORT[,HOST:PORT]
    async+quorate://[TOKEN@]HOST:PORT[,HOST:PORT]

They serve its fixed and moving windows. The cluster's policy must include adapters.toml.
"""

import asyncio
import hashlib
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from limits.aio import storage as aio
from limits.errors import ConfigurationError
from limits.limits import GRANULARITIES
from limits.storage import MovingWindowSupport, Storage

from ._answers import Limit
from ._async import AsyncClient
from ._errors import Invalid, QuorateError, RateLimited, Refused, Unavailable
from ._request import Work
from ._settings import DEFAULT_DEADLINE, deadline_of
from ._thread import run

__all__ = ["AsyncQuorateStorage", "QuorateStorage"]

# Each is the name of a limit in adapters.toml, and of its operation.
FIXED, MOVING = "limits_fixed", "limits_moving"
MAX_KEY_BYTES = 1024
# The deadline once the cluster is known to be out of reach: one round of the nodes, and no pause.
OUTAGE_DEADLINE = 1.0


class Rate(NamedTuple):
    limit: int
    seconds: int

    def stated(self, name: str, cost: int) -> Work:
        return {"cost": cost, "limits": {name: {"limit": self.limit, "window": self.seconds}}}


class Outage(NamedTuple):
    """slowapi blocks its event loop for each hit, so a run of hits must not each wait a deadline.

    After a call that no node has decided, the next is brief. Those that come sooner than that
    call took fail at once, which leaves the application half of its time.
    """

    message: str
    asks_again_at: float


def rate_of(key: str) -> Rate:
    """A fixed window's store is not told the rate, but `limits` ends each key with it."""
    try:
        _, limit, multiples, unit = key.rsplit("/", 3)
        return Rate(int(limit), int(multiples) * GRANULARITIES[unit].GRANULARITY.seconds)
    except (KeyError, ValueError):
        raise Invalid("the key is not one that RateLimitItem.key_for made") from None


def keys_of(key: str) -> dict[str, str]:
    """Part of a key comes from the application's callers, so any text must do."""
    text = key.encode("utf-8", "backslashreplace")
    is_long = len(text) > MAX_KEY_BYTES
    return {"key": f"sha256:{hashlib.sha256(text).hexdigest()}" if is_long else text.decode()}


class Windows:
    """The work of both stores. Each hit states its limit, so the cluster itself refuses."""

    def __init__(self, uri: str, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - {"token", "authority", "deadline"}:
            message = "a Quorate store takes the options token, authority and deadline"
            raise ConfigurationError(f"{message}, and not {', '.join(sorted(unknown))}")
        token, _, nodes = uri.partition("://")[2].rpartition("@")
        if re.search(r"[^/]/\d+/?$", nodes):
            raise ConfigurationError("Quorate has no databases: end the URI with a node's port")
        try:
            # slowapi's options are all text.
            deadline = options.get("deadline", DEFAULT_DEADLINE)
            deadline = deadline_of(float(deadline) if isinstance(deadline, str) else deadline)
            self.client = AsyncClient(
                nodes,
                # A password's place, as in redis://:TOKEN@HOST, will do too.
                token=options.get("token") or unquote(token.removeprefix(":")),
                authority=options.get("authority"),
                deadline=deadline,
            )
        except (Invalid, ValueError) as error:
            raise ConfigurationError(str(error)) from None
        self._outage_deadline = min(deadline, OUTAGE_DEADLINE)
        self._outage: Outage | None = None

    async def incr(self, key: str, expiry: int, amount: int) -> int:
        # `limits` reads a count over its limit as a refusal, and any other as an admission.
        rate = Rate(rate_of(key).limit, expiry)
        try:
            state = await self._ask(FIXED, key, rate, amount)
        except Refused as refusal:
            state = state_of(refusal, rate.limit)
            # Other stores count a hit that does not fit, and applications charge work that is done
            # in this way. Dropping it would leave room for the same again, and again.
            if isinstance(refusal, RateLimited) and state.remaining:
                with suppress(QuorateError):
                    await self.client.record(FIXED, keys_of(key), **rate.stated(FIXED, amount))
            return max(state.used + amount, rate.limit + 1)
        return min(state.used, rate.limit)

    async def get(self, key: str) -> int:
        return (await self._look(FIXED, key, rate_of(key))).used

    async def get_expiry(self, key: str) -> float:
        rate = rate_of(key)
        return end_of(await self._look(FIXED, key, rate), rate.seconds)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int) -> bool:
        try:
            await self._ask(MOVING, key, Rate(limit, expiry), amount)
        except Refused:
            return False
        return True

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        state = await self._look(MOVING, key, Rate(limit, expiry))
        return (end_of(state, expiry) - expiry if state.used else time.time()), min(
            state.used, limit
        )

    async def check(self) -> bool:
        try:
            await self._look(FIXED, "", Rate(1, 1))
        except QuorateError:
            return False
        return True

    async def clear(self, key: str) -> None:
        keys = {**keys_of(key), "window_ms": str(rate_of(key).seconds * 1000)}
        await asyncio.gather(self.client.reset(FIXED, keys), self.client.reset(MOVING, keys))

    async def reset(self) -> int:
        count = 0
        for name in (FIXED, MOVING):
            for counter in await self.client.counters(name, page_size=1000):
                window = {"window_ms": str(counter.window_ms)} if counter.window_ms else {}
                await self.client.reset(name, {**counter.keys, **window})
                count += 1
        return count

    async def _look(self, name: str, key: str, rate: Rate) -> Limit:
        try:
            return await self._ask(name, key, rate, 0, dry_run=True)
        except Refused as refusal:
            return state_of(refusal, rate.limit)

    async def _ask(
        self, name: str, key: str, rate: Rate, cost: int, *, dry_run: bool = False
    ) -> Limit:
        start, outage = time.monotonic(), self._outage
        if outage and start < outage.asks_again_at:
            raise Unavailable(outage.message, may_have_spent=False)
        work = rate.stated(name, cost)
        if outage:
            work["deadline"] = self._outage_deadline
        try:
            admission = await self.client.check(name, keys_of(key), dry_run=dry_run, **work)
        except Unavailable as error:
            end = time.monotonic()
            self._outage = Outage(str(error), end + min(end - start, self._outage_deadline))
            raise
        except Refused:
            self._outage = None
            raise
        except Invalid as error:
            if error.code != "unknown_operation":
                raise
            message = f"the policy has no operation `{name}`: add adapters.toml to it"
            raise Invalid(message, code=error.code) from None
        self._outage = None
        # No limit applies to a key that the policy exempts.
        return next(iter(admission.limits), Limit(name="", limit=None, remaining=None, used=0))


def state_of(refusal: Refused, limit: int) -> Limit:
    """A ban has no counter. It must read as a full one, since an error may let the request in."""
    return next(iter(refusal.limits), Limit(name="", limit=limit, remaining=0, used=limit))


def end_of(state: Limit, window: int) -> float:
    if state.reset_at and state.used:
        return state.reset_at.timestamp()
    # A limit of 0 and a ban have no end, and `Retry-After: 0` would invite a retry at once.
    return time.time() + (window if state.remaining == 0 else 0)


class QuorateStorage(Storage, MovingWindowSupport):
    """`quorate://`. Its options are the `token`, `authority` and `deadline` of `quorate.Client`."""

    STORAGE_SCHEME = ["quorate"]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: object) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions)
        self._windows = Windows(uri, options)
        # `flask limiter config` prints it.
        self.storage = self._windows.client

    @property
    def base_exceptions(self) -> type[Exception]:
        return QuorateError

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return run(lambda: self._windows.incr(key, expiry, amount))

    def get(self, key: str) -> int:
        return run(lambda: self._windows.get(key))

    def get_expiry(self, key: str) -> float:
        return run(lambda: self._windows.get_expiry(key))

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return run(lambda: self._windows.acquire_entry(key, limit, expiry, amount))

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return run(lambda: self._windows.get_moving_window(key, limit, expiry))

    def check(self) -> bool:
        return run(self._windows.check)

    def clear(self, key: str) -> None:
        run(lambda: self._windows.clear(key))

    def reset(self) -> int:
        return run(self._windows.reset)


class AsyncQuorateStorage(aio.Storage, aio.MovingWindowSupport):
    """`async+quorate://`, with the options of `QuorateStorage`."""

    STORAGE_SCHEME = ["async+quorate"]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: object) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions)
        self._windows = Windows(uri, options)
        self.storage = self._windows.client

    @property
    def base_exceptions(self) -> type[Exception]:
        return QuorateError

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return await self._windows.incr(key, expiry, amount)

    async def get(self, key: str) -> int:
        return await self._windows.get(key)

    async def get_expiry(self, key: str) -> float:
        return await self._windows.get_expiry(key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return await self._windows.acquire_entry(key, limit, expiry, amount)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return await self._windows.get_moving_window(key, limit, expiry)

    async def check(self) -> bool:
        return await self._windows.check()

    async def clear(self, key: str) -> None:
        await self._windows.clear(key)

    async def reset(self) -> int:
        return await self._windows.reset()
