"""Which adapter speaks to a model on a cloud."""

import re
from typing import Any

from rienda.errors import ConfigError
from rienda.models.anthropic import Anthropic
from rienda.models.clouds.base import Api, Cloud
from rienda.models.gemini import Gemini
from rienda.models.hosted import Hosted
from rienda.models.openai_chat import OpenAIChat
from rienda.models.openai_responses import OpenAIResponses
from rienda.models.settings import parse

_ADAPTERS: dict[Api, type[Hosted[Any]]] = {
    "anthropic": Anthropic,
    "openai": OpenAIResponses,
    "openai-chat": OpenAIChat,
    "gemini": Gemini,
}
_FAMILIES: dict[Api, str] = {
    "anthropic": r"claude",
    "gemini": r"gemini",
    "openai": r"gpt-?\d|codex|\bo\d\b",
}
"""Every other model is asked through Chat Completions."""


def on_cloud(kind: type[Cloud], name: str, settings: dict[str, Any]) -> Hosted[Any]:
    """`name` is the cloud's name for the model, which `=` and its base model may follow."""
    model, _, base_model = (part.strip() for part in name.partition("="))
    shown = f"{kind.name}:{model}"
    if not model:
        raise ConfigError(f"'{kind.name}:{name}' names no model before the =")
    fields = kind.settings_type.__struct_fields__
    own = parse(kind.settings_type, {k: v for k, v in settings.items() if k in fields}, shown)
    rest = {key: value for key, value in settings.items() if key not in fields}
    if base_model:
        rest["base_model"] = base_model
    family = str(rest.get("base_model") or model).lower()
    fitting = (api for api in kind.apis if re.search(_FAMILIES.get(api, "^$"), family))
    api = own.api or next(fitting, "openai-chat")
    if api not in kind.apis:
        raise ConfigError(f"{shown} has no api {api!r}: choose from {', '.join(kind.apis)}")
    if isinstance(own.credentials, str | dict):
        raise ConfigError(
            f"credentials for {shown} must be an object of the cloud's library: "
            "give a key or a token as api_key"
        )
    return _ADAPTERS[api](model, kind(api, own), **rest)
