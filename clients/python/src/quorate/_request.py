"""What a caller asks for, and its JSON. The cluster judges the values."""

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any, TypedDict
from urllib.parse import quote, urlencode
from uuid import UUID

from ._answers import Json
from ._errors import Invalid

Keys = Mapping[str, str | int | UUID]
Seconds = float | timedelta


class StatedLimit(TypedDict, total=False):
    """The value of a limit that has `from_request`."""

    limit: int
    window: Seconds


class Work(TypedDict, total=False):
    """What a check, a reserve and a record all take. None is the same as leaving it out."""

    method: str | None
    path: str | None
    """With `method`, it picks the operation by the policy's routes."""
    cost: int | None
    amounts: Mapping[str, int] | None
    limits: Mapping[str, StatedLimit] | None
    labels: Mapping[str, str] | None
    idempotency_key: str | None
    """Your own key, which also covers your own retries, for 24 hours."""
    fingerprint: str | None
    request_id: str | None
    deadline: Seconds | None
    """How long this call may take, in place of the client's deadline."""


class Asking(Work, total=False):
    size: int | None
    wait: Seconds | None
    """How long the node may queue the request for room. It is added to the client's deadline."""
    wait_out_rates: bool
    """After a rate's refusal, wait as advertised and ask again, twice at most."""


class CheckOptions(Asking, total=False):
    dry_run: bool


class ReserveOptions(Asking, total=False):
    ttl: Seconds | None


class RecordOptions(Work, total=False):
    at: datetime | None


class Request(ReserveOptions, total=False):
    """The arguments of `reserve`, as the middleware's `describe` gives them."""

    operation: str
    keys: Keys


class GrantOptions(TypedDict, total=False):
    starts_at: datetime | None
    expires_at: datetime | None
    priority: int | None
    note: str | None


class ChargeFilter(TypedDict, total=False):
    after: str | None
    """A page's `next_cursor`, or a charge's id."""
    account: str | None
    name: str | None
    """Only the charges that this quota has a part in."""
    start: date | None
    end: date | None
    """Only those from `start`, and before `end`. A plain date is in UTC."""
    page_size: int | None


OPTIONS: dict[str, frozenset[str]] = {
    "check": CheckOptions.__optional_keys__,
    "reserve": ReserveOptions.__optional_keys__,
    "record": RecordOptions.__optional_keys__,
    "grant": GrantOptions.__optional_keys__,
    "charges": ChargeFilter.__optional_keys__,
}
TIMES = {"at", "starts_at", "expires_at"}
NOT_SENT = {"request_id", "deadline", "wait_out_rates"}


def given(call: str, options: Mapping[str, Any]) -> Json:
    """The options that are set. `**options` would let a misspelt one pass in silence."""
    if unknown := options.keys() - OPTIONS[call]:
        raise TypeError(f"{call}() got an unexpected keyword argument {min(unknown)!r}")
    for name in options.keys() & TIMES:
        need_time(name, options[name])
    return without_none(**options)


def need_time(name: str, value: object) -> None:
    if isinstance(value, date) and not isinstance(value, datetime):
        raise Invalid(f"{name}: must be a datetime with a time zone, and not a date")


def without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def body_of(
    call: str, operation: str | None, keys: Keys | None, options: Mapping[str, Any]
) -> Json:
    # A retry must be the same request, whatever the caller has since done with its dictionaries.
    body: Json = {"keys": {**keys} if keys else {}}
    if operation is not None:
        body["operation"] = operation
    if options:
        for name, value in given(call, options).items():
            if name in {"ttl", "wait"}:
                body[f"{name}_ms"] = to_ms(name, value)
            elif name == "limits":
                body[name] = {limit: stated(it) for limit, it in value.items()}
            elif name in {"amounts", "labels"}:
                body[name] = {**value}
            elif name not in NOT_SENT:
                body[name] = value
    return body


def stated(limit: StatedLimit) -> Json:
    body: Json = dict(limit)
    if "window" in body:
        body["window_ms"] = to_ms("window", body.pop("window"))
    return body


def to_seconds(name: str, time: object) -> float:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise Invalid(f"{name}: must be a timedelta or a number of seconds, and not negative")
    return seconds


def to_ms(name: str, time: object) -> int:
    """A time that is not zero stays so."""
    seconds = to_seconds(name, time)
    return max(round(seconds * 1000), 1) if seconds else 0


def plain(value: object) -> object:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise Invalid("a datetime needs a time zone")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


ENCODER = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=plain
)


def encode(body: object) -> bytes:
    try:
        return ENCODER.encode(body).encode()
    except UnicodeError:
        raise Invalid("the request holds text that is not Unicode") from None
    except (TypeError, ValueError) as error:
        raise Invalid(f"the request cannot be sent: {error}") from None


def segment(name: str) -> str:
    # However these are encoded, a URL's reader takes them for another route.
    if name in {"", ".", ".."}:
        raise Invalid(f"`{name}` cannot be a name")
    return quote(name, safe="")


def with_query(path: str, keys: Keys | None, **query: object) -> str:
    values = {name: plain(it) if isinstance(it, date) else it for name, it in query.items()}
    pairs = [pair for pair in [*(keys or {}).items(), *values.items()] if pair[1] is not None]
    return f"{path}?{urlencode(pairs, quote_via=quote)}" if pairs else path
