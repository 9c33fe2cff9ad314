"""A plug-in for the LiteLLM proxy, which enforces requests, tokens and dollars:

    litellm_settings:
      callbacks: quorate.litellm.limiter

Before a call it reserves an estimate, and after it confirms what LiteLLM has counted and priced.
The cluster's policy must have the operation and amounts of litellm.toml or ai-api.toml.
"""

import asyncio
import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, final
from uuid import uuid4

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth
from litellm.proxy.litellm_pre_call_utils import LiteLLMProxyRequestSetup
from litellm.types.utils import Usage

from ._answers import Json
from ._async import AsyncClient, AsyncHold
from ._engine import log
from ._errors import QuorateError, Refused, StateFull, Unavailable
from ._hold import LATE_CONFIRM

__all__ = ["Limiter", "limiter"]

# LiteLLM reports a call's usage from a queue, after its response has left.
REPORT_PATIENCE = 5.0
BYTES_PER_TOKEN = 4
INPUT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "tools", "contents")
# These hold media, whose tokens have little to do with its length.
MEDIA_FIELDS = {"data", "url", "image_url", "file_data"}
OUTPUT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
WRITING_CALLS = ("completion", "responses", "messages", "generate_content")


# A key's hash and a call's id. A caller may choose the id, so several calls can have the same.
Name = tuple[object, str]


class OpenCall(NamedTuple):
    model: str
    watcher: asyncio.Task[None]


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
        self._open: dict[Name, dict[AsyncHold, OpenCall]] = {}

    async def async_pre_call_hook(
        self, user_api_key_dict: UserAPIKeyAuth, cache: object, data: Json, call_type: str
    ) -> None:
        model = data.get("model")
        if not isinstance(model, str) or not model or is_retrieval(call_type):
            return
        if "," in model:
            # LiteLLM would call each of them, and report the usage of only one.
            raise HTTPException(HTTPStatus.BAD_REQUEST.value, "a call may name only one model")
        caller = caller_of(user_api_key_dict)
        call_id = getattr(data.get("litellm_logging_obj"), "litellm_call_id", None)
        call_id = call_id or data.setdefault("litellm_call_id", str(uuid4()))
        amounts = estimate(data, call_type, self._default_output_tokens)
        try:
            hold = await self._client.reserve(
                self._operation,
                keys_of(caller, model),
                cost=tokens_of(amounts),
                amounts=amounts,
                request_id=str(call_id),
            )
        except QuorateError as error:
            raise to_http(error) from error
        name, request = (caller.get("user_api_key_hash"), str(call_id)), asyncio.current_task()
        assert request is not None
        watcher = asyncio.create_task(self._watch(name, hold, request))
        self._open.setdefault(name, {})[hold] = OpenCall(model, watcher)
        await asyncio.sleep(hold.admission.delay)

    async def async_log_success_event(
        self, kwargs: Json, response_obj: object, start_time: object, end_time: object
    ) -> None:
        report = kwargs.get("standard_logging_object")
        if not report or is_retrieval(report["call_type"]):
            return
        used = amounts_of(
            report["prompt_tokens"], report["completion_tokens"], report["response_cost"]
        )
        model = report.get("model_group") or report["model"]
        # No model has run for an answer from the cache.
        amounts = amounts_of(0, 0, 0) if report.get("cache_hit") else used
        await self._charge(report["metadata"], kwargs.get("litellm_call_id"), model, amounts)

    async def async_post_call_failure_hook(
        self,
        request_data: Json,
        original_exception: Exception,
        user_api_key_dict: UserAPIKeyAuth,
        traceback_str: str | None = None,
    ) -> None:
        caller, call_id = caller_of(user_api_key_dict), request_data.get("litellm_call_id")
        model, usage = str(request_data.get("model")), request_data.get("combined_usage_object")
        # A stream that broke has produced something. For other failures this is only an estimate.
        if isinstance(usage, Usage) and usage.completion_tokens:
            dollars = request_data.get("response_cost")
            amounts = amounts_of(usage.prompt_tokens, usage.completion_tokens, dollars)
            await self._charge(caller, call_id, model, amounts)
        elif hold := self._take(caller, call_id, model):
            await asyncio.shield(hold._close(has_failed=True))

    async def _charge(
        self, caller: Mapping[str, Any], call_id: object, model: str, amounts: dict[str, int]
    ) -> None:
        if hold := self._take(caller, call_id, model):
            hold.units, hold.amounts = tokens_of(amounts), amounts
            try:
                await asyncio.shield(hold._close(has_failed=False))
            except QuorateError as error:
                log.warning("the confirm of %s has not succeeded yet: %s", hold.id, error)
        elif any(amounts.values()) and caller.get("user_api_key_hash"):
            self._client._engine().spawn(self._record(keys_of(caller, model), amounts))

    async def _record(self, keys: dict[str, str], amounts: dict[str, int]) -> None:
        """Charges work that has no hold: its report is late, or LiteLLM made the call itself."""
        try:
            await self._client.record(
                self._operation,
                keys,
                cost=tokens_of(amounts),
                amounts=amounts,
                deadline=LATE_CONFIRM,
            )
        except QuorateError as error:
            log.error("a call's usage %s may not be charged: %s", amounts, error)

    async def _watch(self, name: Name, hold: AsyncHold, request: asyncio.Task[Any]) -> None:
        """Keeps the hold open while its request runs, and releases it if no report follows.

        There is none, for one, if the caller hangs up before a stream's first chunk.
        """
        extending = asyncio.create_task(hold._keep_open())
        try:
            await asyncio.wait([request])
            await asyncio.sleep(REPORT_PATIENCE)
        finally:
            extending.cancel()
        self._remove(name, hold)
        hold._close(has_failed=True)

    def _take(self, caller: Mapping[str, Any], call_id: object, model: str) -> AsyncHold | None:
        name = (caller.get("user_api_key_hash"), str(call_id))
        if not (calls := self._open.get(name)):
            return None
        # After a fallback, the model that answered is not the one that was asked for.
        hold = next((it for it, call in calls.items() if call.model == model), next(iter(calls)))
        self._remove(name, hold).watcher.cancel()
        return hold

    def _remove(self, name: Name, hold: AsyncHold) -> OpenCall:
        call = self._open[name].pop(hold)
        if not self._open[name]:
            del self._open[name]
        return call


# LiteLLM lets a caller who sends `"no-log": true` skip every callback whose name lacks this.
Limiter.__name__ = "_PROXY_QuorateLimiter"


def is_retrieval(call_type: object) -> bool:
    """A stored response still names its model and its usage, which have been charged."""
    return str(call_type).startswith(("aget_", "get_", "alist_", "adelete_", "acancel_"))


def caller_of(auth: UserAPIKeyAuth) -> Mapping[str, Any]:
    """The same fields as in a call's report."""
    caller: Json = LiteLLMProxyRequestSetup.get_sanitized_user_information_from_key(auth)
    return caller


def keys_of(caller: Mapping[str, Any], model: str) -> dict[str, str]:
    key, team = caller.get("user_api_key_hash"), caller.get("user_api_key_team_id")
    account = caller.get("user_api_key_org_id") or team or caller.get("user_api_key_user_id")
    keys = {"account": account or "default", "team": team, "api_key": key, "model": model}
    return {name: value for name, value in keys.items() if value}


def amounts_of(input_tokens: int | None, output_tokens: int | None, dollars: float | None) -> Json:
    # Up, so that no call is free, but not for a float's last digits.
    micro_usd = math.ceil(round((dollars or 0) * 1e6, 4))
    return {
        "input_tokens": input_tokens or 0,
        "output_tokens": output_tokens or 0,
        "micro_usd": micro_usd,
    }


def tokens_of(amounts: Mapping[str, int]) -> int:
    return amounts["input_tokens"] + amounts["output_tokens"]


def estimate(data: Json, call_type: str, default_output_tokens: int) -> dict[str, int]:
    # The proxy makes its router after it has loaded this module, and anew when its models change.
    from litellm.proxy.proxy_server import llm_router  # noqa: PLC0415

    info = llm_router and llm_router.get_model_group_info(data["model"])
    input_tokens = math.ceil(text_bytes([data.get(it) for it in INPUT_FIELDS]) / BYTES_PER_TOKEN)
    output_tokens = 0
    if any(word in call_type for word in WRITING_CALLS):
        asked = next(filter(None, (count(data.get(it)) for it in OUTPUT_FIELDS)), None)
        most = count(getattr(info, "max_output_tokens", None)) or math.inf
        output_tokens = int(min(asked or default_output_tokens, most)) * (count(data.get("n")) or 1)
    dollars = input_tokens * (getattr(info, "input_cost_per_token", None) or 0)
    dollars += output_tokens * (getattr(info, "output_cost_per_token", None) or 0)
    return amounts_of(input_tokens, output_tokens, dollars)


def count(value: object) -> int | None:
    is_count = isinstance(value, int | float) and 1 <= value < 1 << 24
    return int(value) if is_count else None  # type: ignore[call-overload]


def text_bytes(value: object) -> int:
    total, left = 0, [value]
    while left:
        match left.pop():
            case str(text):
                total += len(text.encode("utf-8", "replace"))
            case list(items):
                left += items
            case dict(fields):
                left += (it for name, it in fields.items() if name not in MEDIA_FIELDS)
            case int():
                # A prompt may be given as tokens.
                total += BYTES_PER_TOKEN
    return total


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
