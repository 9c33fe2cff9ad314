"""Why a node may refuse a request that fits its schema. Any other reason is a finding."""

import json
import re
from typing import Any

from schemathesis import Response

# These follow from the policy, and from what is counted.
CODES = {
    "unknown_operation",
    "no_route",
    "missing_key",
    "unknown_amount",
    "missing_size",
    "reservation_required",
    "idempotency_unsupported",
    "unknown_plan",
    "invalid_policy",
    "behind_history",
    "count_too_large",
    "banned",
    "foreign_cursor",
    "policy_changed",
}

# Of `invalid_request`.
MESSAGES = [
    # The policy again.
    r"^the limit \S+ (counts by|is not a quota|has no counters|never resets)",
    r"^(overrides|limits|usage): the policy has no limit",
    r"^limits\.\S+: (the operation does not have|the policy does not let|only a rate has)",
    r"^usage\.\S+: only a quota that counts by `account` alone",
    r"(?s)^overrides\.\S+: `(by|values|default)`",
    r"no such parameter, and no key that the quota counts by$",
    r"^(overrides\.\S+|limit): a (lockout|size) limit does not grow with seats",
    r"(?s)^(overrides\.\S+|limit): .*found the text `[0-9]",
    r"^keys\.\S+: must be an IPv4 or IPv6 address",
    r"(?s)^keys\..*: longer than 1024 bytes",
    r"(?s)^(labels|id|note)\b.*: longer than 256 bytes",
    r"^the policy is empty",
    r"(?s)^keys\..*: the policy has no such key",
    r"^name: `\w+` stands for other callers",
    # State, the time, and the zones that exist.
    r"^cursor: not one that a page gave",
    r"^overrides\.\S+: `per_seat` is missing",
    r"^after: not a cursor that a page gave",
    r"^(from|to): expected a date",
    r"^at: the time is in the future",
    r"^expires_at: the time has passed",
    r"^time_zone: ",
    # A schema cannot tell 7.0 from 7, and a key's value is text.
    r"(?s)^(keys|labels)\..*: expected a string or a 64-bit integer",
    # One value against another.
    r"^id: differs from the id in the path",
    r"^(to|expires_at): must be after",
    r"^give (ttl_ms, units or amounts|the key `account`)",
    r"^scheduled: ",
    r"^keys: give at least one",
    r"^operations: (only a check token|longer than)",
    r"`min` \(\d+\) is more than `max`",
]


def is_refused_for_its_size(response: Response) -> bool:
    """A schema counts characters, so one long secret can take a request past 64 KiB."""
    body, url = response.request.body, response.request.url
    sent = {413: body, 414: url, 431: url}.get(response.status_code)
    return len(sent or "") > 64 * 1024


def is_beyond_schemas(response: Response, body: dict[str, Any]) -> bool:
    status = int(response.headers.get("quorate-status", [response.status_code])[0])
    if "quorate-error" in response.headers:
        body = json.loads(response.headers["quorate-error"][0])
    error = body.get("error", {})
    is_refusal = status in (402, 413, 423) and error.get("code") != "body_too_large"
    return (
        is_refusal
        or error.get("code") in CODES
        or any(re.search(pattern, error.get("message", "")) for pattern in MESSAGES)
    )
