"""What the cluster answers, as callers see it."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

PASSED_ON = {"ratelimit", "ratelimit-policy", "retry-after", "x-request-id"}
# The policy chooses what comes before these.
SUFFIXES = ("-limit", "-remaining", "-warning", "-used", "-cost", "-reset", "-scope", "-subject")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    """Where one limit stands. `limit` and `remaining` are None if it is unlimited."""

    name: str
    kind: str | None = None
    limit: int | None
    remaining: int | None
    used: int
    reset_at: datetime | None = None
    shadow: bool = False
    would_refuse: bool = False


class Admission:
    """An admitted request, whose work may be done."""

    # Most callers look at none of it, so each part is read when it is asked for.
    __slots__ = ("_body", "_headers")

    def __init__(self, body: Json, headers: dict[str, str]) -> None:
        self._body = body
        self._headers = headers

    @property
    def request_id(self) -> str:
        """The id under which the node logged the decision."""
        return str(self._body["request_id"])

    @property
    def operation(self) -> str:
        """The operation that was named, or that the route picked."""
        return str(self._body["operation"])

    @property
    def cost(self) -> int:
        """The units charged, or held."""
        return int(self._body["cost"])

    @property
    def delay(self) -> float:
        """Under `on_exceed = "delay"`, the seconds to wait before the work. The client has not."""
        return int(self._body.get("delay_ms", 0)) / 1000

    @property
    def limits(self) -> list[Limit]:
        """Each limit that applied, after the decision."""
        return limits_of(self._body)

    @property
    def headers(self) -> dict[str, str]:
        """The headers to pass on to your own caller, such as `ratelimit-remaining`."""
        return passed_on(self._headers)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}(operation={self.operation!r}, cost={self.cost}, limits={self.limits})"


class Recorded(Admission):
    """Work that was charged after it was done."""

    __slots__ = ()

    @property
    def replayed(self) -> bool:
        """Your idempotency key had been recorded before, so this call added nothing."""
        return bool(self._body.get("replayed"))

    @property
    def uncharged(self) -> dict[str, int]:
        """What did not fit each quota that has `overage = "cap"`."""
        return dict(self._body.get("uncharged", {}))


@dataclass(frozen=True, slots=True, kw_only=True)
class Balance:
    """What is left of a grant that can be spent now."""

    id: str
    remaining: int
    expires_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Period:
    """A closed period of a quota."""

    start: datetime
    end: datetime
    limit: int | None
    used: int
    confirmed: int
    reserved: int
    granted: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """One counter. `limit` and `remaining` are None if it is unlimited."""

    name: str
    kind: str
    keys: dict[str, str] = field(repr=False)
    window_ms: int | None = None
    limit: int | None
    used: int
    confirmed: int
    reserved: int
    remaining: int | None
    top_up: int = 0
    reset_at: datetime | None = None
    grants: list[Balance]
    history: list[Period]


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """Prepaid units of one counter of a quota."""

    id: str
    name: str
    keys: dict[str, str] = field(repr=False)
    units: int
    spent: int
    reserved: int
    remaining: int
    expired: int
    voided: int
    priority: int
    starts_at: datetime
    expires_at: datetime | None = None
    voided_at: datetime | None = None
    note: str | None = None
    replayed: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """A line of the journal. `quotas` has its units by quota, which a refund makes negative."""

    id: str
    type: str
    at: datetime
    decided_at: datetime
    operation: str | None = None
    request_id: str | None = None
    reservation: str | None = None
    keys: dict[str, str] = field(repr=False)
    labels: dict[str, str]
    quotas: dict[str, int]
    amounts: dict[str, int] = field(default_factory=dict)
    uncharged: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChargePage:
    """Store `next_cursor` together with what you make of `charges`, and each is read once."""

    charges: list[Charge]
    next_cursor: str
    has_more: bool


def read(kind: type[T], body: Json) -> T:
    """Leaves out the fields of a newer node."""
    values = {it.name: body[it.name] for it in fields(kind) if it.name in body}  # type: ignore[arg-type]
    for name, value in values.items():
        if value is not None and (name in {"at", "start", "end"} or name.endswith("_at")):
            values[name] = datetime.fromisoformat(value)
    return kind(**values)


def limits_of(body: Json) -> list[Limit]:
    return [read(Limit, it) for it in body.get("limits", ())]


def usage_of(body: Json) -> Usage:
    grants = [read(Balance, it) for it in body.get("grants", ())]
    history = [read(Period, it) for it in body.get("history", ())]
    return read(Usage, {**body, "grants": grants, "history": history})


def passed_on(headers: dict[str, str]) -> dict[str, str]:
    lowered = ((name.lower(), value) for name, value in headers.items())
    return {name: value for name, value in lowered if name in PASSED_ON or name.endswith(SUFFIXES)}
