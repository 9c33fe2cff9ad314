"""The responses that the middleware gives in the handler's place. None names a node."""

import json

from .._engine import log
from .._errors import (
    Conflict,
    DoesNotFit,
    Invalid,
    QuorateError,
    Refused,
    Replayed,
    StateFull,
    Unavailable,
)
from ._repeats import restored
from ._types import Response

# Bad input that an application's own callers can cause. Any other is a fault in its setup.
CALLERS_FAULTS = {
    "invalid_request",
    "missing_key",
    "missing_size",
    "no_route",
    "idempotency_unsupported",
    "body_too_large",
}
JSON = {"content-type": "application/json"}
SOON = {"retry-after": "1"}


def not_admitted(request_id: str, error: QuorateError) -> Response:
    if isinstance(error, Refused):
        body = json.dumps({"error": error.error}).encode()
        return Response(error.status, error.headers | JSON, body)
    if isinstance(error, Replayed):
        response = replayed(request_id, error)
        return response._replace(headers=error.headers | response.headers)
    if isinstance(error, Conflict):
        message = "this idempotency key was used for another request, or by another caller"
        return failure(request_id, 422, "idempotency_conflict", message)
    if isinstance(error, Invalid) and error.code in CALLERS_FAULTS:
        return failure(request_id, 403 if error.code == "no_route" else 400, error.code, str(error))
    log.error("the request %s was not run: %s", request_id, error)
    if isinstance(error, Unavailable | StateFull):
        message = "the request's limits cannot be checked now, so it was not run"
        return failure(request_id, 503, "unavailable", message, SOON)
    message = "the request's limits are not set up properly, so it was not run"
    return failure(request_id, 500, "misconfigured", message)


def replayed(request_id: str, replay: Replayed) -> Response:
    if replay.is_open:
        message = "a request with this idempotency key has not ended yet"
        return failure(request_id, 409, "in_progress", message, SOON)
    message = "a request with this idempotency key was done, and its response was not kept"
    response = restored(replay.result) or failure(request_id, 409, "already_done", message)
    return response._replace(headers=response.headers | {"idempotent-replayed": "true"})


def not_confirmed(request_id: str, error: QuorateError) -> Response:
    if isinstance(error, DoesNotFit):
        message = "the request was run, but took more units than are left"
        return failure(request_id, 429, "does_not_fit", message)
    if isinstance(error, Invalid):
        # Not a 503, which invites a retry that would run and be charged again.
        message = "the request was run, but what it used was not stated properly"
        return failure(request_id, 500, "misconfigured", message)
    message = "the request was run, but its charge was not confirmed"
    return failure(request_id, 503, "not_confirmed", message)


def ambiguous_path(request_id: str) -> Response:
    message = "the path holds an encoded slash, a dot segment or an empty segment"
    return failure(request_id, 400, "invalid_request", message)


def unreadable_request(request_id: str) -> Response:
    return failure(request_id, 400, "invalid_request", "the request's body could not be read")


def failure(
    request_id: str, status: int, code: str, message: str, headers: dict[str, str] | None = None
) -> Response:
    body = json.dumps({"request_id": request_id, "error": {"code": code, "message": message}})
    return Response(status, JSON | {"x-request-id": request_id} | (headers or {}), body.encode())
