"""Stands in for LiteLLM's database of keys: a key is `sk-TEAM` or `sk-TEAM:NAME`."""

from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, team_id=api_key.removeprefix("sk-").partition(":")[0])
