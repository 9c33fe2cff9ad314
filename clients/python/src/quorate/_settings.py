"""A client's settings, as people type them."""

import os
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ._errors import Invalid
from ._request import Seconds, to_seconds

DEFAULT_NODE = "127.0.0.1:7400"
# Room for a node that hangs, a change of leader and two pauses.
DEFAULT_DEADLINE = 10.0

Authority = str | os.PathLike[str] | ssl.SSLContext


@dataclass(frozen=True)
class Address:
    url: str
    host: str
    port: int
    path: str
    tls: ssl.SSLContext | None
    headers: str = field(repr=False)
    """Those of every request, the token among them."""


def addresses(
    nodes: str | Iterable[str], token: str | None, authority: Authority | None
) -> list[Address]:
    token = (token or "").removeprefix("\ufeff").strip()
    if not token.isprintable():
        raise Invalid("the token holds a control character")
    headers = "User-Agent: quorate-python\r\n"
    headers += f"Authorization: Bearer {token}\r\n" if token else ""
    tls = None if authority is None else trusting(authority)
    urls = [url.strip() for url in (nodes.split(",") if isinstance(nodes, str) else nodes)]
    # These two do not quote the address, since that is where people put a token.
    if any("@" in url for url in urls):
        raise Invalid("a URL takes no user name or password")
    if any("?" in url or "#" in url for url in urls):
        raise Invalid("a node's URL must end before the `?` or `#`")
    if not any(urls):
        raise Invalid("no URL was given")
    return [address(url, headers, tls) for url in urls if url]


def address(text: str, headers: str, tls: ssl.SSLContext | None) -> Address:
    try:
        url = urlsplit(text if "://" in text else f"{'https' if tls else 'http'}://{text}")
        host, port, netloc = url.hostname, url.port, url.netloc.encode("idna").decode()
    except ValueError as error:
        raise Invalid(f"`{text}` is not a node's URL: {error}") from None
    if url.scheme not in {"http", "https"}:
        raise Invalid(f"`{text}` is not a node's URL: only http:// and https:// are supported")
    if not host or re.search(r"[\x00-\x20]", netloc):
        raise Invalid(f"`{text}` is not a node's URL: it has no valid host")
    path, is_tls = quote(url.path.rstrip("/"), safe="/%"), url.scheme == "https"
    return Address(
        url=f"{url.scheme}://{netloc}{path}",
        host=host,
        port=(443 if is_tls else 80) if port is None else port,
        path=path,
        tls=(tls or ssl.create_default_context()) if is_tls else None,
        headers=f"Host: {netloc}\r\n{headers}",
    )


def trusting(authority: Authority) -> ssl.SSLContext:
    if isinstance(authority, ssl.SSLContext):
        return authority
    try:
        content = Path(authority).read_bytes()
    except OSError as error:
        raise Invalid(f"the authority's file cannot be read: {error.strerror}") from None
    # An editor may have saved it with a byte-order mark, or as UTF-16.
    pem = content.replace(b"\0", b"").decode("ascii", "ignore")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise Invalid("the authority holds no PEM certificate") from None
    return context


def deadline_of(deadline: Seconds) -> float:
    if not (seconds := to_seconds("deadline", deadline)):
        raise Invalid("the deadline must be more than zero")
    return seconds


def from_env() -> dict[str, Any]:
    """The variables that the `quorate` command reads."""
    return {
        "nodes": os.environ.get("QUORATE_URL") or DEFAULT_NODE,
        "token": os.environ.get("QUORATE_TOKEN"),
        "authority": os.environ.get("QUORATE_CA") or None,
    }
