"""Why the work may not be done, or a reservation was not settled."""

from typing import Any

from ._answers import Json, Limit, limits_of, passed_on


class QuorateError(Exception):
    """A call did not succeed, after every retry that is safe and fits the deadline.

    No message holds a token or a key's value.
    """

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        vars(self).update(details)


class Refused(QuorateError):
    """A limit or a ban refused. Pass `status`, `headers` and `error` on to your own caller."""

    request_id: str
    refused_by: str | None
    """The name of the limit, or None for a ban."""
    status: int
    retry_after: float | None
    """In how many seconds the same request will fit. None if waiting cannot help."""
    error: Json
    """The policy's `error` object."""
    limits: list[Limit]
    headers: dict[str, str]
    may_have_spent: bool
    """An earlier attempt of this call had no clear answer, and may have been admitted."""


class RateLimited(Refused):
    """A rate limit is used up."""


class QuotaSpent(Refused):
    """A quota has too little left in this period."""


class CapReached(Refused):
    """A `forever` quota, which caps things owned, is full."""


class TooLarge(Refused):
    """The request is over a size limit."""


class NoSlot(Refused):
    """A concurrency limit has no free slot. A request with `wait` queues for one."""


class LockedOut(Refused):
    """A lockout has had too many failed attempts."""


class Banned(Refused):
    """An operator has banned these keys."""


class Replayed(QuorateError):
    """A request with your idempotency key was already admitted, so do not do the work again."""

    result: Any
    """What its confirm stored."""
    is_open: bool
    """It is not settled yet. A release or an expiry frees the key."""
    may_be_own: bool
    """It may be an attempt of this very call, for which nobody has done the work."""
    headers: dict[str, str]


class Conflict(QuorateError):
    """The idempotency key, or the grant's id, was used for another request."""


class Invalid(QuorateError):
    """Bad input or a bad setting, which changed nothing."""

    code: str = "invalid_request"


class Unauthorized(QuorateError):
    """The token is missing or wrong, or may not make this call."""


class DoesNotFit(QuorateError):
    """A confirm has too many units for a quota with `overage = "refuse"`."""


class Ended(QuorateError):
    """The reservation has already ended in another way."""

    code: str
    """`expired`, `already_confirmed`, `already_released` or `unknown_reservation`."""


class StateFull(QuorateError):
    """The cluster or a limit is at a cap on its state, or the account holds its share of that."""


class Unavailable(QuorateError):
    """No node decided within the deadline, or it was not safe to ask again."""

    may_have_spent: bool
    """An attempt had no clear answer, and may have taken effect."""


BY_KIND: dict[str | None, tuple[type[Refused], str]] = {
    "rate": (RateLimited, "the rate limit {} is used up"),
    "quota": (QuotaSpent, "the quota {} has too little left"),
    "cap": (CapReached, "the cap {} is reached"),
    "size": (TooLarge, "the request is over the size limit {}"),
    "concurrency": (NoSlot, "the concurrency limit {} has no free slot"),
    "lockout": (LockedOut, "locked out by {}"),
    "ban": (Banned, "the request's keys are banned"),
}
BY_CODE: dict[str, type[QuorateError]] = {
    "idempotency_conflict": Conflict,
    "unauthorized": Unauthorized,
    "forbidden": Unauthorized,
    "does_not_fit": DoesNotFit,
    "state_full": StateFull,
    "expired": Ended,
    "already_confirmed": Ended,
    "already_released": Ended,
    "unknown_reservation": Ended,
}


def refusal(status: int, body: Json, headers: dict[str, str], may_have_spent: bool) -> Refused:
    name, limits, wait_ms = body.get("refused_by"), limits_of(body), body.get("retry_after_ms")
    kind = body.get("kind") if name else "ban"
    if kind == "quota" and any(it.name == name and it.reset_at is None for it in limits):
        kind = "cap"
    error, message = BY_KIND.get(kind, (Refused, "refused by the limit {}"))
    return error(
        message.format(name),
        request_id=body.get("request_id"),
        refused_by=name,
        status=status,
        retry_after=None if wait_ms is None else wait_ms / 1000,
        error=body.get("error", {}),
        limits=limits,
        headers=passed_on(headers),
        may_have_spent=may_have_spent,
    )


def failure(code: str, message: str) -> QuorateError:
    return BY_CODE.get(code, Invalid)(message, code=code)
