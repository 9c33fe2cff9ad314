"""What the ledger keeps of a request and its response, so that a repeat gets the same.

Applications of different versions share these records for 24 hours, so a change of either form
turns their repeats into conflicts.
"""

import asyncio
import base64
import fnmatch
import hashlib
import ipaddress
import re
from collections.abc import Iterable
from typing import Any

from .._request import Request, encode
from ._head import path_of
from ._types import Message, Receive, Response, Scope, decoded

# So much of a request's body is held before it is admitted. Its length stands for the rest.
HASHED_BYTES = 64 << 10
READ_TIMEOUT = 30
MAX_RESULT_BYTES = 4 << 10
# Those that describe the content. A cookie is never stored.
KEPT_HEADERS = re.compile(
    "cache-control|content-(disposition|encoding|language|type)|etag|last-modified|location"
)
# Any header may be a credential, but for these, which tell how one attempt travelled.
OF_AN_ATTEMPT = """
    accept* baggage b3 cache-control cf-ray connection content-length date expect forwarded host
    idempotency-key keep-alive newrelic origin pragma priority referer sec-* te transfer-encoding
    user-agent via x-amz-cf-id x-b3-* x-datadog-* x-envoy-external-address x-forwarded-host
    x-forwarded-port x-forwarded-server x-request-start *-ip *attempt* *correlation* *forwarded-for
    *request-id *requestid *retry* *timeout* *timestamp *trace*
"""
IS_OF_AN_ATTEMPT = re.compile("|".join(map(fnmatch.translate, OF_AN_ATTEMPT.split()))).match


async def fingerprint(scope: Scope, receive: Receive, read: list[Message]) -> str:
    """A hash of the method, the path, the query and the body. It adds what it takes to `read`."""
    start, has_more = bytearray(), True
    async with asyncio.timeout(READ_TIMEOUT):
        while has_more and len(start) <= HASHED_BYTES:
            message = await receive()
            if message["type"] != "http.request":
                raise ConnectionError
            start += message.get("body", b"")
            has_more = message.get("more_body", False)
    read.append({"type": "http.request", "body": bytes(start), "more_body": has_more})
    is_cut = len(start) > HASHED_BYTES
    length = dict(decoded(scope["headers"])).get("content-length", "") if is_cut else ""
    query = scope.get("query_string", b"")
    return digest([scope["method"], path_of(scope), query, length, bytes(start[:HASHED_BYTES])])


def bind(asked: Request, content: str, user: str | None, scope: Scope) -> None:
    """Ties the idempotency key to who sent it, so that a stored response goes to nobody else.

    With no `user`, a second user cannot be told from a retry with a renewed token. That request
    can neither be run nor replayed, so it becomes a conflict.
    """
    if user is not None:
        asked["idempotency_key"] = digest([str(user), asked["idempotency_key"] or ""])
        asked["fingerprint"] = content
        return
    # `idempotency_per` may leave out the key that names the user. A retry may have a new address.
    keys = sorted((name, str(value)) for name, value in (asked.get("keys") or {}).items())
    headers = sorted(decoded(scope["headers"]), key=lambda header: header[0])
    by_keys = digest(text for key in keys if not is_address(key[1]) for text in key)
    by_headers = digest(text for it in headers if not IS_OF_AN_ATTEMPT(it[0]) for text in it)
    asked["fingerprint"] = digest([content, by_keys, by_headers])


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def digest(parts: Iterable[str | bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        content = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        total.update(len(content).to_bytes(8, "little") + content)
    return base64.b64encode(total.digest()).decode()


def stored(start: Message, body: bytes) -> dict[str, Any] | None:
    """The response as a reservation's result, if it fits and may be stored."""
    headers = decoded(start.get("headers", ()))
    controls = ",".join(value for name, value in headers if name == "cache-control")
    if "no-store" in controls.lower():
        return None
    try:
        content = {"text": body.decode()}
    except UnicodeDecodeError:
        content = {"base64": base64.b64encode(body).decode()}
    kept = {name: value for name, value in headers if KEPT_HEADERS.fullmatch(name)}
    result = {"status": start["status"], "headers": kept, "body": content}
    return result if len(encode(result)) <= MAX_RESULT_BYTES else None


def restored(result: Any) -> Response | None:  # noqa: ANN401
    """None if the result is not a response that `stored` made."""
    try:
        content, headers = result["body"], result["headers"]
        body = (
            content["text"].encode() if "text" in content else base64.b64decode(content["base64"])
        )
        kept = {name: str(it) for name, it in headers.items() if KEPT_HEADERS.fullmatch(name)}
        return Response(int(result["status"]), kept, body)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
