"""Which model a call is for, and what it may cost, before LiteLLM has counted it."""

import math
from collections.abc import Mapping
from typing import Any

import litellm
from litellm.proxy.auth.auth_utils import get_model_from_request

from .._answers import Json

# LiteLLM's own word for the model of a call that names none.
UNKNOWN_MODEL = "unknown"
BYTES_PER_TOKEN = 4
INPUT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "tools", "contents")
# These hold media, whose tokens have little to do with its length.
MEDIA_FIELDS = {"data", "url", "image_url", "file_data"}
OUTPUT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
WRITING_CALLS = ("completion", "responses", "messages", "generate_content")


def router() -> Any:  # noqa: ANN401
    # The proxy makes its router after it has loaded this module, and anew when its models change.
    from litellm.proxy.proxy_server import llm_router  # noqa: PLC0415

    return llm_router


def model_of(data: Json, passed_route: str | None = None) -> str:
    """A provider's own route may have it in the path, and then takes no notice of the body's."""
    named = (passed_route and get_model_from_request({}, passed_route)) or data.get("model")
    return group_of(named) if named and isinstance(named, str) else UNKNOWN_MODEL


def group_of(model: str) -> str:
    """A caller may also name a model by an alias, or by a deployment's id or provider's name."""
    if not (models := router()):
        return model
    if model in models.deployment_names or models.has_model_id(model):
        # This may give an alias.
        model = models.resolve_model_name_from_model_id(model) or model
    return str(models.get_model_from_alias(model) or model)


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


def estimate(data: Json, model: str, call_type: str, default_output_tokens: int) -> Json:
    group = router() and router().get_model_group_info(model)
    info = vars(group) if group else litellm.model_cost.get(model, {})
    input_tokens = math.ceil(text_bytes([data.get(it) for it in INPUT_FIELDS]) / BYTES_PER_TOKEN)
    output_tokens = 0
    if is_writing(data, call_type):
        asked = next(filter(None, (count(data.get(it)) for it in OUTPUT_FIELDS)), None)
        most = count(info.get("max_output_tokens")) or math.inf
        output_tokens = int(min(asked or default_output_tokens, most)) * (count(data.get("n")) or 1)
    dollars = input_tokens * (info.get("input_cost_per_token") or 0)
    dollars += output_tokens * (info.get("output_cost_per_token") or 0)
    # An amount of 0 would fit a budget that is spent, and not every price is known or by the token.
    return amounts_of(max(input_tokens, 1), output_tokens, max(dollars, 1e-6))


def is_writing(data: Json, call_type: str) -> bool:
    if "pass" in call_type:
        return "messages" in data or "contents" in data
    return any(word in call_type for word in WRITING_CALLS)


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
