"""Models, and the names that select them."""

import importlib
from collections.abc import Sequence
from typing import Any

from rienda.errors import ConfigError, nearest
from rienda.models.base import Model, ModelError, Reply, Request

__all__ = ["Model", "ModelError", "Reply", "Request", "model"]

_ADAPTERS = {
    "local": "local:LocalModel",
    "anthropic": "anthropic:Anthropic",
    "openai": "openai_responses:OpenAIResponses",
    "openai-chat": "openai_chat:OpenAIChat",
    "gemini": "gemini:Gemini",
    "ollama": "ollama:Ollama",
}


def model(name: str | Model | Sequence[str | Model], **settings: Any) -> Model:
    """The model for `provider:name`, or for a list of them to fall back through."""
    if isinstance(name, Model):
        return name
    if not isinstance(name, str):
        from rienda.models.fallback import Fallback

        return Fallback([model(each, **settings) for each in name])
    provider, _, rest = name.strip().partition(":")
    if provider not in _ADAPTERS:
        raise ConfigError(
            f"unknown provider in {name!r}: write provider:model. {nearest(provider, _ADAPTERS)}"
        )
    if not rest and provider != "local":
        raise ConfigError(f"{name!r} names no model: write {provider}:<model name>")
    module, _, adapter = _ADAPTERS[provider].partition(":")
    made: Model = getattr(importlib.import_module(f"{__name__}.{module}"), adapter)(
        rest, **settings
    )
    return made
