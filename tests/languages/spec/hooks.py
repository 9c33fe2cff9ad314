"""What schemathesis loads: it is kept on loopback, steered to real names, and checks more."""

import json
import os
from pathlib import Path
from typing import Any

import schemathesis
from schemathesis import Case, CheckContext, HookContext, Response
from schemathesis.core.failures import Failure
from schemathesis.openapi.checks import RejectedPositiveData, UseAfterFree

import confinement
import reasons
import steering

confinement.guard_the_transport()
schemathesis.serializer.alias("application/toml", "text/plain")


@schemathesis.deserializer("application/x-ndjson")
def lines_of(context: schemathesis.DeserializationContext, response: Response) -> list[Any]:
    return [json.loads(line) for line in response.content.splitlines()]


def body_of(response: Response) -> dict[str, Any]:
    try:
        # `response.json()` would keep an export of one line as an object, for the checks too.
        body = json.loads(response.content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


@schemathesis.hook
def before_call(context: HookContext, case: Case, kwargs: dict[str, Any]) -> None:
    steering.steer(case)
    confinement.confine(case)


@schemathesis.hook
def after_call(context: HookContext, case: Case, response: Response) -> None:
    body = body_of(response)
    steering.remember(body)
    if case.method.lower() == case.operation.method.lower():
        operation = case.operation.definition.raw["operationId"]
        code = body.get("error", {}).get("code", "")
        with Path(os.environ["SPEC_SEEN"]).open("a") as seen:
            print(operation, response.status_code, code, file=seen)


@schemathesis.hook
def filter_failure(context: HookContext, failure: Failure, case: Case, response: Response) -> bool:
    """A request that fits its schema may be refused, but only for what no schema can know."""
    if reasons.is_refused_for_its_size(response):
        return False
    # A PATCH makes the account if there is none, so it may follow a DELETE.
    if isinstance(failure, UseAfterFree):
        return case.operation.definition.raw["operationId"] != "patch_account"
    if not isinstance(failure, RejectedPositiveData):
        return True
    return not reasons.is_beyond_schemas(response, body_of(response))


@schemathesis.check
def error_code_is_listed(context: CheckContext, response: Response, case: Case) -> None:
    body = body_of(response)
    is_failure = "request_id" in body and "decided" not in body
    if is_failure and case.method.lower() == case.operation.method.lower():
        described = case.operation.definition.raw["responses"].get(str(response.status_code), {})
        code = body["error"]["code"]
        assert f"`{code}`" in described.get("description", ""), f"{code} is not listed"
