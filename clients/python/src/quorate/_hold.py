"""An open reservation, and how it ends.

The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
task, which outlives a caller who stops waiting. They last a bounded time, and a cluster that is
out of reach makes no new reservations.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from time import monotonic

from ._answers import Admission, Json
from ._engine import Engine, log
from ._errors import DoesNotFit, Ended, Invalid, QuorateError, Unavailable
from ._node import Call, Reply
from ._request import Seconds, encode, segment, to_ms, without_none
from ._settlement import Settlement

# How long after its expiry the cluster still takes a reservation's confirm.
LATE_CONFIRM = 3600
# How long a failure waits for its release, so that a prompt retry finds its key and slot free.
# After that the release goes on alone.
RELEASE_PATIENCE = 2.0
# Bounds how often a reservation is extended.
LEAST_TTL = 1.0


class BaseHold:
    """What `Hold` and `AsyncHold` share. Its private methods run on an event loop."""

    # A misspelt attribute would pass in silence, and the estimate be charged.
    __slots__ = (
        "__weakref__",
        "_closing",
        "_confirming",
        "_decision",
        "_find_engine",
        "_held_amounts",
        "_held_units",
        "_is_to_confirm",
        "_persisting",
        "_releasing",
        "admission",
        "amounts",
        "id",
        "result",
        "strike",
        "uncharged",
        "units",
    )

    id: str
    """Its id in the HTTP API."""
    admission: Admission
    """The decision that made it."""
    units: int | None
    """Set it, and the confirm charges this in place of the units reserved."""
    amounts: dict[str, int]
    """The amounts that the confirm charges. One that is not here keeps its reserved value."""
    result: object
    """Up to 4 KiB of JSON, which the confirm stores for repeats of your idempotency key."""
    strike: bool
    """Whether a lockout counts a release as a failed guess, as it does by default."""
    uncharged: dict[str, int]
    """After the confirm, what did not fit each quota that has `overage = "cap"`."""

    def __init__(self, engine: Callable[[], Engine], reply: Reply) -> None:
        self.id = reply.body["reservation"]["id"]
        self.admission = Admission(reply.body, reply.headers)
        self.units, self.amounts, self.result, self.strike = None, {}, None, True
        self.uncharged = {}
        # It may be settled on another loop than the one that made it, or in a forked child.
        self._find_engine = engine
        self._decision: Json = reply.body
        # The totals that it was extended to. A confirm states them, since an attempt at an earlier
        # extend may reach the cluster late, and set the hold back.
        self._held_units: int | None = None
        self._held_amounts: dict[str, int] = {}
        # What the caller has last asked for, which stands though they never awaited it.
        self._is_to_confirm: bool | None = None
        self._confirming: asyncio.Task[None] | None = None
        self._persisting: Settlement[None] | None = None
        self._releasing: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, admission={self.admission!r})"

    @property
    def _engine(self) -> Engine:
        return self._find_engine()

    @property
    def _is_settling(self) -> bool:
        return self._confirming is not None or self._releasing is not None

    @property
    def _ttl(self) -> float:
        """How long it was to last, after any delay."""
        start = datetime.fromisoformat(self._decision["decided_at"])
        end = datetime.fromisoformat(self._decision["reservation"]["expires_at"])
        return max((end - start).total_seconds() - self.admission.delay, 0)

    def _mean_to_confirm(
        self, units: int | None, amounts: Mapping[str, int] | None, result: object
    ) -> None:
        self.units = self.units if units is None else units
        self.amounts = {**self.amounts, **(amounts or {})}
        self.result = self.result if result is None else result
        self._is_to_confirm = True

    def _mean_to_release(self, strike: bool | None) -> None:
        self.strike = self.strike if strike is None else strike
        self._is_to_confirm = False

    def _confirm(self) -> asyncio.Task[None]:
        async def confirm() -> None:
            try:
                await self._send_confirm(body, self._engine.deadline)
            except Unavailable:
                self._persist([body, *self._fallbacks(body)])
                raise

        body = self._confirm_body()
        self._confirming = self._engine.spawn(confirm())
        return self._confirming

    def _release(self, strike: bool | None = None) -> asyncio.Task[None]:
        async def release() -> None:
            try:
                await self._send("release", {"strike": self.strike}, self._engine.deadline)
            except Ended as ended:
                if ended.code != "expired":
                    raise

        self._mean_to_release(strike)
        if self._persisting is not None:
            self._persisting.stop()
        self._releasing = self._engine.spawn(release())
        return self._releasing

    async def _extend(
        self, ttl: Seconds | None, units: int | None, amounts: Mapping[str, int] | None
    ) -> None:
        ttl_ms = None if ttl is None else to_ms("ttl", ttl)
        amounts = None if amounts is None else dict(amounts)
        body = without_none(ttl_ms=ttl_ms, units=units, amounts=amounts)
        await self._send("extend", body, self._engine.deadline)
        self._held_units = self._held_units if units is None else units
        self._held_amounts |= amounts or {}

    def _close(self, *, has_failed: bool) -> asyncio.Task[None]:
        """Ends its scope. It raises only the error of a confirm that it began itself."""
        if self._closing is None:
            is_to_confirm = not has_failed if self._is_to_confirm is None else self._is_to_confirm
            if self._confirming is not None and self._releasing is None:
                closing = self._follow(self._confirming, is_own=False)
            elif not is_to_confirm or self._releasing is not None:
                closing = self._await_release(self._releasing or self._release())
            else:
                closing = self._follow(self._confirm(), is_own=True)
            self._closing = self._engine.spawn(closing)
        return self._closing

    async def _keep_open(self) -> None:
        """Extends it each time that half of its ttl has passed, until it is settled."""
        ttl = max(self._ttl, LEAST_TTL)
        await asyncio.sleep(self.admission.delay + self._ttl / 2)
        while not self._is_settling:
            try:
                await self._extend(ttl, None, None)
            except Unavailable:
                await asyncio.sleep(LEAST_TTL / 2)
            except QuorateError:
                # One that has expired can still be confirmed.
                return
            else:
                await asyncio.sleep(ttl / 2)

    async def _await_release(self, releasing: asyncio.Task[None]) -> None:
        # If it fails, the reservation expires.
        if not releasing.done():
            await asyncio.wait([releasing], timeout=RELEASE_PATIENCE)

    async def _follow(self, confirming: asyncio.Task[None], *, is_own: bool) -> None:
        try:
            await confirming
        except QuorateError as error:
            if isinstance(error, DoesNotFit | Invalid):
                # The caller may have set other units since.
                body = self._confirm_body()
                persisting = self._persist(([] if is_own else [body]) + self._fallbacks(body))
                await asyncio.wait([persisting], timeout=self._engine.deadline)
            if is_own:
                raise

    def _persist(self, bodies: list[Json]) -> asyncio.Task[None]:
        """The work is done, so this outlasts an outage. It charges the first body that is taken."""

        async def persist() -> None:
            try:
                for body in bodies:
                    with suppress(DoesNotFit, Invalid):
                        if self._releasing is None:
                            await self._send_confirm(body, self._ttl + LATE_CONFIRM)
                        return
            except QuorateError as error:
                log.error("the reservation %s may not be charged: %s", self.id, error)
            except asyncio.CancelledError:
                if self._releasing is None and self._persisting is task:
                    log.error("the reservation %s may not be charged: its loop ended", self.id)
                raise

        if self._persisting is not None:
            self._persisting.stop()
        task = self._persisting = self._engine.spawn(persist())
        return task

    def _confirm_body(self) -> Json:
        units = self._held_units if self.units is None else self.units
        amounts = {**self._held_amounts, **self.amounts} or None
        return without_none(units=units, amounts=amounts, result=self.result)

    def _fallbacks(self, body: Json) -> list[Json]:
        """What to confirm if `body` is refused: the same with no result, and then what is held."""
        work = {name: value for name, value in body.items() if name != "result"}
        held = without_none(units=self._held_units, amounts=self._held_amounts or None)
        return [*(it for it in (work, held) if it and it != body), {}]

    async def _send_confirm(self, body: Json, seconds: float) -> None:
        self.uncharged = (await self._send("confirm", body, seconds)).get("uncharged", {})

    async def _send(self, verb: str, body: Json, seconds: float) -> Json:
        target = f"/v1/reservations/{segment(self.id)}/{verb}"
        call = Call("POST", target, encode(body), "state", monotonic() + seconds, is_batchable=True)
        return await self._engine.repeat(call)
