"""A plug-in for the LiteLLM proxy, which enforces requests, tokens and dollars:

    litellm_settings:
      callbacks: quorate.litellm.limiter

Before a call it reserves an estimate, and after it confirms what LiteLLM has counted and priced.
The cluster's policy must have the operation and amounts of litellm.toml or ai-api.toml.
"""

import asyncio
import hashlib
import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, final
from uuid import uuid4

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth
from litellm.proxy.litellm_pre_call_utils import LiteLLMProxyRequestSetup
from litellm.types.utils import Usage

from .._answers import Json
from .._async import AsyncClient, AsyncHold
from .._engine import log
from .._errors import QuorateError, Refused, StateFull, Unavailable
from .._hold import LATE_CONFIRM
from ._estimate import UNKNOWN_MODEL, amounts_of, estimate, group_of, model_of, tokens_of

__all__ = ["Limiter", "limiter"]

# LiteLLM reports a call's usage from a queue, after its response has left.
REPORT_PATIENCE = 5.0
# Calls that read or remove what is stored. A caller who has no budget left may still make them.
RETRIEVAL = re.compile(r"(^a?|_)(get|list|retrieve|delete|cancel|status|(file|video)_content)(_|$)")
# LiteLLM first learns what a background response or a batch has cost when it reads the result.
JOB_RESULTS = {"aget_responses", "aretrieve_batch"}

Caller = Mapping[str, Any]


@dataclass(eq=False)
class Call:
    """A call that the proxy serves. It has a hold while a model works on it."""

    id: str
    type: str
    caller: Caller
    model: str
    request: asyncio.Task[Any]
    held: tuple[AsyncHold, asyncio.Task[None]] | None = None
    """With the task that watches it."""
    headers: dict[str, str] = field(default_factory=dict)

    def take(self) -> AsyncHold | None:
        if self.held is None:
            return None
        (hold, watcher), self.held = self.held, None
        watcher.cancel()
        return hold

    async def release(self) -> None:
        if hold := self.take():
            await asyncio.shield(hold._close(has_failed=True))

    async def watch(self, hold: AsyncHold) -> None:
        """Keeps the hold open while its request runs, and releases it if no report follows.

        There is none, for one, if the caller hangs up before a stream's first chunk.
        """
        extending = asyncio.create_task(hold._keep_open())
        try:
            await asyncio.wait([self.request])
            await asyncio.sleep(REPORT_PATIENCE)
        finally:
            extending.cancel()
        self.held = None
        hold._close(has_failed=True)


@final
class Limiter(CustomLogger):  # type: ignore[misc]
    """The plug-in. `limiter` is one with the defaults.

    Args:
        client: By default, `AsyncClient.from_env()`.
        operation: The policy's operation for every call to a model.
        default_output_tokens: What is reserved for a call that sets no `max_tokens`.
    """

    def __init__(
        self,
        client: AsyncClient | None = None,
        *,
        operation: str = "completion",
        default_output_tokens: int = 4096,
    ) -> None:
        super().__init__()
        self._client = client or AsyncClient.from_env()
        self._operation = operation
        self._default_output_tokens = default_output_tokens
        # Those of one request, whose context LiteLLM carries to its reports. An id is not enough:
        # a caller may choose it, and could then end one call's hold with another that fails.
        self._calls: ContextVar[tuple[Call, ...]] = ContextVar("calls", default=())

    async def async_pre_call_hook(
        self, user_api_key_dict: UserAPIKeyAuth, cache: object, data: Json, call_type: str
    ) -> None:
        if RETRIEVAL.search(call_type):
            return
        is_passed_on = call_type == "pass_through_endpoint"
        model = model_of(data, user_api_key_dict.request_route if is_passed_on else None)
        if "," in model:
            # LiteLLM would call each of them, and report the usage of only one.
            raise HTTPException(HTTPStatus.BAD_REQUEST.value, "a call may name only one model")
        call_id = getattr(data.get("litellm_logging_obj"), "litellm_call_id", None)
        call_id = call_id or data.setdefault("litellm_call_id", str(uuid4()))
        request = asyncio.current_task()
        assert request is not None
        call = Call(str(call_id), call_type, caller_of(user_api_key_dict), model, request)
        self._calls.set((call, *(it for it in self._calls.get() if it.held)))
        await self._reserve(call, model, data)

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: object) -> None:
        """A fallback is a call to another model, which has limits and prices of its own."""
        tags = (kwargs.get(name) for name in ("metadata", "litellm_metadata"))
        hop = next(
            (it for it in tags if isinstance(it, dict) and it.get("attempted_fallbacks")), {}
        )
        call = self._find(kwargs.get("litellm_call_id"))
        if call and (model := hop.get("model_group")):
            model = group_of(model)
            if model != call.model or not call.held:
                await call.release()
                await self._reserve(call, model, kwargs)

    async def async_post_call_response_headers_hook(
        self, data: Json, response: object, **_: object
    ) -> dict[str, str] | None:
        call = self._find(data.get("litellm_call_id"))
        # A failure may have a refusal's headers.
        return call.headers if call and response is not None else None

    async def async_log_success_event(
        self, kwargs: Json, response_obj: object, start_time: object, end_time: object
    ) -> None:
        if not (report := kwargs.get("standard_logging_object")):
            return
        used = amounts_of(
            report["prompt_tokens"], report["completion_tokens"], report["response_cost"]
        )
        # No model has run for an answer from the cache.
        amounts = amounts_of(0, 0, 0) if report.get("cache_hit") else used
        caller, call_type = report["metadata"], report["call_type"]
        model = group_of(report.get("model_group") or report["model"] or UNKNOWN_MODEL)
        if call_type in JOB_RESULTS:
            # It reports the same at each read.
            job = (kwargs.get("optional_params") or {}).get("response_id") or report["id"]
            self._record(caller, model, amounts, hashlib.sha256(str(job).encode()).hexdigest())
        elif not RETRIEVAL.search(call_type):
            await self._charge(self._find(kwargs.get("litellm_call_id")), caller, model, amounts)

    async def async_post_call_failure_hook(
        self,
        request_data: Json,
        original_exception: Exception,
        user_api_key_dict: UserAPIKeyAuth,
        traceback_str: str | None = None,
    ) -> None:
        call = self._find(request_data.get("litellm_call_id"))
        usage = request_data.get("combined_usage_object")
        # A stream that broke has produced something. For other failures this is only an estimate.
        if isinstance(usage, Usage) and usage.completion_tokens:
            dollars = request_data.get("response_cost")
            amounts = amounts_of(usage.prompt_tokens, usage.completion_tokens, dollars)
            model = call.model if call else model_of(request_data)
            await self._charge(call, caller_of(user_api_key_dict), model, amounts)
        elif call:
            await call.release()

    def _find(self, call_id: object) -> Call | None:
        return next((it for it in self._calls.get() if it.id == str(call_id)), None)

    async def _reserve(self, call: Call, model: str, data: Json) -> None:
        amounts = estimate(data, model, call.type, self._default_output_tokens)
        try:
            hold = await self._client.reserve(
                self._operation,
                keys_of(call.caller, model),
                cost=tokens_of(amounts),
                amounts=amounts,
                request_id=call.id,
            )
        except QuorateError as error:
            raise to_http(error) from error
        call.model, call.held = model, (hold, asyncio.create_task(call.watch(hold)))
        call.headers = hold.admission.headers
        call.headers.pop("x-request-id", None)
        await asyncio.sleep(hold.admission.delay)

    async def _charge(self, call: Call | None, caller: Caller, model: str, amounts: Json) -> None:
        # A task that LiteLLM began in one request may go on to report the calls of others.
        is_callers = call and call.caller.get("user_api_key_hash") == caller.get(
            "user_api_key_hash"
        )
        if not (call and is_callers and (hold := call.take())):
            self._record(caller, model, amounts)
            return
        hold.units, hold.amounts = tokens_of(amounts), amounts
        try:
            await asyncio.shield(hold._close(has_failed=False))
        except QuorateError as error:
            log.warning("the confirm of %s has not succeeded yet: %s", hold.id, error)

    def _record(self, caller: Caller, model: str, amounts: Json, key: str | None = None) -> None:
        """Charges work that has no hold: its report is late, or LiteLLM made the call itself."""
        is_known = any(caller.get(f"user_api_key_{it}") for it in ("hash", "team_id", "user_id"))
        if is_known and any(amounts.values()):
            work = {"cost": tokens_of(amounts), "amounts": amounts, "idempotency_key": key}
            options = work | {"deadline": LATE_CONFIRM}
            # Nobody waits for it, so the client logs its failure.
            self._client._record(self._operation, keys_of(caller, model), options).cancel()


# LiteLLM lets a caller who sends `"no-log": true` skip every callback whose name lacks this.
Limiter.__name__ = "_PROXY_QuorateLimiter"


def caller_of(auth: UserAPIKeyAuth) -> Caller:
    """The same fields as in a call's report."""
    caller: Json = LiteLLMProxyRequestSetup.get_sanitized_user_information_from_key(auth)
    return caller


def keys_of(caller: Caller, model: str) -> dict[str, str]:
    key, team = caller.get("user_api_key_hash"), caller.get("user_api_key_team_id")
    account = caller.get("user_api_key_org_id") or team or caller.get("user_api_key_user_id")
    keys = {"account": account or "default", "team": team, "api_key": key, "model": model}
    return {name: value for name, value in keys.items() if value}


def to_http(error: QuorateError) -> HTTPException:
    if isinstance(error, Refused):
        detail = {"error": str(error), "refused_by": error.refused_by, "quorate": error.error}
        return HTTPException(error.status, detail, error.headers)
    # Its message may name a node.
    log.error("a call's limits could not be checked: %s", error)
    if isinstance(error, Unavailable | StateFull):
        message = "the call's limits cannot be checked now, so it was not made"
        return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE.value, message, {"retry-after": "1"})
    message = "the call's limits cannot be checked, so it was not made"
    return HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR.value, message)


limiter = Limiter()
