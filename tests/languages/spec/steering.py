"""Puts the cluster's real names into most valid requests, which would otherwise all be 400 or 404.

Names are taken in turn, so that even a short run meets each of them.
"""

import tomllib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from schemathesis import Case

T = TypeVar("T")
Fields = dict[str, Any]

HERE = Path(__file__).parent
POLICY = tomllib.loads((HERE / "policy.toml").read_text())
OPERATIONS = list(POLICY["operations"])
LIMITS = list(POLICY["limits"])
QUOTAS = [name for name, it in POLICY["limits"].items() if it["kind"] == "quota"]
PATHS = [it["routes"][0].split()[1].format(account="acme") for it in POLICY["operations"].values()]
POLICIES = [it.read_text() for it in sorted((HERE / "../../../cluster/policies").glob("*.toml"))]
RANGES = [{"from": "", "to": ""}, {"from": "", "to": "2100-01-01"}]
LONGEST_WAIT_MS = 20
LENGTH = "X-Forwarded-Content-Length"
LENGTH_DIGITS = 15

turns: Counter[str] = Counter()
reservations: list[str] = []


def remember(answer: Fields) -> None:
    if "reservation" in answer:
        reservations.append(answer["reservation"]["id"])


def in_turn(case: Case, what: str, choices: Sequence[T]) -> T:
    key = f"{case.operation.label} {what}"
    turns[key] += 1
    return choices[(turns[key] - 1) % len(choices)]


def batch(case: Case, body: Fields) -> None:
    body["calls"] = [{**call, "path": "/v1/check", "body": {}} for call in body.get("calls", [])]
    for call in body["calls"]:
        decision(case, call["body"])


def rename(body: Fields, field: str, name: str) -> None:
    """Leaves an object with one of its values, under this name."""
    if body.get(field):
        body[field] = {name: next(iter(body[field].values()))}


def decision(case: Case, body: Fields) -> None:
    rename(body, "amounts", "words")
    if body.get("operation") is None:
        body.update(method="POST", path=in_turn(case, "path", PATHS))
    else:
        body["operation"] = in_turn(case, "operation", OPERATIONS)
    body["keys"] = {
        "account": "acme",
        "api_key": "k",
        **dict(list(body.get("keys", {}).items())[:9]),
    }
    if body.get("operation") == "store" and body.get("size") is None:
        body["size"] = 11
    rename(body, "limits", "recent")
    if body.get("operation") != "poll":
        body.pop("limits", None)
    if body.get("operation") == "login":
        body.pop("idempotency_key", None)


def reservation(case: Case, body: Fields) -> None:
    rename(body, "amounts", "words")
    if reservations and case.path_parameters.get("id") not in reservations:
        # Of every three, confirms leave two open and releases one, whichever comes first.
        reach = {"confirm": 1, "release": 2}.get(case.path.rsplit("/")[-1], 3)
        own = [it for number, it in enumerate(reservations) if number % 3 < reach]
        case.path_parameters["id"] = in_turn(case, "id", own)


def keys_of(name: str) -> Fields:
    per = POLICY["limits"][name].get("per", [])
    return {key: "acme" if key == "account" else "10.0.0.1" for key in per}


def counter(case: Case, body: Fields) -> None:
    name = in_turn(case, "limit", LIMITS)
    keys = keys_of(name)
    if body:
        body.update(name=name, keys=keys)
    else:
        case.path_parameters["name"] = name
        case.query = keys if "usage" in case.path else {**case.query, "cursor": ""}


def grant(case: Case, body: Fields) -> None:
    is_override = "overrides" in case.path
    name = in_turn(case, "limit", LIMITS if is_override else QUOTAS)
    if is_override:
        case.path_parameters["name"] = name
    if body:
        body.update(keys=keys_of(name), **({} if is_override else {"name": name}))
        if in_turn(case, "lasting", [True, False]):
            body.pop("expires_at", None)
    elif is_override and case.method.upper() == "DELETE":
        case.query = keys_of(name)


def billing(case: Case, body: Fields) -> None:
    place = case.path_parameters if "export" in case.path else case.query
    place["name"] = in_turn(case, "limit", QUOTAS)
    case.query.update(in_turn(case, "range", RANGES))
    case.query.pop("after", None)


def account(case: Case, body: Fields) -> None:
    body.pop("id", None)
    if body.get("scheduled"):
        body["scheduled"] = {"at": body["scheduled"]["at"], "plan": "pro"}
    rename(body, "usage", "monthly")
    if body.get("plan") is not None:
        body["plan"] = "pro"
    if body.get("time_zone") is not None:
        body["time_zone"] = in_turn(case, "zone", ["UTC", "Pacific/Chatham", "America/St_Johns"])
    if body.get("overrides"):
        body["overrides"] = {
            in_turn(case, "limit", LIMITS): it for it in body["overrides"].values()
        }


def ban(case: Case, body: Fields) -> None:
    """Bans nobody whom the other requests name."""
    if body:
        body["keys"] = {"account": "banned"}
    elif case.method.upper() == "DELETE":
        case.query = {"account": "banned"}


def audit(case: Case, body: Fields) -> None:
    case.query.pop("after", None)


def policy(case: Case, body: Fields) -> None:
    if isinstance(case.body, str):
        case.body = in_turn(case, "policy", POLICIES)
        case.headers.pop("If-Match", None)
    if "version" in case.path_parameters:
        case.path_parameters["version"] = 1


def gateway(case: Case, body: Fields) -> None:
    path = in_turn(case, "path", [PATHS[OPERATIONS.index("poll")], *PATHS])
    case.headers["X-Account"] = "acme"
    # The answer to a HEAD has no body that could show a 400 to be the policy's.
    if case.method.upper() == "HEAD":
        case.headers.update({"X-Forwarded-For": "10.0.0.1", LENGTH: "1"})
    if "path" in case.path_parameters:
        case.path_parameters["path"] = path[1:]
    else:
        case.headers.update({"X-Forwarded-Method": "POST", "X-Forwarded-Uri": path})


def member(case: Case, body: Fields) -> None:
    name = in_turn(case, "name", ["n2", "n1", "n3"])
    if "name" in case.path_parameters:
        case.path_parameters["name"] = name
    elif "name" in body:
        body["name"] = name
    if in_turn(case, "address", [True, False]):
        body.pop("address", None)


BY_TAG: dict[str, Callable[[Case, Fields], None]] = {
    "decisions": decision,
    "reservations": reservation,
    "counters": counter,
    "grants": grant,
    "billing": billing,
    "accounts": account,
    "bans": ban,
    "audit": audit,
    "policy": policy,
    "gateways": gateway,
    "members": member,
}


def steer(case: Case) -> None:
    if isinstance(case.body, dict):
        case.body = dict(case.body)
    body = case.body if isinstance(case.body, dict) else {}
    is_valid = case.meta is not None and case.meta.generation.mode.is_positive
    tag = case.operation.definition.raw["tags"][0]
    by_tag = batch if case.path == "/v1/batch" else BY_TAG.get(tag)
    if is_valid and by_tag and in_turn(case, "steered", [True, True, True, False]):
        by_tag(case, body)
    # The description's own example would ban the account that all the others name.
    if tag == "bans" and body.get("keys") == {"account": "acme"}:
        ban(case, body)
    # schemathesis takes a grant's id for a request id too, and cannot send every text in a header.
    if max(str(case.headers.get("X-Request-Id", "")), default="") > "\xff":
        del case.headers["X-Request-Id"]
    # A pattern cannot give the largest size.
    if is_valid and len(str(case.headers.get(LENGTH, ""))) > LENGTH_DIGITS:
        case.headers[LENGTH] = case.headers[LENGTH][:LENGTH_DIGITS]
    # A run must not stall in a queue, nor lose the node that it talks to, nor its last other voter.
    if is_valid and (body.get("wait_ms") or 0) > LONGEST_WAIT_MS:
        body["wait_ms"] = LONGEST_WAIT_MS
    if case.method.upper() == "DELETE" and case.path_parameters.get("name") in ("n1", "n2"):
        case.path_parameters["name"] = "n3"
