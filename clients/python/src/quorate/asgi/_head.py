"""What a reserve takes from the head of an HTTP request."""

import re
from urllib.parse import quote, unquote

from .._request import Request
from ._types import Scope, decoded

SAFE_METHODS = {"GET", "HEAD", "OPTIONS", "TRACE"}
# As a query parameter, it stands for the header where only a path can be sent.
OVERRIDE = "x-http-method-override"
OVERRIDE_HEADERS = {OVERRIDE, "x-http-method", "x-method-override"}
MAX_OVERRIDES = 3


def with_http(described: Request, scope: Scope) -> Request:
    """Adds what `described` leaves out: the route, the size, the id and the idempotency key."""
    asked, headers = described.copy(), dict(reversed(decoded(scope["headers"])))
    if asked.get("operation") is None:
        path = asked.get("path") or path_of(scope)
        for method in overrides(scope):
            path += f"{'&' if '?' in path else '?'}{OVERRIDE}={method}"
        asked["method"], asked["path"] = asked.get("method") or scope["method"], path
    if re.fullmatch(r"[0-9]{1,19}", length := headers.get("content-length", "")):
        asked.setdefault("size", int(length))
    if scope["method"] not in SAFE_METHODS:
        asked.setdefault("idempotency_key", headers.get("idempotency-key") or None)
    asked.setdefault("request_id", headers.get("x-request-id"))
    return asked


def path_of(scope: Scope) -> str:
    """As it was sent, since decoding hides an encoded slash, and makes a `?` of `%3F`."""
    raw = scope.get("raw_path")
    return quote(raw.partition(b"?")[0], "/%:@!$&'()*+,;=") if raw else quote(scope["path"])


def overrides(scope: Scope) -> list[str]:
    """The other methods that a request names, up to one more than it may.

    Frameworks differ on which counts, so the request is never cheaper than a route of any.
    """
    method, query = scope["method"].upper(), scope.get("query_string", b"").decode("latin-1")
    names = {OVERRIDE, "_method"} if method == "POST" else {OVERRIDE}
    pairs = (pair.partition("=") for pair in re.split("[&;#]", query))
    lists = [unquote(value) for name, _, value in pairs if unquote(name) in names]
    lists += [value for name, value in decoded(scope["headers"]) if name in OVERRIDE_HEADERS]
    named = (word.strip() for words in lists for word in re.split("[,+]", words))
    found = dict.fromkeys(word.upper() for word in named if re.fullmatch("[A-Za-z0-9_-]+", word))
    return [other for other in found if other != method][: MAX_OVERRIDES + 1]


def is_ambiguous(path: str) -> bool:
    """Whether the cluster, which normalises a path, could pick another route than the application.

    The caller could then choose what is charged, and to whom.
    """
    path = path.partition("?")[0]
    segments = map(unquote, path.split("/"))
    return "//" in path or any("/" in it or "\\" in it or it in {".", ".."} for it in segments)
