"""Keeps a node from calling any address that was generated.

A member's address becomes the decoy that the test holds, and a policy loses its `[notify]`.
"""

import json
import os
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from schemathesis import Case

DECOY = os.environ["SPEC_DECOY"]


def confine(case: Case) -> None:
    body = case.body
    if case.path.startswith("/v1/members"):
        if isinstance(body, dict) and isinstance(body.get("address"), str):
            case.body = {**body, "address": DECOY}
        elif isinstance(body, bytes) and names_an_address(body):
            case.body = b"{"
    elif case.path == "/v1/policy" and may_notify(repr(body).encode().replace(b"\\n", b"")):
        text = body if isinstance(body, str) else ""
        case.body = text.replace("\\", "/").replace("notify", "-")


def names_an_address(body: bytes) -> bool:
    try:
        fields = json.loads(body)
    except ValueError:
        return False
    address = fields.get("address") if isinstance(fields, dict) else None
    return isinstance(address, str) and address != DECOY


def may_notify(policy: bytes) -> bool:
    """An escape could spell the word too."""
    return b"notify" in policy or b"\\" in policy


def is_confined(request: PreparedRequest) -> bool:
    url = urlsplit(request.url or "")
    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    return (
        url.hostname == "127.0.0.1"
        and isinstance(body, bytes)
        and not (url.path.startswith("/v1/members") and names_an_address(body))
        and not (url.path == "/v1/policy" and may_notify(body))
    )


def guard_the_transport() -> None:
    """Judges the very bytes that would be sent, so that a gap in `confine` fails the run."""
    send = HTTPAdapter.send

    def guarded(adapter: HTTPAdapter, request: PreparedRequest, **options: Any) -> Response:  # noqa: ANN401
        if not is_confined(request):
            raise RuntimeError(f"not sent: {request.method} {request.url} {request.body!r}")
        return send(adapter, request, **options)

    HTTPAdapter.send = guarded  # type: ignore[method-assign, assignment]
